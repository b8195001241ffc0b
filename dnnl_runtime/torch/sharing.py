"""The packed weights and scratch memory that all subgraphs share, across all of Dynamo's graphs."""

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
    """Identifies a tensor's current values without reading them. It does not keep the tensor alive."""

    storage: weakref.ref[torch.UntypedStorage]
    address: int
    version: int | None
    """PyTorch's count of in-place ops. A tensor that was made in inference mode has none."""

    @staticmethod
    def of(tensor: torch.Tensor) -> Stamp:
        version = None if tensor.is_inference() else tensor._version
        return Stamp(weakref.ref(tensor.untyped_storage()), address(tensor), version)


def resources_of(engine: Engine) -> Resources:
    """Return the engine's shared resources, which live as long as some compiled graph uses them."""
    with _lock:
        return _resources.setdefault(engine, Resources())


def frozen_array(tensor: torch.Tensor) -> NDArray[Any]:
    """View a tensor as an array. The same tensor and stamp give the same object, so graphs share packed weights.

    The array borrows the tensor's memory, so a graph that uses it may run only while the stamp is unchanged.
    """
    key = Stamp.of(tensor), tensor.shape, tensor.stride(), tensor.dtype
    with _lock:
        return _arrays.setdefault(key, borrow(tensor))


def forget_frozen_arrays() -> None:
    """Make graphs that are compiled from now on read and pack the weights again."""
    with _lock:
        _arrays.clear()
