"""A problem as its formulas see it: inputs as real numbers, and a result that goes through the attributes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Generic, TypeVar

from dnnl_runtime.compose import randomness
from dnnl_runtime.compose.arithmetic import combine
from dnnl_runtime.compose.exact import Exact, choose
from dnnl_runtime.compose.script import Script
from dnnl_runtime.compose.spreading import spread
from dnnl_runtime.formula import Int, Point, Stage, Store, Tensor, Value, constant, flat, reduce, var, variables, where
from dnnl_runtime.formula.conversions import decode, encode, limits, wrap
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import (
    DROPOUT_MASK,
    DROPOUT_OFFSET,
    DROPOUT_PROBABILITY,
    DROPOUT_SEED,
    ROUNDING_SEED,
    BinaryOp,
    EltwiseOp,
    Problem,
    Quant,
    SelectOp,
    SumOp,
    operands_of,
    scales_argument,
    zero_points_argument,
)

P = TypeVar("P", bound=Problem, covariant=True)

_E4M3_EPSILON = 0.125


class Task(Generic[P]):
    def __init__(self, script: Script, problem: P, tensors: Mapping[str, Tensor] | None = None) -> None:
        self.script, self.problem = script, problem
        self.tensors = dict(tensors or {name: Tensor(name, desc) for name, desc in problem.arguments.items()})
        self.kind: str = problem.real_type.value
        self.has_exact_attributes = problem.keeps_integers and problem.attrs.changes_values
        is_bare = problem.keeps_integers and not problem.attrs.changes_values
        self.estimate_kind = "f32" if is_bare else self.kind
        """For `unwrapped`. If the estimate only has to show an overflow, a device without f64 can do."""
        is_wide = self.has_exact_attributes or any(desc.dtype == "s64" for desc in problem.tensors.values())
        self.integer_kind = "s64" if is_wide else "s32"
        scale = problem.attrs.scale(problem.result_name)
        self._dynamic = scale if scale and scale.is_dynamic else None
        self._unscaled = script.temporary(self.result.dims, self.kind) if self._dynamic else None

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    @property
    def result(self) -> Tensor:
        return self.tensors[self.problem.result_name]

    def point(self, name: str | None = None, stem: str = "i") -> list[Int]:
        """A variable for each axis of a tensor, the result by default."""
        return variables(stem, (self[name] if name else self.result).dims)

    # Inputs

    def read(self, name: str, at: Point) -> Value:
        """The real number that an element stands for."""
        return self.centred(name, at).to(self.kind) * self.scale(name, at)

    def broadcast(self, name: str, at: Point) -> Value:
        return self.read(name, self[name].broadcast(at))

    def unconverted(self, name: str, at: Point) -> Value:
        """In the tensor's own kind, unless it is quantized."""
        return self.read(name, at) if self.problem.is_quantized(name) else self[name][at]

    def exact(self, name: str, at: Point) -> Exact:
        """An element less its zero point, with all its digits. The tensor may broadcast."""
        at, quant = self[name].broadcast(at), self.problem.attrs.zero_point(name)
        value = _exact(self[name], at)
        return value.combine("sub", _exact(self[zero_points_argument(name)], _group_of(quant, at))) if quant else value

    def centred(self, name: str, at: Point, *, wraps: bool = False) -> Value:
        """An element less its zero point. With `wraps`, that of a narrow integer stays an integer."""
        value, quant = self[name][at], self.problem.attrs.zero_point(name)
        if not quant:
            return value
        zero_point = self[zero_points_argument(name)][_group_of(quant, at)]
        if self[name].dtype.bits > 8 and not zero_point.is_float:  # Both may be large, and their difference small.
            return self.exact(name, at).to(self.kind)
        kind = "s32" if wraps and not zero_point.is_float and self[name].dtype.bits <= 8 else self.kind
        return value.to(kind) - zero_point.to(kind)

    def scale(self, name: str, at: Point) -> Value:
        quant = self.problem.attrs.scale(name)
        return self[scales_argument(name)][_group_of(quant, at)].to(self.kind) if quant else constant(1, self.kind)

    def zero_point(self, name: str, at: Point) -> Value | float:
        quant = self.problem.attrs.zero_point(name)
        return self[zero_points_argument(name)][_group_of(quant, at)].to(self.kind) if quant else 0

    def move_bits(self, *sources: str) -> None:
        """If nothing would change their values, the sources and the result give and take their stored bits."""
        if not self.problem.attrs.changes_values and all(self[name].dtype == self.result.dtype for name in sources):
            self.tensors |= {name: replace(self[name], raw=True) for name in (*sources, self.problem.result_name)}

    # The result

    def map(self, read: Callable[[Point], Value | Exact], *, spreads: bool = False) -> None:
        """The whole result, from its value at any point. With `spreads`, long reductions may be cut up."""
        at = self.point()
        self.run(at, *self.finish(at, read(at)), spreads=spreads)

    def run(self, over: Point, *stores: Store, spreads: bool = True) -> None:
        if spreads:
            spread(self.script, Stage.of(over, stores))
        else:
            self.script.run(over, *stores)

    def finish(self, at: Point, value: Value | Exact) -> list[Store]:
        """Dropout, the post-ops, the scale and the zero point, then one rounding."""
        attrs, stores = self.problem.attrs, list[Store]()
        if isinstance(value, Exact) or self.has_exact_attributes:
            return self._finish_exactly(at, Exact.of(value))
        if not attrs.changes_values:
            return [self.result.store(at, self.bare(value))]
        value = value.to(self.kind)
        if attrs.dropout:
            kept, gain, stores = self._dropout(at)
            value = where(kept, value * gain, 0)
        for position, op in enumerate(attrs.post_ops):
            operands = [self.broadcast(name, at) for name in operands_of(op, position)]
            match op:
                case EltwiseOp():
                    value = value.function(op)
                case SumOp() if op.scale:
                    value += (self._old_result(op, at).to(self.kind) - op.zero_point) * op.scale
                case BinaryOp():
                    value = combine(op.algorithm, value, *operands)
                case SelectOp():
                    value = where(operands[1].differs(0), value, operands[0])
        if self._unscaled:
            return [self._unscaled.store(at, value), *stores]
        name = self.problem.result_name
        return [self._store(at, value / self.scale(name, at) + self.zero_point(name, at)), *stores]

    def _finish_exactly(self, at: Point, value: Exact) -> list[Store]:
        attrs, stores = self.problem.attrs, list[Store]()
        if attrs.dropout:
            kept, gain, stores = self._dropout(at)
            value = choose(kept, value.combine("mul", Exact.of(gain)), Exact.of(0))
        for position, op in enumerate(attrs.post_ops):
            operands = [self.exact(name, at) for name in operands_of(op, position)]
            match op:
                case EltwiseOp():
                    value = value.function(op)
                case SumOp() if op.scale:
                    old = Exact.of(self._old_result(op, at)).combine("sub", op.zero_point)
                    value = value.combine("add", old.combine("mul", op.scale))
                case BinaryOp():
                    value = value.combine(op.algorithm, *operands, of_integers=not op.operand.dtype.is_float)
                case SelectOp():
                    value = choose(operands[1].differs_from_zero().differs(0), value, operands[0])
        name = self.problem.result_name
        if quant := attrs.zero_point(name):
            value = value.combine("add", _exact(self[zero_points_argument(name)], _group_of(quant, at)))
        return [self.result.store(at, self.bare(value)), *stores]

    def bare(self, value: Value | Exact) -> Value:
        """What the result's store takes, once no attribute is left to change the value."""
        if isinstance(value, Exact):
            return value.differs_from_zero() if self.result.dtype == "boolean" else value.saturated()
        return wrap(value, self.result.dtype) if self.problem.attrs.wrap and not self.result.raw else value

    def _dropout(self, at: Point) -> tuple[Value, Value, list[Store]]:
        """Whether an element is kept, what it is then multiplied by, and the store of the mask if there is one."""
        probability = self[DROPOUT_PROBABILITY][[0]].at_least(0)
        kept = randomness.is_kept(self._random_word(at, DROPOUT_SEED, DROPOUT_OFFSET), probability)
        stores = [self[DROPOUT_MASK].store(at, kept.to("s32"))] if DROPOUT_MASK in self else []
        return kept, 1 / (1 - probability.to(self.kind)), stores

    def unwrapped(self, wrapped: Value, estimate: Value) -> Value | Exact:
        """An integer result that wrapped around is off by its whole range, which the same sum in floats shows."""
        if self.problem.attrs.wrap:
            return wrapped
        if self.has_exact_attributes:
            return Exact(wrapped, estimate)
        low, high = limits(DataType(wrapped.kind))
        overflowed = abs(estimate - wrapped.to(estimate.kind)) > high
        if self.result.dtype.is_float or self.problem.attrs.changes_values:
            return where(overflowed, estimate, wrapped.to(estimate.kind))
        return where(overflowed, where(estimate < 0, wrapped.like(low), high), wrapped)

    def close(self) -> None:
        """What follows once all of the result is known: dynamic scales, and zeros in the padding."""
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
        return randomness.philox(flat(at, self.result.dims), key, start)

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


def _exact(tensor: Tensor, at: Point) -> Exact:
    return Exact.of(tensor[at], None if tensor.dtype.is_float else tensor.dtype.bounds)


def _group_of(quant: Quant, at: Point) -> list[Int]:
    return [position // block if block else 0 for position, block in zip(at, quant.blocks(len(at)), strict=True)]
