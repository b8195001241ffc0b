"""The two operands (sides) of a matmul or convolution with their scales and zero points, and the bias."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from dnnl_runtime.compose.contraction import Contractor, Operand
from dnnl_runtime.compose.exact import Exact
from dnnl_runtime.compose.script import Reader
from dnnl_runtime.compose.task import Task
from dnnl_runtime.dispatch import require
from dnnl_runtime.formula import Int, Point, Tensor, Value, bounds, number_of, reduce, total, var, where
from dnnl_runtime.formula.conversions import limits
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import Problem, zero_points_argument

Contract: TypeAlias = Callable[[Contractor, Operand, Operand, Tensor | None], Reader | None]
_MARGIN = 1 - 2.0**-20  # This allows for the rounding error of a bound that is computed in f32.


class Sides:
    """Prepares the operands of a product. A scale that is constant along the summed axes is applied after the sum."""

    def __init__(self, task: Task[Problem], summed_axes: Mapping[str, Sequence[int]], terms: Int) -> None:
        self._task, self._names, self._terms, attrs = task, list(summed_axes), terms, task.problem.attrs
        self._scaled_late = [
            name
            for name, axes in summed_axes.items()
            if not (quant := attrs.scale(name)) or not any(quant.blocks(len(task[name].dims))[axis] for axis in axes)
        ]
        self.left, self.right = map(self._operand, summed_axes)
        is_integer = not any(side.read([0] * len(side.dims)).is_float for side in (self.left, self.right))
        kind = integer_kind(task, self._names, terms) if is_integer else task.kind
        # Only formulas are sure to wrap around on overflow, so the plugin's kernels are not used if that can happen.
        may_overflow = attrs.wrap and _largest_sum(task, self._names, terms) >= 2**31
        self.contractor = Contractor(task.script, kind, attrs.modes(), may_call=not may_overflow)

    @property
    def target(self) -> Tensor | None:
        """The result tensor, if the sums can go straight into it: its type suits, and no bias or attribute applies."""
        task, kind = self._task, self.contractor.kind
        suits = task.result.dtype == "s32" if kind == "s32" else task.result.dtype in ("f32", "f16", "bf16")
        return task.result if suits and "bias" not in task and not task.problem.attrs.changes_values else None

    def solve(self, contract: Contract, places: Callable[[Point], Mapping[str, Point]]) -> None:
        """Compute the sums with `contract`, apply the remaining scales, the bias and the attributes, and store.

        `places` maps a position in the result to the position of its bias, and to one in each operand for its scale.
        """
        task, at = self._task, self._task.point()
        if not (sums := contract(self.contractor, self.left, self.right, self.target)):
            return
        value, place = sums(at), places(at)
        zero_points = (quant for name, quant in task.problem.attrs.zero_points if name in self._names)
        may_overflow = not value.is_float and any(quant.dtype == "s32" for quant in zero_points)
        has_real_bias = "bias" in task and task["bias"].dtype.is_float
        if task.has_exact_attributes or (task.problem.keeps_integers and has_real_bias):
            exact = self._exact_sums(value, contract, at) if may_overflow else Exact.of(value)
            exact = exact.combine("add", task.exact("bias", place["bias"])) if "bias" in task else exact
            task.run(at, *task.finish(at, exact), spreads=False)
            return
        if may_overflow:
            overflows, sums_in = self._slow_sums(value.kind, contract, at)
            value = where(overflows, sums_in(task.kind), value.to(task.kind))
        for name in self._scaled_late:
            value = value.to(task.kind) * task.scale(name, place[name]) if task.problem.attrs.scale(name) else value
        task.run(at, *task.finish(at, self._biased(value, place) if "bias" in task else value), spreads=False)

    def _biased(self, value: Value, place: Mapping[str, Point]) -> Value | Exact:
        task = self._task
        bias = task["bias"][task["bias"].broadcast(place["bias"])]
        if value.is_float or bias.is_float:
            return value.to(task.kind) + bias.to(task.kind)
        kind, rough = max(value.kind, bias.kind, task.integer_kind), task.estimate_kind
        return task.unwrapped(value.to(kind) + bias.to(kind), value.to(rough) + bias.to(rough))

    def _operand(self, name: str) -> Operand:
        task = self._task
        if name not in self._scaled_late:
            return Operand(task[name].dims, functools.partial(task.read, name))
        if task.problem.attrs.zero_point(name):
            return Operand(task[name].dims, functools.partial(task.centred, name, wraps=True))
        return Operand.of(task[name])

    def _exact_sums(self, value: Value, contract: Contract, at: Point) -> Exact:
        """Return the exact sums, even if s32 zero points have made `value` overflow."""
        task, attrs = self._task, self._task.problem.attrs
        overflows, sums_in = self._slow_sums(value.kind, contract, at)
        is_final = not ("bias" in task or attrs.post_ops or attrs.dropout or attrs.zero_point("dst"))
        kinds = "s64", "f32" if is_final else "f64"
        nearest, real = (where(overflows, sums_in(kind), value.to(kind)) for kind in kinds)
        largest = _largest_sum(task, self._names, self._terms, trusts_s32=False)
        return Exact(nearest, real, (-largest, largest))

    def _slow_sums(self, kind: str, contract: Contract, at: Point) -> tuple[Value, Callable[[str], Value]]:
        """Return whether s32 zero points can overflow sums of `kind`, and a function that redoes them in another kind.

        The recomputation is inside a loop that runs once if an overflow is possible. Otherwise it costs nothing.
        """
        task, sizes = self._task, [self._largest(name) for name in self._names]
        largest_sum = sizes[0] * sizes[1] * number_of(self._terms)
        is_too_large = (largest_sum >= limits(DataType(kind))[1] * _MARGIN) | (sizes[0].at_least(sizes[1]) >= 2**30)
        overflows = task.script.keep(is_too_large.to("s32"), ())
        turn = var("overflow", overflows.as_index(1))

        def sums_in(kind: str) -> Value:
            def centred(name: str, point: Point) -> Value:
                if not task.problem.keeps_integers:
                    return task.centred(name, point).to(kind)
                exact = task.exact(name, point)
                return exact.nearest.to(kind) if kind == "s64" else exact.to(kind)

            left, right = (Operand(task[name].dims, functools.partial(centred, name)) for name in self._names)
            inside = Operand(left.dims, lambda point: left.read(point) + number_of(turn, kind))
            sums = contract(self.contractor._replace(kind=kind, may_call=False), inside, right, None)
            assert sums
            return total([turn], sums(at))

        return overflows.differs(0), sums_in

    def _largest(self, name: str) -> Value:
        """Return the largest possible distance between an element of the operand and its zero point."""
        task, (low, high) = self._task, limits(self._task[name].dtype)
        if not task.problem.attrs.zero_point(name):
            return number_of(int(max(high, -low)))
        at = task.point(zero_points_argument(name), stem=name)
        zero_point = task[zero_points_argument(name)][at].to("f32")
        return reduce("max", at, (zero_point - low).at_least(high - zero_point))


def integer_kind(task: Task[Problem], names: Sequence[str], terms: Int) -> str:
    """Return s32 if a sum of `terms` products cannot overflow it, and otherwise s64.

    s32 zero points are assumed to lie in the range of their data. With `wrap`, the sums may overflow.
    """
    largest = _largest_sum(task, names, terms)
    if task.problem.attrs.wrap and largest >= 2**31:
        return task.integer_kind
    require(largest < 2**63, "its integer sums could overflow 64 bits")
    return "s32" if largest < 2**31 else "s64"


def _largest_sum(task: Task[Problem], names: Sequence[str], terms: Int, *, trusts_s32: bool = True) -> float:
    """Bound the magnitude of the sums. With `trusts_s32`, assume that s32 zero points lie in their data's range."""
    largest = min(bounds(terms)[1], 2**31)
    for name in names:
        (low, high), quant = limits(task[name].dtype), task.problem.attrs.zero_point(name)
        least, most = limits(quant.dtype) if quant and quant.dtype else (0, 0)
        if trusts_s32 and quant and quant.dtype == "s32":
            least, most = low, high
        largest *= max(high - least, most - low)
    return largest
