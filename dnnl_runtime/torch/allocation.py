"""Allocates the result tensors of subgraphs."""

from __future__ import annotations

import ctypes
import mmap

import torch

from dnnl_runtime.device import HOST
from dnnl_runtime.torch.tensors import Form

_CPU = torch.device("cpu")
_LEAST_PRIVATE_BYTES = 1 << 16
# glibc maps such blocks anew each time, and without huge pages the first writes fault every 4 KiB.
_LEAST_MAPPED_BYTES = 32 << 20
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
    """Allocate a tensor that users never see, such as one saved for backward. Its storage cannot be resized.

    This avoids PyTorch's allocator, which asks for aligned blocks. glibc cannot fit such a block into the hole that an
    equal one has left, and over a training step those holes add up to a third of the saved tensors' size.
    """
    if nbytes < _LEAST_PRIVATE_BYTES:
        return new_tensor(form, nbytes)
    storage = torch.from_numpy(HOST.allocate(nbytes).data).untyped_storage()
    return torch.empty(0, dtype=form.dtype, device=_CPU).set_(storage, 0, form.dims, form.strides)
