"""Softmax and log-softmax."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.base import Backward, Problem
from dnnl_runtime.problems.shapes import check_axis, check_dims, check_has_layout

SOFTMAX_ALGORITHMS = ("accurate", "log")


@dataclass(frozen=True, kw_only=True)
class SoftmaxPass(Problem):
    allows_runtime_dims = True

    axis: int
    algorithm: str

    def validate(self) -> None:
        first, dims = next((name, desc.dims) for name, desc in self.tensors.items())
        check_axis(self.axis, first, dims)
        for name, desc in self.tensors.items():
            check_dims(name, desc, dims)

    @property
    def flops(self) -> int:
        return 4 * self.result.size

    @property
    def keywords(self) -> dict[str, Any]:
        return {"axis": self.axis, "algorithm": self.algorithm}


@dataclass(frozen=True, kw_only=True)
class Softmax(SoftmaxPass):
    """A forward softmax. The scale of src multiplies the result, not the input."""

    kind = "softmax"
    in_place = ("src",)
    takes_scales = ("src", "dst")

    src: MemoryDesc
    dst: MemoryDesc
    inf_as_zero: bool
    """Whether a row that is all -inf gives zeros instead of NaN."""
    prop_kind: str

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check(not self.inf_as_zero or self.algorithm == "accurate", "inf_as_zero does not apply to log-softmax")
        super().validate()


@dataclass(frozen=True, kw_only=True)
class SoftmaxBackward(SoftmaxPass, Backward):
    kind = "softmax_backward"
    in_place = ("diff_dst",)

    dst: MemoryDesc
    diff_dst: MemoryDesc
    diff_src: MemoryDesc
