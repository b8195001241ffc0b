"""Read-only arrays that lie in a mapped file, and so take memory only while something reads them."""

from __future__ import annotations

import contextlib
import mmap
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 64


class FileMap(mmap.mmap):
    """A read-only map of a whole file. `release` knows from this type that its pages can safely be dropped."""

    def __new__(cls, file: BinaryIO) -> FileMap:
        return super().__new__(cls, file.fileno(), 0, access=mmap.ACCESS_READ)


def contents(file: BinaryIO) -> mmap.mmap:
    """Map a file so that it can still be replaced or deleted. Windows forbids that, so there it is copied."""
    if sys.platform != "win32":
        return FileMap(file)
    copy = mmap.mmap(-1, os.fstat(file.fileno()).st_size)
    file.seek(0)
    file.readinto(copy)
    return copy


def release(array: NDArray[Any]) -> None:
    """Drop the pages of an array that lies in a `FileMap`. The array stays valid. Other arrays are ignored."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    mapped = whole.base.obj if isinstance(whole.base, memoryview) else whole.base
    if isinstance(mapped, FileMap) and array.flags.c_contiguous and array.size and hasattr(mmap, "MADV_DONTNEED"):
        start = array.ctypes.data - np.frombuffer(mapped, np.uint8).ctypes.data
        with contextlib.suppress(OSError):  # A process may have locked its pages.
            mapped.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, start % mmap.PAGESIZE + array.nbytes)


def parked(arrays: Sequence[NDArray[Any]], folder: Path) -> list[NDArray[Any]]:
    """Copy row-major arrays into a mapped temporary file, which the system removes when the last copy is freed."""
    import tempfile  # Imported late, since a warm start does not need it.

    starts = []
    with tempfile.TemporaryFile(dir=folder) as file:
        for array in arrays:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            starts.append(file.tell())
            file.write(array.reshape(-1).view(np.uint8).data)
        file.flush()
        data = np.frombuffer(FileMap(file), np.uint8)
    return [data[at : at + x.nbytes].view(x.dtype).reshape(x.shape) for x, at in zip(arrays, starts, strict=True)]
