"""Kernels, and launches: kernels with their arguments bound."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from dnnl_runtime.device.base import Launch, Queue, Storage
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.layout import MemoryDesc


class Argument(NamedTuple):
    """A tensor passed to a kernel. `desc` is the plan's, with the actual `offset0` and runtime dims filled in."""

    storage: Storage
    desc: MemoryDesc

    @property
    def byte_offset(self) -> int:
        return self.desc.offset0 * self.desc.dtype.bits // 8


Arguments: TypeAlias = Mapping[str, Argument]


class CallLaunch(Launch):
    """A launch that calls a Python function."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function

    def run(self, queue: Queue) -> None:
        self._function()


class Kernel(ABC):
    """Compiled code for one plan, shared by all threads."""

    @abstractmethod
    def bind(self, args: Arguments) -> Launch:
        """Return a launch on these arguments. The core has checked their names, layouts, sizes, device and overlap."""

    def cache_blob(self) -> bytes:
        """The binary from which `Plan.restore` rebuilds this kernel without compiling."""
        raise Unimplemented("this implementation has no cache blobs")


def batch(launches: Iterable[Launch]) -> list[Launch]:
    """Join each run of consecutive launches that name the same batcher."""
    joined: list[Launch] = []
    for batcher, group in itertools.groupby(launches, lambda launch: launch.batcher):
        run = list(group)
        joined += run if batcher is None else [batcher(run)]
    return joined
