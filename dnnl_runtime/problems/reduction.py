"""Reductions."""

from __future__ import annotations

import math
from dataclasses import dataclass

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import agree, check_has_layout

_NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
REDUCTION_ALGORITHMS = ("max", "min", "sum", "mul", "mean", *_NORMS)


@dataclass(frozen=True, kw_only=True)
class Reduction(Problem):
    """A reduction over the axes on which dst has size 1 and src does not.

    Integers are reduced exactly, and saturate or wrap only at the end.
    """

    kind = "reduction"
    allows_runtime_dims = True
    takes_wrap = True

    src: MemoryDesc
    dst: MemoryDesc
    axes: tuple[int, ...]
    """The reduced axes. They are fixed at creation, so a runtime dim that turns out to be 1 changes nothing."""
    algorithm: str
    p: float
    epsilon: float

    def validate(self) -> None:
        src, dst = self.src.dims, self.dst.dims
        check_has_layout("src", self.src)
        fits = len(src) == len(dst) and all(
            agree(extent, 1 if axis in self.axes else src[axis]) for axis, extent in enumerate(dst)
        )
        rule = f"each must be 1 or that of src, {src}, at equal rank"
        check(fits, f"dst has dims {dst}; {rule}, and the reduced axes are {self.axes}")
        check(self.axes, f"src and dst both have dims {src}, which leaves nothing to reduce")
        if self.algorithm in _NORMS:
            check(1 <= self.p < math.inf, f"p is {self.p}, expected a finite number from 1 up")
            check(self.src.dtype.is_float, f"src is {self.src.dtype}, and {self.algorithm} needs floats")

    def validate_wrap(self) -> None:
        super().validate_wrap()
        self._check_wraps_integers()
        check(self.algorithm in ("sum", "mul"), f"{self.algorithm} cannot wrap; only sum and mul can")

    @staticmethod
    def axes_between(src: MemoryDesc, dst: MemoryDesc) -> tuple[int, ...]:
        return tuple(axis for axis, (s, d) in enumerate(zip(src.dims, dst.dims, strict=False)) if d == 1 != s)

    @property
    def terms(self) -> int:
        extents = [self.src.dims[axis] for axis in self.axes]
        return RUNTIME_DIM if RUNTIME_DIM in extents else math.prod(extents)

    @property
    def flops(self) -> int:
        return self.src.size
