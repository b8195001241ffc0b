"""Forward softmax and log-softmax."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import check_dims, check_has_layout

SOFTMAX_ALGORITHMS = ("accurate", "log")


@dataclass(frozen=True, kw_only=True)
class Softmax(Problem):
    kind = "softmax"
    in_place = ("src",)
    allows_runtime_dims = True

    src: MemoryDesc
    axis: int
    algorithm: str
    inf_as_zero: bool
    """A row of nothing but -inf gives zeros, not NaN."""
    prop_kind: str

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check(0 <= self.axis < self.src.ndims, f"axis is {self.axis}, but src has {self.src.ndims} axes")
        check(not self.inf_as_zero or self.algorithm == "accurate", "inf_as_zero does not apply to log-softmax")
        check_dims("dst", self.dst, self.src.dims)

    @property
    def flops(self) -> int:
        return 4 * self.dst.size
