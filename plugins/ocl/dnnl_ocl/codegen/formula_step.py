"""The kernel that computes one stage of a formula."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from dnnl_ocl.capabilities import INT32_REACH, Capabilities
from dnnl_ocl.codegen.extents import Scalar, beyond_32_bits, parameter_type
from dnnl_ocl.codegen.formula_loops import KernelBody
from dnnl_ocl.codegen.formula_schedule import Schedule
from dnnl_ocl.codegen.formula_values import ENABLE_F64, STORED, depends_on_sizes_alone
from dnnl_ocl.codegen.functions_f64 import BUILT_INS
from dnnl_ocl.codegen.parameters import Signature
from dnnl_ocl.codegen.step import Alignment, JobTraits, KernelSource, defines, header
from dnnl_runtime.plugin import formula


class _BodyNeeds(NamedTuple):
    numbers: list[Scalar]
    aligned_buffers: list[formula.Buffer]
    aligned_strides: list[formula.Index]
    local_bytes: int


@dataclass(frozen=True)
class FormulaStep(KernelSource):
    stage: formula.Stage
    caps: Capabilities
    schedule: Schedule
    runs: formula.Int = 1
    """A size expression that is 1 where this step runs, and 0 at the sizes that another step handles."""
    is_narrow: bool = False

    name = "formula"

    @cached_property
    def _reaches(self) -> list[float]:
        """The largest magnitude of each index, which is infinite if the index depends on runtime dims."""
        nodes = list(formula.walk(self.stage))
        indices: list[formula.Int] = [
            arg for node in nodes for arg in node.args if isinstance(arg, int) and node.op != "quotient"
        ]
        indices += [
            self.schedule.points * self.schedule.team,
            *(node for node in nodes if isinstance(node, formula.Index)),
        ]
        return [max(map(abs, formula.bounds(index))) for index in indices]

    @property
    def outgrows_32_bits(self) -> bool:
        return any(INT32_REACH < reach < math.inf for reach in self._reaches)

    @property
    def group_size(self) -> int:
        return self.schedule.group_size

    @property
    def cooperates(self) -> bool:
        return self.schedule.team > 1 or self.stage.op == "block"

    @property
    def work_items(self) -> formula.Int:
        return self.schedule.points * self.schedule.team * self.runs

    @property
    def pointers(self) -> list[formula.Buffer]:
        return self._buffers

    @property
    def numbers(self) -> list[Scalar]:
        return self._needs.numbers if self.stage.sizes else []

    def is_wide(self, caps: Capabilities) -> bool:
        return self._is_wide

    def assumes_alignment(self, caps: Capabilities) -> bool:
        return not caps.is_cpu and bool(self._needs.aligned_buffers)

    @property
    def alignment(self) -> Alignment:
        lanes, needs = self.schedule.lanes, self._needs
        pointers = [each.itemsize * lanes if each in needs.aligned_buffers else 1 for each in self._buffers]
        return Alignment(pointers, sum(stride % lanes for stride in needs.aligned_strides))

    @cached_property
    def narrowed(self) -> FormulaStep | None:
        return replace(self, is_narrow=True) if self._is_wide and not self.outgrows_32_bits else None

    @property
    def misfit(self) -> formula.Int:
        sizes: dict[formula.Int, formula.Int] = {}
        users = [node for node in formula.walk(self.stage) if not isinstance(node, formula.Index) or node.op == "var"]
        items = self.schedule.points * self.schedule.team
        indices = [items, *(arg for node in users for arg in node.args if isinstance(arg, formula.Index))]
        inner: list[formula.Int] = []
        for node in formula.walk(*indices):
            if isinstance(node, formula.Index):
                sizes[node] = _magnitude(
                    node, [sizes.get(arg, abs(arg) if isinstance(arg, int) else 0) for arg in node.args]
                )
                inner += [arg for arg in node.args if node.op == "quotient"]
        return beyond_32_bits(sizes.get(index, 0) for index in (*indices, *inner))

    @property
    def writes(self) -> list[bool]:
        stored = {access.data for access in formula.accesses(self.stage) if access.op == "store"}
        return [buffer in stored for buffer in self._buffers]

    def as_job(self, group_size: int) -> tuple[FormulaStep, JobTraits] | None:
        schedule, local_bytes = self.schedule._replace(group_size=group_size), self._needs.local_bytes
        if self.stage.op == "block":
            schedule = schedule._replace(team=group_size)
        else:
            local_bytes = local_bytes * group_size // self.group_size
        turns = _turns(self.stage)
        if schedule.team > 1 and isinstance(turns, formula.Index):
            # A runtime length may be long while the points are few.
            schedule = schedule._replace(team=max(schedule.team, group_size // 2))
        if group_size % schedule.team or turns is None:
            return None
        return replace(self, schedule=schedule), JobTraits(turns // (schedule.team * schedule.lanes), local_bytes)

    def source(self, caps: Capabilities, *, aligned: bool) -> str:
        return "\n".join(self._sections(self._body(aligned), caps))

    def __str__(self) -> str:
        if self.stage.op == "block":
            return f"fused tiles ({self.schedule._replace(team=1)})"
        return f"formula ({self.schedule})"

    @cached_property
    def _buffers(self) -> list[formula.Buffer]:
        return self.stage.buffers

    @cached_property
    def _needs(self) -> _BodyNeeds:
        body = self._body(aligned=True)
        return _BodyNeeds(body.numbers, list(body.aligned_buffers), list(body.aligned_strides), body.local_bytes)

    @property
    def _is_wide(self) -> bool:
        return self.caps.int64 and not self.is_narrow and max(self._reaches) > INT32_REACH

    def _body(self, aligned: bool) -> KernelBody:
        return KernelBody(self.stage, self.schedule, is_cpu=self.caps.is_cpu, is_wide=self._is_wide, aligned=aligned)

    def _sections(self, body: KernelBody, caps: Capabilities) -> Iterator[str]:
        lanes, nodes = self.schedule.lanes, list(formula.walk(self.stage))
        if any(node.kind == "f64" for node in nodes):
            yield ENABLE_F64
        yield defines(
            {"HAS_INT64": self.caps.int64, "IS_WIDE": self._is_wide, "LANES": lanes, "GROUP_SIZE": self.group_size}
        )
        yield header("base.cl")
        if any(buffer.storage == "f16" for buffer in self._buffers):
            yield from (header("conversions.cl", N=width if width > 1 else "") for width in sorted({1, lanes}))
        if any((node.op, node.kind) == ("function", "f32") and node.data.algorithm not in BUILT_INS for node in nodes):
            yield header("functions.cl")
        for space, element in body.scattered:
            yield header(
                "lanes.cl",
                space=space,
                T=element,
                I=body.index_type,
                unroll="NO_UNROLL" if self.caps.is_cpu else "UNROLL",
            )
        signature = Signature.of(
            [(f"global char *base{n}", f"start{n}") for n in range(len(self._buffers))],
            [(parameter_type(each), f"size{n}") for n, each in enumerate(body.numbers)],
            caps,
        )
        yield '#line 1 "formula"'
        yield f"kernel {'WHOLE_GROUP ' * self.cooperates}void {self.name}({signature.parameters}) {{"
        yield from (f"const {type} {name} = {read};" for name, (type, read) in signature.in_table.items())
        yield from body.declarations
        for n, buffer in enumerate(self._buffers):
            pointer = f"global {STORED[buffer.storage]} *"
            yield f"{pointer}const buffer{n} = ({pointer})(base{n} + start{n});"
        yield from (*body.lines, "}")


def _turns(stage: formula.Stage) -> formula.Int | None:
    """Return an upper bound on the loop iterations at one point, as a size expression.

    Return None if a trip count depends on tensor data and has no bound.
    """
    bounds: dict[formula.Int, formula.Int | None] = {}

    def bound(index: formula.Int) -> formula.Int | None:
        if isinstance(index, int) or depends_on_sizes_alone(index):
            return formula.greatest(index, index * -1)
        if index not in bounds:
            operands = [] if index.op == "lookup" else [bound(arg) for arg in index.args]
            known = [each for each in operands if each is not None]
            if index.op == "least" and known and index.low >= 0:
                bounds[index] = functools.reduce(formula.least, known)
            else:
                is_endless = len(known) < len(operands) or (index.op == "lookup" and index.high == math.inf)
                bounds[index] = None if is_endless else _magnitude(index, known)
        return bounds[index]

    loops = [node for node in formula.walk(*stage.args) if node.bound]
    total: formula.Int = 0
    for loop in loops:
        nest = [each for outer in loops for each in outer.bound if outer is loop or each in loop.vars]
        turns: formula.Int = 1
        for each in dict.fromkeys(nest):
            if (extent := bound(each.extent)) is None:
                return None
            turns = formula.least(turns * formula.least(extent, 2**31), 2**31)
        total += turns
    return total


def _magnitude(node: formula.Index, operands: list[formula.Int]) -> formula.Int:
    """Return an upper bound on the node's absolute value as a size expression, given such bounds for its operands."""
    match node.op:
        case "size":
            return node
        case "lookup":  # An unbounded lookup saturates, and is then clamped to an extent.
            return 0 if node.high == math.inf else int(node.high)
        case "linear":
            return formula.dot([*operands, 1], map(abs, (*node.data[0], node.data[1])))
        case "product":  # Any bound beyond 32 bits will do, and capping it avoids overflowing 64 bits.
            a, b = (formula.least(each, 2**31) for each in operands)
            return formula.least(a * b, 2**31)
        case "quotient" if depends_on_sizes_alone(node.args[1]):
            return operands[0] // formula.greatest(node.args[1], 1)
        case "quotient":
            return operands[0]
    return formula.dot(operands, [1] * len(operands))
