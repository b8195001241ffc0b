"""Reductions."""

from __future__ import annotations

import math
from dataclasses import dataclass

from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import check_has_layout

_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
REDUCTION_ALGORITHMS = ("max", "min", "sum", "mul", "mean", *_NORMS)


@dataclass(frozen=True, kw_only=True)
class Reduction(Problem):
    """Over the axes on which dst has 1 and src has not. Integers are exact, and saturate once at the end."""

    kind = "reduction"

    src: MemoryDesc
    dst: MemoryDesc
    algorithm: str
    p: float
    epsilon: float

    def validate(self) -> None:
        src, dst = self.src.dims, self.dst.dims
        check_has_layout("src", self.src)
        fits = len(src) == len(dst) and all(d in (1, s) for s, d in zip(src, dst, strict=True))
        check(fits, f"dst has dims {dst}; each must be 1 or that of src, {src}, at equal rank")
        check(self.axes, f"src and dst both have dims {src}, which leaves nothing to reduce")
        if self.algorithm in _NORMS:
            check(1 <= self.p < math.inf, f"p is {self.p}, expected a finite number from 1 up")
            check(self.src.dtype.is_float, f"src is {self.src.dtype}, and {self.algorithm} needs floats")

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, extent in enumerate(self.src.dims) if extent != self.dst.dims[axis])

    @property
    def terms(self) -> int:
        return math.prod(self.src.dims[axis] for axis in self.axes)

    @property
    def flops(self) -> int:
        return self.src.size
