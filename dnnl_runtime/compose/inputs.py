"""Reading a problem's tensors as formula values, with their scales and zero points applied."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Generic, TypeVar

from dnnl_runtime.compose.exact import Exact
from dnnl_runtime.compose.unsigned import has_u64, require_exact_in_u64
from dnnl_runtime.formula import Int, Point, Tensor, Value, constant, variables, where
from dnnl_runtime.formula.conversions import limits, wrap
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import Problem, Quant, scales_argument, zero_points_argument

P = TypeVar("P", bound=Problem, covariant=True)


class TaskInputs(Generic[P]):
    """The part of a `Task` that only builds formulas, and adds no stages to a script."""

    def __init__(self, problem: P, tensors: Mapping[str, Tensor] | None = None) -> None:
        self.problem = problem
        self.tensors = dict(tensors or {name: Tensor(name, desc) for name, desc in problem.arguments.items()})
        self.kind: str = problem.real_type.value
        self.has_exact_attributes = problem.keeps_integers and problem.attrs.changes_values
        is_bare = problem.keeps_integers and not problem.attrs.changes_values
        self.estimate_kind = "f32" if is_bare else self.kind
        """The float kind of the estimate for `unwrapped`. f32 is enough to detect an overflow, and needs no f64."""
        is_wide = self.has_exact_attributes or any(desc.dtype in ("s64", "u32") for desc in problem.tensors.values())
        self.integer_kind = "s64" if is_wide else "s32"
        if has_u64(problem):
            require_exact_in_u64(problem)
            self.integer_kind = "u64"

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    @property
    def result(self) -> Tensor:
        return self.tensors[self.problem.result_name]

    def point(self, name: str | None = None, stem: str = "i") -> list[Int]:
        """Return a loop variable for each axis of the named tensor, or of the result by default."""
        return variables(stem, (self[name] if name else self.result).dims)

    def read(self, name: str, at: Point) -> Value:
        """Return the dequantized element, (x - zero point) * scale, in the problem's float kind."""
        return self.centred(name, at).to(self.kind) * self.scale(name, at)

    def broadcast(self, name: str, at: Point) -> Value:
        return self.read(name, self[name].broadcast(at))

    def unconverted(self, name: str, at: Point) -> Value:
        """Return the element in its tensor's own kind, or dequantized if the tensor is quantized."""
        return self.read(name, at) if self.problem.is_quantized(name) else self[name][at]

    def exact(self, name: str, at: Point) -> Exact:
        """Return the element minus its zero point, without rounding. The tensor may be broadcast."""
        at = self[name].broadcast(at)
        value, zero_point = Exact.of_type(self[name][at], self[name].dtype), self.exact_zero_point(name, at)
        return value.combine("sub", zero_point) if zero_point else value

    def exact_zero_point(self, name: str, at: Point) -> Exact | None:
        if not (quant := self.problem.attrs.zero_point(name)):
            return None
        zero_points = self[zero_points_argument(name)]
        return Exact.of_type(zero_points[_group_of(quant, at)], zero_points.dtype)

    def centred(self, name: str, at: Point, *, wraps: bool = False) -> Value:
        """Return the element minus its zero point. With `wraps`, integers of up to 8 bits are subtracted in s32."""
        value, quant = self[name][at], self.problem.attrs.zero_point(name)
        if not quant:
            return value
        zero_point = self[zero_points_argument(name)][_group_of(quant, at)]
        if self[name].dtype.bits > 8 and not zero_point.is_float:
            # Subtract exactly, since both may be large and their difference small.
            return self.exact(name, at).to(self.kind)
        kind = "s32" if wraps and not zero_point.is_float and self[name].dtype.bits <= 8 else self.kind
        return value.to(kind) - zero_point.to(kind)

    def scale(self, name: str, at: Point) -> Value:
        quant = self.problem.attrs.scale(name)
        return self[scales_argument(name)][_group_of(quant, at)].to(self.kind) if quant else constant(1, self.kind)

    def zero_point(self, name: str, at: Point) -> Value | float:
        quant = self.problem.attrs.zero_point(name)
        return self[zero_points_argument(name)][_group_of(quant, at)].to(self.kind) if quant else 0

    def bare(self, value: Value | Exact) -> Value:
        """Return the value to store in the result, saturated or wrapped. All other attributes are already applied."""
        if isinstance(value, Exact):
            return value.differs_from_zero() if self.result.dtype == "boolean" else value.saturated()
        return wrap(value, self.result.dtype) if self.problem.attrs.wrap and not self.result.raw else value

    def unwrapped(self, wrapped: Value, estimate: Value) -> Value | Exact:
        """Correct an integer result that may have wrapped around, unless the `wrap` attribute asks for that.

        `estimate` is the same result computed in floats. After an overflow, the two differ by a whole range of the
        integer kind.
        """
        if self.problem.attrs.wrap:
            return wrapped
        if self.has_exact_attributes:
            return Exact(wrapped, estimate)
        low, high = limits(DataType(wrapped.kind))
        error = estimate - wrapped.to(estimate.kind)
        overflowed = abs(error) > (high - low) // 2
        if self.result.dtype.is_float or self.problem.attrs.changes_values:
            return where(overflowed, estimate, wrapped.to(estimate.kind))
        return where(overflowed, where(error < 0, wrapped.like(low), high), wrapped)


def _group_of(quant: Quant, at: Point) -> list[Int]:
    return [position // block if block else 0 for position, block in zip(at, quant.blocks(len(at)), strict=True)]
