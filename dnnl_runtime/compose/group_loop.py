"""A grouped matmul that calls the plugin's own matmul once for each non-empty group.

Large groups thus get packed weights, dot-product instructions and tensor cores. The cost is that the host must read
`ends`, and so waits for the device.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dnnl_runtime.compose import blobs
from dnnl_runtime.compose.compiler import FormulaCompiler, plan_with
from dnnl_runtime.compose.group_matmul import Advance, advances, laid_out_for, matmul_of_a_group
from dnnl_runtime.compose.script import Script
from dnnl_runtime.device import Argument, Arguments, Completion, Device, Kernel, Launch, Queue
from dnnl_runtime.dispatch import Declined, Implementation, Plan, Rank, require
from dnnl_runtime.formula import Tensor, ceil_div, constant, estimate
from dnnl_runtime.formula.index import unknown_dim
from dnnl_runtime.locks import new_lock
from dnnl_runtime.problems import Feature, GroupedMatmul, Matmul
from dnnl_runtime.sequencer import Frame, Program, Recorder, Slot
from dnnl_runtime.sequencer.slots import Extents

# The runtime sizes of each call. A dim must be at least 1, so the group and its first row are counted from 1.
_GROUP, _START, _ROWS = (unknown_dim(number, name) for number, name in enumerate(("group", "start", "rows")))
# These features are declined, because their random numbers depend on an element's position in the whole dst.
_OF_THE_WHOLE = (Feature.DROPOUT, Feature.STOCHASTIC_ROUNDING)


class MatmulPerGroup(Implementation[GroupedMatmul]):
    family = GroupedMatmul
    rank = Rank.GENERIC
    features = tuple(feature for feature in Feature if feature not in _OF_THE_WHOLE)
    interface = 5
    reads_quant_tags = True

    def __init__(self, compiler: FormulaCompiler) -> None:
        self._compiler = compiler
        self.name, self.device_kind = f"{compiler.plugin}:matmul_per_group", compiler.device_kind

    def plan(self, problem: GroupedMatmul, device: Device) -> Plan[GroupedMatmul]:
        require(not problem.is_empty and problem.k, "there is nothing to multiply")
        matmul = matmul_of_a_group(problem)
        rows = ceil_div(estimate(Tensor("dst", problem.resolve().dst).dims[0]), problem.groups)
        least = self._compiler.sizing(device).products_of_a_call
        require(estimate(rows) * matmul.weights.size >= least, f"its groups have fewer than {least} products each")
        require(problem.ends.is_any or problem.ends.is_dense, "ends has gaps")
        product = self._plan_matmul(matmul, device)
        script = Script(self._compiler, product.problem, device)
        script.fill(Tensor("dst", product.problem.dst), lambda at: constant(0))
        return _LoopPlan(laid_out_for(problem, product.problem), device, product, script.finished())

    def _plan_matmul(self, matmul: Matmul, device: Device) -> Plan[Matmul]:
        row_major = matmul.replace(attrs=matmul.attrs.with_tags({}))
        for each in self._compiler.matmuls:
            asked = matmul if each.reads_quant_tags else row_major
            if (each.reads_quant_tags or not asked.attrs.tags) and (plan := plan_with(each, asked, device)):
                return plan
        raise Declined(f"no kernel of the plugin takes {matmul}")


@dataclass(frozen=True)
class _LoopPlan(blobs.PlanOfParts[GroupedMatmul]):
    device: Device
    product: Plan[Matmul]
    clearing: Plan[Any] = field(compare=False)
    """Zeroes the rows of dst after the last group."""

    def describe(self) -> str:
        return f"for each group ({self.product.describe()})"

    @property
    def parts(self) -> tuple[Plan[Any], ...]:
        return self.product, self.clearing

    def kernel_of(self, kernels: Sequence[Kernel]) -> Kernel:
        return _LoopKernel(self, kernels)


class _LoopKernel(Kernel):
    def __init__(self, plan: _LoopPlan, kernels: Sequence[Kernel]) -> None:
        self._plan, self._advances = plan, advances(plan.problem, plan.product.problem)
        self._parts = [(kernel, part.scratchpad) for kernel, part in zip(kernels, plan.parts, strict=True)]
        self._programs: dict[object, list[Program]] = {}

    def bind(self, args: Arguments) -> Launch:
        # A runtime dim of an operand may turn out to be 1, and a 4-bit tensor may start inside a byte.
        steps = {name: Advance() if args[name].desc.dims[0] == 1 else each for name, each in self._advances.items()}
        odd = {name: args[name].desc.offset0 % 2 * (args[name].desc.dtype.bits < 8) for name in steps}
        key = (*steps.values(), *odd.values())
        if key not in self._programs:
            self._programs[key] = [self._recorded(*part, steps, odd) for part in self._parts]
        product, clearing = (
            _Call(each, self._plan.device, [args[name] for name in steps]) for each in self._programs[key]
        )
        return _Loop(args["ends"], args["dst"].desc.dims[0], product, clearing)

    def cache_blob(self) -> bytes:
        return blobs.blob_of(kernel for kernel, _ in self._parts)

    def _recorded(
        self, kernel: Kernel, scratchpad: int, steps: Mapping[str, Advance], odd: Mapping[str, int]
    ) -> Program:
        """Record a program of one kernel call. Its runtime sizes select the group, the first row and the row count."""
        recorder, slots = Recorder(self._plan.device, list(steps)), {}
        for port, (name, step) in zip(recorder.ports, steps.items(), strict=True):
            desc = self._plan.product.problem.arguments[name]
            extents = Extents.known(desc)
            if desc.is_runtime:
                dims = (_ROWS if step.by_row or name in ("src", "dst") else 1, desc.dims[1])
                extents = Extents(desc, dims, dims, desc.strides)
            slots[name] = Slot(port, extents, (_GROUP - 1) * step.by_group + (_START - 1) * step.by_row + odd[name])
        recorder.run(kernel, slots, self._plan.device, scratchpad)
        return recorder.finished([1, 1, estimate(_ROWS)])


class _Call:
    """A recorded program with its arguments bound, which gives the launches for any group."""

    def __init__(self, program: Program, device: Device, ports: list[Argument]) -> None:
        self._frame, self._device, self._room = Frame(program), device, -1
        for port, argument in enumerate(ports):
            self._frame.place_port(port, argument)

    def launches(self, group: int, start: int, rows: int) -> list[Launch]:
        frame = self._frame
        frame.resize([group + 1, start + 1, rows])
        if frame.arena_bytes > self._room:
            self._room = frame.arena_bytes
            frame.place_arena(self._device.allocate(self._room))
        return frame.launches()


class _Loop(Launch):
    is_blocking = True

    def __init__(self, ends: Argument, rows: int, product: _Call, clearing: _Call) -> None:
        self._ends, self._rows, self._product, self._clearing = ends, rows, product, clearing
        self._lock = new_lock()

    def run(self, queue: Queue) -> None:
        with self._lock:  # Each group resizes the calls, so two threads that submit this launch must take turns.
            self._run(queue)

    def _run(self, queue: Queue) -> None:
        ends = np.empty(self._ends.desc.size, np.int32)
        self._ends.storage.read(self._ends.byte_offset, ends.view(np.uint8))
        start, after = 0, list[Completion]()
        for group, end in enumerate(ends.tolist()):
            if end > start and start < self._rows:
                stop = min(end, self._rows)
                start, after = stop, [queue.submit(self._product.launches(group, start, stop - start), after)]
        if start < self._rows:
            after = [queue.submit(self._clearing.launches(0, start, self._rows - start), after)]
        after[0].wait()
