"""A composed plan: a sequence of a plugin's plans, which work on the problem's arguments and on temporaries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dnnl_runtime.compose import blobs
from dnnl_runtime.device import Arguments, Device, Kernel, Launch, Queue
from dnnl_runtime.dispatch import Plan
from dnnl_runtime.formula import Int, Stage, Tensor, product
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.locks import cached_property
from dnnl_runtime.problems import Problem
from dnnl_runtime.sequencer import CompositeKernel, Frame, Program, Recorder, Scratch, Slot
from dnnl_runtime.sequencer.arena import arena_for
from dnnl_runtime.sequencer.recorder import in_slots
from dnnl_runtime.sequencer.slots import Extents

_CACHE_LINE = 64


@dataclass(frozen=True)
class SubPlan:
    plan: Plan[Any]
    work: Stage | tuple[tuple[str, Tensor], ...]
    """A stage, which names its own arguments, or the (argument name, tensor) pairs of a call to a plugin's plan."""

    @cached_property
    def arguments(self) -> list[str]:
        """The names of the arguments, temporaries and slides that this call uses."""
        if isinstance(self.work, Stage):
            return [*{each.argument: 0 for each in self.work.buffers} | {each.argument: 0 for each in self.work.sizes}]
        return [tensor.argument for _, tensor in self.work]


class Slide(NamedTuple):
    """A moving view of the tensor `base`, at an offset of start + repetition * step elements."""

    name: str
    base: str
    start: int
    step: int


class Run(NamedTuple):
    calls: tuple[SubPlan, ...]
    times: int = 1
    slides: tuple[Slide, ...] = ()


class Temporary(NamedTuple):
    """A tensor in the arena, which kernels find among their arguments under its name."""

    name: str
    desc: MemoryDesc
    dims: tuple[Int, ...]
    """The dims. Each runtime dim is an expression of the sizes of the problem's arguments."""
    order: tuple[int, ...] = ()
    """The axes of a dense temporary with runtime dims, outermost first. The default is row-major."""

    def slot(self, device: Device, slots: Mapping[str, Slot]) -> Slot:
        if not self.desc.is_runtime:
            return Slot(Scratch(device, self.desc.nbytes), Extents.known(self.desc))
        dims = tuple(in_slots(self.dims, slots))
        order = self.order or tuple(range(len(dims)))
        strides = tuple(product(dims[each] for each in order[order.index(axis) + 1 :]) for axis in range(len(dims)))
        nbytes = (product(dims) * self.desc.dtype.bits + 7) // 8
        return Slot(Scratch(device, nbytes), Extents(self.desc, dims, dims, strides))


@dataclass(frozen=True)
class ComposedPlan(blobs.PlanOfParts[Problem]):
    device: Device
    runs: tuple[Run, ...]
    temporaries: tuple[Temporary, ...]

    @cached_property
    def parts(self) -> list[Plan[Any]]:
        return list(dict.fromkeys(call.plan for run in self.runs for call in run.calls))

    @cached_property
    def scratchpad(self) -> int:
        """The arena's size in bytes, or 0 if it depends on runtime dims. `bind` then allocates the arena."""
        if any(each.desc.is_runtime for each in self.temporaries):
            return 0
        scratches = {each.name: Scratch(self.device, each.desc.nbytes) for each in self.temporaries}
        # Three repetitions (the first, a middle one and the last) show every overlap of lifetimes.
        calls = [(run, part) for run in self.runs for part in run.calls * min(run.times, 3)]
        for position, (run, part) in enumerate(calls):
            if part.plan.scratchpad:
                scratches[f"scratchpad {position}"] = Scratch(self.device, part.plan.scratchpad, position, position)
            bases = {slide.name: slide.base for slide in run.slides}
            for name in part.arguments if self.temporaries else ():
                if scratch := scratches.get(bases.get(name, name)):
                    scratch.use(position)
        _, nbytes = arena_for([each for each in scratches.values() if each.first >= 0])
        return nbytes and nbytes + _CACHE_LINE

    def describe(self) -> str:
        lines = []
        for run in self.runs:
            calls = "; ".join(call.plan.describe() for call in run.calls)
            lines.append(calls if run.times == 1 else f"{run.times} times ({calls})")
        return "; ".join(lines) or "nothing to do"

    def kernel_of(self, kernels: Sequence[Kernel]) -> Kernel:
        return ComposedKernel(self, kernels)


def with_temporaries(plan: Plan[Any], device: Device, temporaries: Sequence[Temporary]) -> Plan[Any]:
    """Wrap a plan so that its kernel receives the temporaries as extra arguments, placed in the core's arena."""
    if not temporaries:
        return plan
    descs = {**plan.problem.arguments, **{each.name: each.desc for each in temporaries}}
    call = SubPlan(plan, tuple((name, Tensor(name, desc)) for name, desc in descs.items()))
    return ComposedPlan(plan.problem, device, (Run((call,)),), tuple(temporaries))


class ComposedKernel(CompositeKernel):
    def __init__(self, plan: ComposedPlan, kernels: Sequence[Kernel]) -> None:
        self._plan, self._kernels = plan, dict(zip(plan.parts, kernels, strict=True))
        # Hashing a plan costs more than recording its call, so look each kernel up once, here.
        self._runs = [(run, [(self._kernels[part.plan], part) for part in run.calls]) for run in plan.runs]
        is_one_call = [(len(run.calls), run.times, run.slides) for run in plan.runs] == [(1, 1, ())]
        is_one_stage = is_one_call and isinstance(plan.runs[0].calls[0].work, Stage)
        self._only_stage = kernels[0] if is_one_stage and not (plan.temporaries or plan.scratchpad) else None
        self._program: Program | None = None

    def record(self, recorder: Recorder, slots: Mapping[str, Slot]) -> None:
        device = self._plan.device
        if self._only_stage:
            recorder.run(self._only_stage, slots, device, 0)
            return
        known = dict(slots)
        for each in self._plan.temporaries:  # A temporary's dims may depend on those of an earlier one.
            known[each.name] = each.slot(device, known)
        for (_, times, slides), calls in self._runs:
            for repetition in range(times):
                for name, base, start, step in slides:
                    known[name] = known[base]._replace(offset0=known[base].offset0 + start + repetition * step)
                for kernel, part in calls:
                    recorder.run(kernel, dict(_slots_of(part, known)), device, part.plan.scratchpad)

    def bind(self, args: Arguments) -> Launch:
        if self._only_stage:
            return self._only_stage.bind(args)
        self._program = self._program or self._recorded(args)
        frame = Frame(self._program)
        frame.resize(args)
        for port, name in enumerate(self._plan.problem.arguments):
            frame.place_port(port, args[name])
        room = args.get("scratchpad")
        if room and frame.arena_bytes + _CACHE_LINE <= room.desc.size:
            frame.place_arena(room.storage, room.byte_offset + -room.byte_offset % _CACHE_LINE)
        elif frame.arena_bytes or self._plan.temporaries:
            frame.place_arena(self._plan.device.allocate(frame.arena_bytes))
        launches = frame.launches()
        return launches[0] if len(launches) == 1 else _LaunchList(launches)

    def cache_blob(self) -> bytes:
        return blobs.blob_of(self._kernels.values())

    def _recorded(self, typical: Arguments) -> Program:
        """Record a program that runs only this primitive, with its arguments as the program's ports."""
        descs = self._plan.problem.arguments
        recorder = Recorder(self._plan.device, list(descs))
        ports = zip(recorder.ports, descs.items(), strict=True)
        self.record(recorder, {name: Slot.of_argument(port, name, desc) for port, (name, desc) in ports})
        return recorder.finished(typical)


class _LaunchList(Launch):
    def __init__(self, launches: Sequence[Launch]) -> None:
        self._launches = launches

    def run(self, queue: Queue) -> None:
        for launch in self._launches:
            launch.run(queue)


def _slots_of(part: SubPlan, known: Mapping[str, Slot]) -> Iterator[tuple[str, Slot]]:
    if isinstance(part.work, Stage):
        yield from ((name, known[name]) for name in part.arguments)
        return
    for name, tensor in part.work:
        whole, desc = known[tensor.argument], tensor.desc
        yield name, whole if desc.is_runtime else Slot(whole.buffer, Extents.known(desc), whole.offset0 + desc.offset0)
