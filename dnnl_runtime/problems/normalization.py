"""Forward batch normalization."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import check_dims, check_has_layout


@dataclass(frozen=True, kw_only=True)
class BatchNormalization(Problem):
    """dst = scale * (src - mean) / sqrt(variance + epsilon) + shift, per channel; the variance is biased.

    `addend` is added, then `fuse_relu` applied, then the post-ops. The statistics are inputs with
    `use_global_stats`, else outputs in training, else absent. Per-channel tensors are dense f32.
    """

    kind = "batch_normalization"
    in_place = ("src",)

    src: MemoryDesc
    mean: MemoryDesc | None
    variance: MemoryDesc | None
    scale: MemoryDesc | None
    shift: MemoryDesc | None
    addend: MemoryDesc | None
    epsilon: float
    use_global_stats: bool
    fuse_relu: bool
    prop_kind: str

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check(self.epsilon >= 0, f"epsilon is {self.epsilon}, expected 0 or more")
        check_dims("dst", self.dst, self.src.dims)
        if self.addend is not None:
            check_dims("addend", self.addend, self.src.dims)
        if self.fuse_relu and self.prop_kind == "forward_training":
            raise Unimplemented("a fused ReLU has no workspace for prop_kind 'forward_training'; use a post-op")

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("dst",) if self.use_global_stats or self.mean is None else ("dst", "mean", "variance")

    @property
    def channels(self) -> int:
        return self.src.dims[1]

    @property
    def flops(self) -> int:
        return (3 if self.use_global_stats else 7) * self.dst.size
