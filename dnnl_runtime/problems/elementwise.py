"""Primitives in which each output element depends on one element of each input."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.attributes import EltwiseOp
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import broadcast, check_dims, check_has_layout


@dataclass(frozen=True, kw_only=True)
class Eltwise(Problem):
    kind = "eltwise"
    in_place = ("src",)
    allows_runtime_dims = True

    src: MemoryDesc
    function: EltwiseOp
    prop_kind: str

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check_dims("dst", self.dst, self.src.dims)
        algorithm = self.function.algorithm
        check(
            self.src.dtype.is_float or algorithm in ("relu", "linear", "clip"),
            f"src is {self.src.dtype}, and integers allow only relu, linear and clip, not {algorithm}",
        )


@dataclass(frozen=True, kw_only=True)
class Binary(Problem):
    """Either source may broadcast. Comparisons give 1 or 0; min and max pass NaN on."""

    kind = "binary"
    in_place = ("src0", "src1")
    allows_runtime_dims = True

    src0: MemoryDesc
    src1: MemoryDesc
    algorithm: str

    def validate(self) -> None:
        check_has_layout("src0", self.src0)
        check_dims("dst", self.dst, broadcast("src0 and src1,", self.src0.dims, self.src1.dims))

    def resolved(self) -> Binary:
        """Each `any` follows the first source that has dst's dims."""
        broadcasts = self.src0.dims != self.dst.dims and self.src1.dims == self.dst.dims and not self.src1.is_any
        lead = self.src1 if broadcasts else self.src0
        return self.resolve(dst=lead, src1=lead if self.src1.dims == lead.dims else "abx")


@dataclass(frozen=True, kw_only=True)
class Reorder(Problem):
    """A copy into another layout or type. Floats round to nearest even; integers saturate."""

    kind = "reorder"
    in_place = ("src",)
    allows_runtime_dims = True

    src: MemoryDesc

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check_has_layout("dst", self.dst)
        check_dims("dst", self.dst, self.src.dims)
