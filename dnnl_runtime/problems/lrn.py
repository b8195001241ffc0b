"""Local response normalization."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.base import Backward, Problem
from dnnl_runtime.problems.shapes import check_dims, check_has_layout
from dnnl_runtime.problems.window import MAX_EXTENT

LRN_ALGORITHMS = ("across_channels", "within_channel")


@dataclass(frozen=True, kw_only=True)
class LrnPass(Problem):
    """dst = src * (k + alpha / summands * the sum of the squares in a window) ** -beta."""

    src: MemoryDesc
    algorithm: str
    local_size: int
    alpha: float
    beta: float
    k: float

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check(2 <= self.src.ndims <= 5, f"src has dims {self.src.dims}, expected batch, channels and up to 3 more axes")
        check(1 <= self.local_size <= MAX_EXTENT, f"local_size is {self.local_size}, expected 1 to {MAX_EXTENT}")
        for name, desc in self.tensors.items():
            check_dims(name, desc, self.src.dims)

    @property
    def window_axes(self) -> tuple[int, ...]:
        return (1,) if self.algorithm == "across_channels" else tuple(range(2, self.src.ndims))

    @property
    def radius(self) -> int:
        """How far the window reaches to each side. With an even `local_size`, it covers one element fewer than that."""
        return (self.local_size - 1) // 2

    @property
    def summands(self) -> int:
        """The divisor of alpha: the nominal volume of the window, even where a border truncates it."""
        return int(self.local_size ** len(self.window_axes))

    @property
    def flops(self) -> int:
        return 2 * self.summands * self.src.size

    @property
    def keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("algorithm", "local_size", "alpha", "beta", "k")}


@dataclass(frozen=True, kw_only=True)
class Lrn(LrnPass):
    kind = "lrn"
    allows_runtime_dims = True
    has_runtime_dims_since = 3

    dst: MemoryDesc
    prop_kind: str


@dataclass(frozen=True, kw_only=True)
class LrnBackward(LrnPass, Backward):
    kind = "lrn_backward"

    diff_dst: MemoryDesc
    diff_src: MemoryDesc
