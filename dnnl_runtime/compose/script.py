"""`Script`, which collects the stages, calls and temporaries of a composed plan."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from dnnl_runtime.compose.compiler import FormulaCompiler, plan_with
from dnnl_runtime.compose.plan import ComposedPlan, Run, Slide, SubPlan, Temporary
from dnnl_runtime.device import Device
from dnnl_runtime.dispatch import Plan
from dnnl_runtime.formula import (
    Index,
    Int,
    Point,
    Stage,
    Store,
    Tensor,
    Value,
    constant,
    substitute,
    tidy,
    variables,
    walk,
)
from dnnl_runtime.formula.tensor import NIBBLE
from dnnl_runtime.formula.unsigned import without_unsigned
from dnnl_runtime.layout import RUNTIME_DIM, DataTypeLike, MemoryDesc, Tag
from dnnl_runtime.problems import Problem

Reader: TypeAlias = Callable[[Point], Value]


class Script:
    def __init__(self, compiler: FormulaCompiler, problem: Problem, device: Device) -> None:
        self._compiler, self._problem, self._device = compiler, problem, device
        self.sizing = compiler.sizing(device)
        self._runs: list[Run] = []
        self._calls: list[SubPlan] = []
        self._slides: list[Slide] = []
        self._temporaries: list[Temporary] = []

    def finished(self) -> ComposedPlan:
        self._end_run(1)
        return ComposedPlan(self._problem, self._device, tuple(self._runs), tuple(self._temporaries))

    # Temporaries

    def temporary(self, dims: Point, dtype: DataTypeLike = "f32", like: MemoryDesc | None = None) -> Tensor:
        """Add a temporary that is row-major, or has the layout of `like`. With runtime dims it is never blocked."""
        name, desc = f"temporary {len(self._temporaries)}", describe(dims, dtype)
        order = like.order if like and desc.is_runtime else ()
        desc = MemoryDesc(desc.dims, dtype, Tag(order, ())) if order else desc.resolve(like or "abx")
        self._temporaries.append(Temporary(name, desc, tuple(dims), order))
        return Tensor(name, desc)

    def measured(self, number: Int) -> Int:
        """Turn a non-negative expression of sizes into a runtime dim, which the host computes for the kernels."""
        return number if isinstance(number, int) else self.temporary([number, 0]).dims[0]

    def keep(self, value: Value, over: Point) -> Value:
        """Precompute a value in its own stage, over the variables of `over` that it depends on, and return its load.

        If one of those variables has a runtime extent, the value is returned unchanged.
        """
        at = [each for each in over if isinstance(each, Index) and each in value.vars]
        if not all(isinstance(each.extent, int) for each in at):
            return value
        kept = self.temporary([each.extent for each in at], value.kind)
        self.run(at, kept.store(at, value))
        return kept[at]

    # Stages

    def run(self, over: Point, *stores: Store, in_order: Point = ()) -> None:
        self.add(Stage.of(over, stores, in_order=in_order))

    def add(self, stage: Stage) -> None:
        if stage.is_empty:
            return
        stage = without_unsigned(stage)
        halves = [substitute(stage, {NIBBLE: half}) for half in (0, 1)] if NIBBLE in walk(stage) else [stage]
        self._calls += [
            SubPlan(self._compiler.plan(self._problem, half, self._device), half) for half in map(tidy, halves)
        ]

    def fill(self, tensor: Tensor, read: Reader) -> None:
        at = variables("i", tensor.dims)
        self.run(at, tensor.store(at, read(at)))

    def zero_padding(self, tensor: Tensor) -> None:
        dims, padded, bits = tensor.dims, tensor.extents("padded_dims"), replace(tensor, raw=True)
        for axis, (start, end) in enumerate(zip(dims, padded, strict=True)):
            if tensor.desc.block_dims[axis] > 1:
                over = variables("i", (*dims[:axis], end - start, *padded[axis + 1 :]))
                self.run(over, bits.store([*over[:axis], start + over[axis], *over[axis + 1 :]], constant(0, "s32")))

    # The plugin's own products

    def plan_product(self, problem: Problem) -> Plan[Any] | None:
        problem = problem.map_descs(lambda desc: desc.at_offset(0))
        return next(filter(None, (plan_with(each, problem, self._device) for each in self._compiler.products)), None)

    def call(self, plan: Plan[Any], tensors: Mapping[str, Tensor]) -> None:
        if not plan.problem.is_empty:
            self._calls.append(SubPlan(plan, tuple(tensors.items())))

    # Repetition

    @contextlib.contextmanager
    def repeating(self, times: int) -> Iterator[None]:
        self._end_run(1)
        yield
        self._end_run(times)

    def sliding(self, tensor: Tensor, step: int) -> Tensor:
        """Return a view of the tensor that advances by `step` elements in each repetition of `repeating`."""
        slide = Slide(f"slide {len(self._slides)}", tensor.argument, tensor.desc.offset0, step)
        self._slides.append(slide)
        return Tensor(slide.name, tensor.desc.at_offset(0))

    def _end_run(self, times: int) -> None:
        if self._calls and times:
            self._runs.append(Run(tuple(self._calls), times, tuple(self._slides)))
        self._calls, self._slides = [], []


def describe(dims: Point, dtype: DataTypeLike, open_tag: str | None = None) -> MemoryDesc:
    """Return a descriptor with the layout `any`. With runtime dims it has `open_tag` instead, or is row-major."""
    known = [dim if isinstance(dim, int) else RUNTIME_DIM for dim in dims]
    return MemoryDesc(known, dtype, open_tag if RUNTIME_DIM in known else "any")
