"""The cache blob of a primitive with several kernels: a header, then each kernel's blob preceded by its length."""

from __future__ import annotations

import hashlib
import struct
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from dnnl_runtime.device import Kernel
from dnnl_runtime.dispatch import Plan
from dnnl_runtime.errors import check
from dnnl_runtime.problems import Problem

P = TypeVar("P", bound=Problem)

_HEAD = b"dnnl-composed-1\n"
_LENGTH = struct.Struct("<Q")


class PlanOfParts(Plan[P]):
    """A plan whose kernel runs the kernels of other plans."""

    @property
    @abstractmethod
    def parts(self) -> Sequence[Plan[Any]]: ...

    @abstractmethod
    def kernel_of(self, kernels: Sequence[Kernel]) -> Kernel:
        """Return the kernel that runs these, of which there is one for each part."""

    def build(self) -> Kernel:
        return self.kernel_of([part.build() for part in self.parts])

    def cache_blob_id(self) -> bytes:
        return hashlib.sha256(b"".join(part.cache_blob_id() for part in self.parts)).digest()

    def restore(self, cache_blob: bytes) -> Kernel:
        return self.kernel_of(_restored(self.parts, cache_blob))


def blob_of(kernels: Iterable[Kernel]) -> bytes:
    blobs = (kernel.cache_blob() for kernel in kernels)
    return _HEAD + b"".join(_LENGTH.pack(len(blob)) + blob for blob in blobs)


def _restored(parts: Iterable[Plan[Any]], cache_blob: bytes) -> list[Kernel]:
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
