"""Memory for results."""

from __future__ import annotations

import ctypes
import mmap

import torch

from dnnl_runtime.device import HOST
from dnnl_runtime.torch.tensors import Form

_CPU = torch.device("cpu")
_LEAST_PRIVATE_BYTES = 1 << 16
_LEAST_MAPPED_BYTES = 32 << 20  # glibc maps such a block afresh, and its first writes would fault every 4 KiB.
_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", None)  # Only Linux has it.
_ADVISING = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_madvise = _ADVISING(("madvise", ctypes.CDLL(None))) if _HUGE_PAGES else None


def new_tensor(form: Form, nbytes: int) -> torch.Tensor:
    tensor = torch.empty_strided(form.dims, form.strides, dtype=form.dtype, device=_CPU)
    if _madvise and nbytes >= _LEAST_MAPPED_BYTES:
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        _madvise(tensor.data_ptr() + skipped, nbytes - skipped, _HUGE_PAGES)
    return tensor


def new_private_tensor(form: Form, nbytes: int) -> torch.Tensor:
    """One that no user sees, since it cannot be resized.

    PyTorch asks for aligned blocks, and glibc cannot put one of those in the hole that its twin has left. Over a step
    of training, such holes come to a third of the saved tensors' size.
    """
    if nbytes < _LEAST_PRIVATE_BYTES:
        return new_tensor(form, nbytes)
    storage = torch.from_numpy(HOST.allocate(nbytes).data).untyped_storage()
    return torch.empty(0, dtype=form.dtype, device=_CPU).set_(storage, 0, form.dims, form.strides)
