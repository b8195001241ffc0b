"""Batch, layer, RMS and group normalization.

dst = scale * (src - mean) / sqrt(variance + epsilon) + shift, where the variance is biased. The families differ only
in which elements share their statistics.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems.base import Backward, Problem
from dnnl_runtime.problems.shapes import Dims, check_dims, check_has_layout

_PER_CHANNEL = ("scale", "shift", "diff_scale", "diff_shift")


@dataclass(frozen=True, kw_only=True)
class NormalizationPass(Problem):
    over: ClassVar[str]
    """Which elements share a mean: one channel of the "batch", the last axis ("layer"), or a "group" of one image."""
    allows_runtime_dims = True

    src: MemoryDesc
    mean: MemoryDesc | None
    variance: MemoryDesc | None
    scale: MemoryDesc | None
    workspace: MemoryDesc | None = None
    """The u8 mask of a fused ReLU in training, which is 1 where dst is positive."""
    epsilon: float
    use_global_stats: bool
    groups: int = 1
    is_rms: bool = False
    """Whether the mean is taken to be 0. There is then no `mean` argument."""
    fuse_relu: bool = False

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check(self.epsilon >= 0, f"epsilon is {self.epsilon}, expected 0 or more")
        divides = self.groups > 0 and (self.channels == RUNTIME_DIM or not self.channels % self.groups)
        check(divides, f"groups is {self.groups}, which does not divide the {self.channels} channels of src")
        statistics = self.statistics_dims(self.src, self.groups)
        for name, desc in self.tensors.items():
            is_statistic = name in ("mean", "variance")
            dims = statistics if is_statistic else (self.channels,) if name in _PER_CHANNEL else self.src.dims
            check_dims(name, desc, dims)

    @classmethod
    def statistics_dims(cls, src: MemoryDesc, groups: int) -> Dims:
        return {"batch": src.dims[1:2], "layer": src.dims[:-1], "group": (src.dims[0], groups)}[cls.over]

    @classmethod
    def channel_axis(cls, src: MemoryDesc) -> int:
        """The axis along which scale and shift run."""
        return src.ndims - 1 if cls.over == "layer" else 1

    @property
    def channels(self) -> int:
        return self.src.dims[self.channel_axis(self.src)]

    @property
    def flops(self) -> int:
        return (3 if self.use_global_stats else 7) * self.src.size

    @property
    def keywords(self) -> dict[str, Any]:
        adds = bool(self.tensors.keys() & {"addend", "diff_addend"})
        own: dict[str, dict[str, Any]] = {
            "batch": {"fuse_norm_relu": self.fuse_relu and not adds, "fuse_norm_add_relu": adds},
            "layer": {"rms_norm": self.is_rms},
            "group": {"groups": self.groups},
        }
        shared = {"epsilon": self.epsilon, "use_global_stats": self.use_global_stats, "use_scale": bool(self.scale)}
        return shared | own[self.over]


@dataclass(frozen=True, kw_only=True)
class Normalization(NormalizationPass):
    """A forward normalization. After it come `addend`, the fused ReLU, the scale of src and the post-ops, in order.

    The statistics are inputs with `use_global_stats`. Otherwise they are outputs in training, and absent in inference.
    """

    in_place = ("src",)
    takes_scales = ("src", "dst")

    shift: MemoryDesc | None
    addend: MemoryDesc | None = None
    dst: MemoryDesc
    prop_kind: str

    @property
    def output_fields(self) -> tuple[str, ...]:
        return ("dst", "workspace") if self.use_global_stats else ("dst", "mean", "variance", "workspace")

    @property
    def keywords(self) -> dict[str, Any]:
        per_channel = self.scale or self.shift
        dtype = per_channel.dtype if per_channel else "f32"
        statistics: dict[str, Any] = {"statistics_dtype": self.variance.dtype} if self.variance else {}
        if self.variance and self.over == "layer" and self.variance.ndims > 1:
            statistics["statistics_tag"] = self.variance.tag
        return super().keywords | {"use_shift": bool(self.shift), "scale_shift_dtype": dtype} | statistics


@dataclass(frozen=True, kw_only=True)
class NormalizationBackward(NormalizationPass, Backward):
    """With `use_global_stats`, the statistics count as constants. `diff_addend` is diff_dst after the ReLU's mask."""

    outputs = ("diff_src", "diff_scale", "diff_shift", "diff_addend")
    in_place = ("diff_dst",)
    unused = ("shift",)

    diff_dst: MemoryDesc
    diff_src: MemoryDesc
    diff_scale: MemoryDesc | None
    diff_shift: MemoryDesc | None
    diff_addend: MemoryDesc | None = None


class BatchNormalization(Normalization):
    kind, over = "batch_normalization", "batch"


class LayerNormalization(Normalization):
    kind, over = "layer_normalization", "layer"


class GroupNormalization(Normalization):
    kind, over = "group_normalization", "group"


class BatchNormalizationBackward(NormalizationBackward):
    kind, over = "batch_normalization_backward", "batch"


class LayerNormalizationBackward(NormalizationBackward):
    kind, over = "layer_normalization_backward", "layer"


class GroupNormalizationBackward(NormalizationBackward):
    kind, over = "group_normalization_backward", "group"
