"""Resampling to another spatial size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.layout.strides import cut_extent
from dnnl_runtime.problems.algorithms import as_f32
from dnnl_runtime.problems.base import Backward, Problem
from dnnl_runtime.problems.shapes import Dims, agree, check_dims, check_has_layout

RESAMPLING_ALGORITHMS = ("nearest", "linear")


@dataclass(frozen=True, kw_only=True)
class ResamplingPass(Problem):
    """Output o samples the input at x = (o + 1/2) * inputs / outputs - 1/2, computed exactly.

    "nearest" rounds x, with halves going up. "linear" interpolates between its two neighbours, clamped to the edges.
    """

    roles: ClassVar[tuple[str, str]] = ("src", "dst")

    algorithm: str

    def validate(self) -> None:
        src, dst = (self.tensors[role].dims for role in self.roles)
        both = f"{self.roles[0]} has dims {src} and {self.roles[1]} {dst}"
        check(3 <= len(src) == len(dst) <= 5, f"{both}; each needs batch, channels and the same 1 to 3 spatial axes")
        check(all(map(agree, src[:2], dst[:2])), f"{both}; batch and channels must agree")
        check(0 not in src[2:] or 0 in dst or RUNTIME_DIM in dst, f"{both}; there is nothing to sample")

    @property
    def keywords(self) -> dict[str, Any]:
        return {"algorithm": self.algorithm}


@dataclass(frozen=True, kw_only=True)
class Resampling(ResamplingPass):
    kind = "resampling"
    allows_runtime_dims = True
    has_runtime_dims_since = 3

    src: MemoryDesc
    dst: MemoryDesc
    prop_kind: str
    # This field is not in the repr, which is the key in tuning registries.
    factors: tuple[float, ...] | None = field(default=None, repr=False)
    """The stated ratios of dst's spatial sizes to src's. They are kept only if those sizes are runtime dims."""

    def validate(self) -> None:
        check_has_layout("src", self.src)
        super().validate()
        if self.factors:
            check_dims("dst", self.dst, self.dst_dims(self.src, self.factors))

    @staticmethod
    def dst_dims(src: MemoryDesc, factors: Sequence[float]) -> Dims:
        pairs = zip(src.dims[2:], factors, strict=True)
        return (*src.dims[:2], *(n if n == RUNTIME_DIM else cut_extent(as_f32("an extent", n * f)) for n, f in pairs))


@dataclass(frozen=True, kw_only=True)
class ResamplingBackward(ResamplingPass, Backward):
    kind = "resampling_backward"
    roles = ("diff_src", "diff_dst")

    diff_dst: MemoryDesc
    diff_src: MemoryDesc
