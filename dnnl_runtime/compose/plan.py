"""A composed plan: the plans of a plugin, one after another, over the arguments and temporaries."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from dnnl_runtime.device import Argument, Arguments, Device, Kernel, Launch, Queue, batch
from dnnl_runtime.dispatch import Plan
from dnnl_runtime.errors import check
from dnnl_runtime.formula import Int, Tensor, evaluate
from dnnl_runtime.layout import DataTypeLike, MemoryDesc
from dnnl_runtime.locks import cached_property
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
        # Hashing a plan costs more than binding it, so that is done here.
        self._runs = [(run, [(self._kernels[call.plan], call.tensors) for call in run.calls]) for run in plan.runs]
        self._shared_bytes = plan.scratchpad - ALIGNMENT - plan.temporary_bytes
        is_one_stage = len(kernels) == 1 and plan.runs == (Run((Call(plan.parts[0], None),)),)
        self._only_stage = kernels[0] if is_one_stage and not (plan.temporaries or plan.scratchpad) else None

    def bind(self, args: Arguments) -> Launch:
        if self._only_stage:
            return self._only_stage.bind(args)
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
                desc = _row_major(tuple([evaluate(dim, args) for dim in runtime_dims or desc.dims]), desc.dtype)
                yield name, Argument(plan.device.allocate(desc.nbytes), desc)
            else:
                yield name, Argument(room.storage, _moved(desc, (origin + start) * 8 // desc.dtype.bits))
        if room:
            yield (
                "scratchpad",
                Argument(room.storage, _row_major((self._shared_bytes,), "u8", origin + plan.temporary_bytes)),
            )

    def _launches(self, args: dict[str, Argument]) -> Iterator[Launch]:
        for (_, times, slides), calls in self._runs:
            for repetition in range(times):
                for name, base, start, step in slides:
                    storage, desc = args[base]
                    args[name] = Argument(storage, desc.at_offset(desc.offset0 + start + repetition * step))
                for kernel, tensors in calls:
                    yield kernel.bind(args if tensors is None else _views(tensors, args))


class _Sequence(Launch):
    def __init__(self, launches: Sequence[Launch]) -> None:
        self._launches = launches

    def run(self, queue: Queue) -> None:
        for launch in self._launches:
            launch.run(queue)


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


# Making a descriptor takes longer than binding a kernel, and the layers of a network ask for the same ones.


@lru_cache(maxsize=1024)
def _row_major(dims: tuple[int, ...], dtype: DataTypeLike, offset0: int = 0) -> MemoryDesc:
    return MemoryDesc(dims, dtype, offset0=offset0)


@lru_cache(maxsize=1024)
def _moved(desc: MemoryDesc, offset0: int) -> MemoryDesc:
    return desc.at_offset(offset0)


def _views(tensors: Iterable[tuple[str, Tensor]], args: Arguments) -> Arguments:
    views = {name: args[name] for name in args.keys() & {"scratchpad"}}
    for name, tensor in tensors:
        storage, actual = args[tensor.argument]
        desc = actual if tensor.desc.is_runtime else _moved(tensor.desc, actual.offset0 + tensor.desc.offset0)
        views[name] = Argument(storage, desc)
    return views
