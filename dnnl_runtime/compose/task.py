"""`Task`: a problem being lowered to stages. It reads dequantized inputs and applies the attributes to the result."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from dnnl_runtime.compose import randomness
from dnnl_runtime.compose.exact import Exact, choose
from dnnl_runtime.compose.inputs import TaskInputs
from dnnl_runtime.compose.post_ops import exact_post_op_formula, post_op_formula
from dnnl_runtime.compose.script import Script
from dnnl_runtime.compose.spreading import spread
from dnnl_runtime.formula import Point, Stage, Store, Tensor, Value, flat, reduce, var, variables, where
from dnnl_runtime.formula.conversions import decode, encode, limits
from dnnl_runtime.problems import (
    DROPOUT_MASK,
    DROPOUT_OFFSET,
    DROPOUT_PROBABILITY,
    DROPOUT_SEED,
    ROUNDING_SEED,
    Problem,
    Quant,
    SumOp,
    operands_of,
    scales_argument,
)

P = TypeVar("P", bound=Problem, covariant=True)

_E4M3_EPSILON = 0.125


class Task(TaskInputs[P]):
    def __init__(self, script: Script, problem: P, tensors: Mapping[str, Tensor] | None = None) -> None:
        super().__init__(problem, tensors)
        self.script = script
        scale = problem.attrs.scale(problem.result_name)
        self._dynamic = scale if scale and scale.is_dynamic else None
        self._unscaled = script.temporary(self.result.dims, self.kind) if self._dynamic else None

    def move_bits(self, *sources: str) -> None:
        """Make the sources and the result copy raw bits, if they have one type and no attribute changes values."""
        if not self.problem.attrs.changes_values and all(self[name].dtype == self.result.dtype for name in sources):
            self.tensors |= {name: replace(self[name], raw=True) for name in (*sources, self.problem.result_name)}

    # The result

    def map(self, read: Callable[[Point], Value | Exact], *, spreads: bool = False) -> None:
        """Fill the result with `read(position)`. With `spreads`, long reductions may be split into parallel chunks."""
        at = self.point()
        self.run(at, *self.finish(at, read(at)), spreads=spreads)

    def run(self, over: Point, *stores: Store, spreads: bool = True, over_image: bool = False) -> None:
        if spreads:
            spread(self.script, Stage.of(over, stores), over_image=over_image)
        else:
            self.script.run(over, *stores)

    def finish(self, at: Point, value: Value | Exact) -> list[Store]:
        """Return the stores of one result: apply dropout, post-ops, scale and zero point, and then round once."""
        attrs, stores = self.problem.attrs, list[Store]()
        if isinstance(value, Exact) or self.has_exact_attributes:
            return self._finish_exactly(at, Exact.of(value))
        if not attrs.changes_values:
            return [self.result.store(at, self.bare(value))]
        value = value.to(self.kind)
        if attrs.dropout:
            kept, gain, stores = self._dropout(at)
            value = where(kept, value * gain, 0)
        value = post_op_formula(attrs.post_ops, value, self._post_op_operands(at))
        if self._unscaled:
            return [self._unscaled.store(at, value), *stores]
        name = self.problem.result_name
        return [self._store(at, value / self.scale(name, at) + self.zero_point(name, at)), *stores]

    def _finish_exactly(self, at: Point, value: Exact) -> list[Store]:
        attrs, stores = self.problem.attrs, list[Store]()
        if attrs.dropout:
            kept, gain, stores = self._dropout(at)
            value = choose(kept, value.combine("mul", Exact.of(gain)), Exact.of(0))
        value = exact_post_op_formula(attrs.post_ops, value, self._post_op_operands(at))
        if zero_point := self.exact_zero_point(self.problem.result_name, at):
            value = value.combine("add", zero_point)
        return [self.result.store(at, self.bare(value)), *stores]

    def _post_op_operands(self, at: Point) -> list[list[Value]]:
        return [
            [self._old_result(op, at)]
            if isinstance(op, SumOp)
            else [self[name][self[name].broadcast(at)] for name in operands_of(op, position)]
            for position, op in enumerate(self.problem.attrs.post_ops)
        ]

    def _dropout(self, at: Point) -> tuple[Value, Value, list[Store]]:
        """Return whether the element is kept, the factor 1 / (1 - p), and the store to the mask if there is one."""
        probability = self[DROPOUT_PROBABILITY][[0]].at_least(0)
        kept = randomness.is_kept(self._random_word(at, DROPOUT_SEED, DROPOUT_OFFSET), probability)
        stores = [self[DROPOUT_MASK].store(at, kept.to("s32"))] if DROPOUT_MASK in self else []
        return kept, 1 / (1 - probability.to(self.kind)), stores

    def close(self) -> None:
        """Add the stages that need the whole result: computing dynamic scales, and zeroing the padding."""
        if self._dynamic and self._unscaled:
            self._scale_dynamically(self._dynamic, self._unscaled)
        for name in self.problem.output_names:
            self.script.zero_padding(self[name])

    def _store(self, at: Point, value: Value) -> Store:
        if self.problem.attrs.rounding == "stochastic":
            value = randomness.rounded_stochastically(value, self._random_word(at, ROUNDING_SEED), self.result.dtype)
        return self.result.store(at, value)

    def _random_word(self, at: Point, seed: str, offset: str = "") -> Value:
        key, start = randomness.words_of(self[seed]), randomness.words_of(self.tensors.get(offset))
        return randomness.word_at(flat(at, self.result.dims), key, start)

    def _old_result(self, op: SumOp, at: Point) -> Value:
        desc = self.result.desc
        return Tensor(self.result.argument, desc.retyped(op.dtype or desc.dtype))[at]

    def _scale_dynamically(self, quant: Quant, unscaled: Tensor) -> None:
        name, (low, high) = self.problem.result_name, limits(self.result.dtype)
        scales, blocks = self[scales_argument(name)], quant.blocks(len(unscaled.dims))
        groups = variables("group", scales.dims)
        members = [var(f"member{axis}", block or unscaled.dims[axis]) for axis, block in enumerate(blocks)]
        at = [group * block + member for group, block, member in zip(groups, blocks, members, strict=True)]
        peak = reduce("max", members, abs(unscaled[at]))
        if quant.mode == "dynamic_mx":
            wanted = peak / 2.0 ** math.floor(math.log2(high))
        else:
            wanted = (peak / high).at_least(_E4M3_EPSILON).at_most(limits(scales.dtype)[1])
        scale = decode(encode(wanted, scales.dtype), scales.dtype).to(self.kind)
        value = (unscaled[at] / scale + self.zero_point(name, at)).at_least(low).at_most(high)
        self.script.run(groups, scales.store(groups, wanted), self._store(at, value))
