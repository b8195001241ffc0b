"""What all subgraphs share, whichever of Dynamo's graphs they come from: packed weights and scratch memory."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from dnnl_runtime.api import Engine
from dnnl_runtime.graph.running.workspace import Resources
from dnnl_runtime.locks import new_lock
from dnnl_runtime.torch.tensors import address, borrow

_lock = new_lock()
_resources: weakref.WeakValueDictionary[Engine, Resources] = weakref.WeakValueDictionary()
_arrays: weakref.WeakValueDictionary[Hashable, NDArray[Any]] = weakref.WeakValueDictionary()


class Stamp(NamedTuple):
    """What PyTorch tells of a tensor's values without their being read. It does not keep the tensor alive."""

    storage: weakref.ref[torch.UntypedStorage]
    address: int
    version: int | None
    """PyTorch's count of in-place ops. A tensor that was made in inference mode has none."""

    @staticmethod
    def of(tensor: torch.Tensor) -> Stamp:
        version = None if tensor.is_inference() else tensor._version
        return Stamp(weakref.ref(tensor.untyped_storage()), address(tensor), version)


def resources_of(engine: Engine) -> Resources:
    """They last as long as a compiled graph uses them."""
    with _lock:
        return _resources.setdefault(engine, Resources())


def frozen_array(tensor: torch.Tensor) -> NDArray[Any]:
    """The same object for the same tensor and stamp, which is how graphs find the weights that others have packed.

    It borrows the tensor's memory, so a graph that has it may run only while the stamp holds.
    """
    key = Stamp.of(tensor), tensor.shape, tensor.stride(), tensor.dtype
    with _lock:
        return _arrays.setdefault(key, borrow(tensor))


def forget_frozen_arrays() -> None:
    """Graphs that are compiled from now on read the weights anew."""
    with _lock:
        _arrays.clear()
