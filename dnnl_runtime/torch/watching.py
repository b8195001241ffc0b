"""Noticing that a parameter has changed.

A tensor's version counter misses writes through `.data` and through NumPy, so it is of no use. PyTorch's copy-on-write
flag serves instead: once set on a storage, it falls as soon as anyone asks for a pointer to write through. Where
such a pointer is out already, or the storage cannot carry the flag, only the bytes themselves can tell.
"""

from __future__ import annotations

import hashlib
import itertools
import weakref
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dnnl_runtime.locks import new_lock
from dnnl_runtime.torch.report import note_comparison
from dnnl_runtime.torch.tensors import address, borrow

_lock = new_lock()
_new_epochs = itertools.count()
_epochs: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()
"""Shared by all watches, so that one which sets a flag again does not hide its fall from the others."""


class Watch:
    """The values that a tensor has now. It does not keep the tensor alive."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._address, self._epoch = address(tensor), _epoch(tensor)
        self._evidence = _evidence(tensor, self._epoch)

    def holds(self, tensor: torch.Tensor) -> bool:
        """Whether the tensor, of the same storage, still has those values at that address."""
        if address(tensor) != self._address:
            return False
        epoch = _epoch(tensor)
        if epoch is not None and epoch == self._epoch:
            return True
        # Some ops that only read make the flag fall too, and packing again would cost far more than looking.
        note_comparison(tensor.nbytes)
        known = self._evidence
        if not (_digest(tensor) == known if isinstance(known, bytes) else _are_equal(known, _bytes(tensor))):
            return False
        if (epoch is None) != (self._epoch is None):
            self._evidence = _evidence(tensor, epoch)
        self._epoch = epoch
        return True


def _epoch(tensor: torch.Tensor) -> int | None:
    """A number that stays the same while nothing can have written to the storage; None if there is no telling."""
    storage = tensor.untyped_storage()
    with _lock:
        if not (torch._C._is_cow_tensor(tensor) and storage in _epochs):  # type: ignore[attr-defined]
            if _may_be_exposed(tensor):
                return None
            try:
                torch._lazy_clone(tensor)  # The clone goes at once, so the next write copies nothing.
            except RuntimeError:  # Memory that processes share, for one.
                return None
            _epochs[storage] = next(_new_epochs)
        return _epochs[storage]


def _may_be_exposed(tensor: torch.Tensor) -> bool:
    """Memory that NumPy has seen, or that is not PyTorch's own, is not resizable. DLPack leaves only a reference."""
    storage = tensor.untyped_storage()
    other_tensors = torch._C._storage_Use_Count(storage._cdata) - 2  # The tensor has one, and Python's object one.
    return not storage.resizable() or other_tensors > 0 or tensor._use_count() > 1  # type: ignore[attr-defined]


def _evidence(tensor: torch.Tensor, epoch: int | None) -> bytes | NDArray[np.uint8]:
    """A digest takes no room, and a copy is much faster to compare, which counts where every call has to."""
    return _bytes(tensor).copy() if epoch is None else _digest(tensor)


def _bytes(tensor: torch.Tensor) -> NDArray[np.uint8]:
    return borrow(tensor).ravel("K").view(np.uint8)


def _digest(tensor: torch.Tensor) -> bytes:
    return hashlib.sha1(_bytes(tensor).data, usedforsecurity=False).digest()


def _are_equal(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """In wide words, on PyTorch's threads. As integers, NaN equals itself and the two zeros differ."""
    word = next(each for each in (np.int64, np.int32, np.int8) if not a.size % np.dtype(each).itemsize)
    return torch.equal(torch.from_numpy(a.view(word)), torch.from_numpy(b.view(word)))
