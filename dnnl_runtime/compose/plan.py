"""A composed plan: the plans of a plugin, one after another, over the arguments and temporaries."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from dnnl_runtime.device import Argument, Arguments, Device, Kernel, Launch, Queue, batch
from dnnl_runtime.dispatch import Plan
from dnnl_runtime.errors import check
from dnnl_runtime.formula import Int, Tensor, evaluate
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import Problem

ALIGNMENT = 64
_BLOB_HEAD = b"dnnl-composed-1\n"
_LENGTH = struct.Struct("<Q")


class Call(NamedTuple):
    plan: Plan[Any]
    tensors: tuple[tuple[str, Tensor], ...] | None
    """A product's arguments by name. A stage has none, and finds its own."""


class Slide(NamedTuple):
    """An argument that is another, moved by `start` elements and by `step` more with each repetition."""

    name: str
    base: str
    start: int
    step: int


class Run(NamedTuple):
    calls: tuple[Call, ...]
    times: int = 1
    slides: tuple[Slide, ...] = ()


class Temporary(NamedTuple):
    name: str
    desc: MemoryDesc
    start: int
    """In the scratchpad, in bytes."""
    runtime_dims: tuple[Int, ...] = ()
    """If it has any, it is allocated when the arguments are bound."""


@dataclass(frozen=True)
class ComposedPlan(Plan[Problem]):
    device: Device
    runs: tuple[Run, ...]
    temporaries: tuple[Temporary, ...]
    temporary_bytes: int

    @cached_property
    def parts(self) -> list[Plan[Any]]:
        return list(dict.fromkeys(call.plan for run in self.runs for call in run.calls))

    @property
    def scratchpad(self) -> int:
        nbytes = self.temporary_bytes + max((part.scratchpad for part in self.parts), default=0)
        return nbytes and nbytes + ALIGNMENT

    def describe(self) -> str:
        lines = []
        for run in self.runs:
            calls = "; ".join(call.plan.describe() for call in run.calls)
            lines.append(calls if run.times == 1 else f"{run.times} times ({calls})")
        return "; ".join(lines) or "nothing to do"

    def build(self) -> Kernel:
        return ComposedKernel(self, [part.build() for part in self.parts])

    def cache_blob_id(self) -> bytes:
        return hashlib.sha256(b"".join(part.cache_blob_id() for part in self.parts)).digest()

    def restore(self, cache_blob: bytes) -> Kernel:
        """Each part checks its own blob."""
        is_ours = isinstance(cache_blob, bytes | bytearray | memoryview) and bytes(cache_blob).startswith(_BLOB_HEAD)
        check(is_ours, "cache_blob is not the cache blob of a composed primitive")
        rest, kernels = bytes(cache_blob)[len(_BLOB_HEAD) :], []
        for part in self.parts:
            check(len(rest) >= _LENGTH.size, "cache_blob is damaged, or for another primitive: it ends early")
            end = _LENGTH.size + _LENGTH.unpack_from(rest)[0]
            kernels.append(part.restore(rest[_LENGTH.size : end]))
            rest = rest[end:]
        return ComposedKernel(self, kernels)


class ComposedKernel(Kernel):
    def __init__(self, plan: ComposedPlan, kernels: Sequence[Kernel]) -> None:
        self._plan, self._kernels = plan, dict(zip(plan.parts, kernels, strict=True))

    def bind(self, args: Arguments) -> Launch:
        launches = batch(self._launches({**args, **dict(self._temporaries(args))}))
        return launches[0] if len(launches) == 1 else _Sequence(launches)

    def cache_blob(self) -> bytes:
        blobs = (kernel.cache_blob() for kernel in self._kernels.values())
        return _BLOB_HEAD + b"".join(_LENGTH.pack(len(blob)) + blob for blob in blobs)

    def _temporaries(self, args: Arguments) -> Iterator[tuple[str, Argument]]:
        """And, after them, the scratchpad that the parts share."""
        plan, room = self._plan, args.get("scratchpad")
        origin = aligned(room.byte_offset) if room else 0
        for name, desc, start, runtime_dims in plan.temporaries:
            if runtime_dims or not room:
                desc = MemoryDesc([evaluate(dim, args) for dim in runtime_dims or desc.dims], desc.dtype)
                yield name, Argument(plan.device.allocate(desc.nbytes), desc)
            else:
                yield name, Argument(room.storage, desc.at_offset((origin + start) * 8 // desc.dtype.bits))
        if room:
            rest = plan.scratchpad - ALIGNMENT - plan.temporary_bytes
            yield "scratchpad", Argument(room.storage, MemoryDesc((rest,), "u8", offset0=origin + plan.temporary_bytes))

    def _launches(self, args: dict[str, Argument]) -> Iterator[Launch]:
        for calls, times, slides in self._plan.runs:
            kernels = [self._kernels[call.plan] for call in calls]
            for repetition in range(times):
                for name, base, start, step in slides:
                    storage, desc = args[base]
                    args[name] = Argument(storage, desc.at_offset(desc.offset0 + start + repetition * step))
                for kernel, call in zip(kernels, calls, strict=True):
                    yield kernel.bind(args if call.tensors is None else _views(dict(call.tensors), args))


class _Sequence(Launch):
    def __init__(self, launches: Sequence[Launch]) -> None:
        self._launches = launches

    def run(self, queue: Queue) -> None:
        for launch in self._launches:
            launch.run(queue)


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def _views(tensors: Mapping[str, Tensor], args: Arguments) -> Arguments:
    views = {name: args[name] for name in args.keys() & {"scratchpad"}}
    for name, tensor in tensors.items():
        storage, actual = args[tensor.argument]
        desc = actual if tensor.desc.is_runtime else tensor.desc.at_offset(actual.offset0 + tensor.desc.offset0)
        views[name] = Argument(storage, desc)
    return views
