"""Resampling to another spatial size."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.base import Backward, Problem
from dnnl_runtime.problems.shapes import check_has_layout

RESAMPLING_ALGORITHMS = ("nearest", "linear")


@dataclass(frozen=True, kw_only=True)
class ResamplingPass(Problem):
    """Output o lies at x = (o + 1/2) * inputs / outputs - 1/2, worked out exactly.

    "nearest" rounds x with halves up; "linear" blends its two neighbours, clamped to the edges.
    """

    roles: ClassVar[tuple[str, str]] = ("src", "dst")

    algorithm: str

    def validate(self) -> None:
        src, dst = (self.tensors[role].dims for role in self.roles)
        both = f"{self.roles[0]} has dims {src} and {self.roles[1]} {dst}"
        check(3 <= len(src) == len(dst) <= 5, f"{both}; each needs batch, channels and the same 1 to 3 spatial axes")
        check(src[:2] == dst[:2], f"{both}; batch and channels must agree")
        check(0 not in src[2:] or 0 in dst, f"{both}; there is nothing to sample")

    @property
    def keywords(self) -> dict[str, Any]:
        return {"algorithm": self.algorithm}


@dataclass(frozen=True, kw_only=True)
class Resampling(ResamplingPass):
    kind = "resampling"

    src: MemoryDesc
    dst: MemoryDesc
    prop_kind: str

    def validate(self) -> None:
        check_has_layout("src", self.src)
        super().validate()


@dataclass(frozen=True, kw_only=True)
class ResamplingBackward(ResamplingPass, Backward):
    kind = "resampling_backward"
    roles = ("diff_src", "diff_dst")

    diff_dst: MemoryDesc
    diff_src: MemoryDesc
