"""The cache blob of a primitive with several kernels: a header, then each kernel's blob preceded by its length."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable
from typing import Any

from dnnl_runtime.device import Kernel
from dnnl_runtime.dispatch import Plan
from dnnl_runtime.errors import check

_HEAD = b"dnnl-composed-1\n"
_LENGTH = struct.Struct("<Q")


def blob_id_of(parts: Iterable[Plan[Any]]) -> bytes:
    return hashlib.sha256(b"".join(part.cache_blob_id() for part in parts)).digest()


def blob_of(kernels: Iterable[Kernel]) -> bytes:
    blobs = (kernel.cache_blob() for kernel in kernels)
    return _HEAD + b"".join(_LENGTH.pack(len(blob)) + blob for blob in blobs)


def restored(parts: Iterable[Plan[Any]], cache_blob: bytes) -> list[Kernel]:
    """Split the blob and restore one kernel for each plan. Each plan validates its own piece."""
    is_ours = isinstance(cache_blob, bytes | bytearray | memoryview) and bytes(cache_blob).startswith(_HEAD)
    check(is_ours, "cache_blob is not the cache blob of a composed primitive")
    rest, kernels = bytes(cache_blob)[len(_HEAD) :], []
    for part in parts:
        check(len(rest) >= _LENGTH.size, "cache_blob is damaged, or for another primitive: it ends early")
        end = _LENGTH.size + _LENGTH.unpack_from(rest)[0]
        kernels.append(part.restore(rest[_LENGTH.size : end]))
        rest = rest[end:]
    return kernels
