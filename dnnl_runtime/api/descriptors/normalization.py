"""Batch, layer, RMS and group normalization.

The flags add arguments to the execution. `scale` and `shift` have one value per channel, of `scale_shift_dtype`. The
statistics, `mean` and `variance`, are of `statistics_dtype`. They are inputs with `use_global_stats` and in a backward
pass. Otherwise they are outputs in training, and absent in inference. A backward pass also writes `diff_scale` and
`diff_shift`, unless its `prop_kind` is "backward_data".
"""

from __future__ import annotations

from typing import Any, NamedTuple, Unpack

from dnnl_runtime.api.descriptors.common import (
    backward_of,
    describe,
    descriptor,
    forward,
    inferred,
)
from dnnl_runtime.api.descriptors.options import Options
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.errors import check, choose
from dnnl_runtime.layout import DataType, DataTypeLike, MemoryDesc, integer
from dnnl_runtime.problems import (
    BatchNormalization,
    BatchNormalizationBackward,
    GroupNormalization,
    GroupNormalizationBackward,
    LayerNormalization,
    LayerNormalizationBackward,
    Normalization,
    NormalizationBackward,
    NormalizationPass,
)
from dnnl_runtime.problems.algorithms import as_f64

_BACKWARD_PROP_KINDS = ("backward", "backward_data")


class _Flags(NamedTuple):
    epsilon: float
    use_global_stats: bool
    use_scale: bool
    use_shift: bool
    prop_kind: str
    scale_shift_dtype: DataTypeLike
    statistics_dtype: DataTypeLike
    groups: int = 1
    rms: bool = False
    relu: bool = False
    add: bool = False
    statistics_tag: str | None = None


@descriptor
def batch_normalization_forward(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    epsilon: float = 1e-5,
    use_global_stats: bool = False,
    use_scale: bool = False,
    use_shift: bool = False,
    fuse_norm_relu: bool = False,
    fuse_norm_add_relu: bool = False,
    scale_shift_dtype: DataTypeLike = "f32",
    statistics_dtype: DataTypeLike = "f32",
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a batch normalization. The arguments `mean`, `variance`, `scale` and `shift` are [channels].

    `mean` and `variance` are inputs with `use_global_stats`, and otherwise outputs in training. `fuse_norm_add_relu`
    adds the input `addend`. In training, a fused ReLU adds the output `workspace`.
    """
    types = scale_shift_dtype, statistics_dtype
    flags = _Flags(
        epsilon, use_global_stats, use_scale, use_shift, prop_kind, *types, relu=fuse_norm_relu, add=fuse_norm_add_relu
    )
    return describe(_forward(BatchNormalization, src, dst, flags), engine, options)


@backward_of(BatchNormalization)
def batch_normalization_backward(
    engine: EngineLike,
    diff_src: MemoryDesc,
    diff_dst: MemoryDesc,
    src: MemoryDesc,
    *,
    epsilon: float = 1e-5,
    use_global_stats: bool = False,
    use_scale: bool = False,
    use_shift: bool = False,
    fuse_norm_relu: bool = False,
    fuse_norm_add_relu: bool = False,
    scale_shift_dtype: DataTypeLike = "f32",
    statistics_dtype: DataTypeLike = "f32",
    prop_kind: str = "backward",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradients of a batch normalization. `fuse_norm_add_relu` adds the output `diff_addend`."""
    types = scale_shift_dtype, statistics_dtype
    flags = _Flags(
        epsilon, use_global_stats, use_scale, use_shift, prop_kind, *types, relu=fuse_norm_relu, add=fuse_norm_add_relu
    )
    return describe(_backward(BatchNormalizationBackward, src, diff_dst, diff_src, flags), engine, options)


@descriptor
def layer_normalization_forward(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    epsilon: float = 1e-5,
    use_global_stats: bool = False,
    use_scale: bool = False,
    use_shift: bool = False,
    rms_norm: bool = False,
    scale_shift_dtype: DataTypeLike = "f32",
    statistics_dtype: DataTypeLike = "f32",
    statistics_tag: str | None = None,
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a layer normalization over the last axis. With `rms_norm`, the mean is not subtracted.

    The statistics have the other axes of src. They are row-major, unless `statistics_tag` gives another layout.
    """
    types = scale_shift_dtype, statistics_dtype
    flags = _Flags(
        epsilon, use_global_stats, use_scale, use_shift, prop_kind, *types, rms=rms_norm, statistics_tag=statistics_tag
    )
    return describe(_forward(LayerNormalization, src, dst, flags), engine, options)


@backward_of(LayerNormalization)
def layer_normalization_backward(
    engine: EngineLike,
    diff_src: MemoryDesc,
    diff_dst: MemoryDesc,
    src: MemoryDesc,
    *,
    epsilon: float = 1e-5,
    use_global_stats: bool = False,
    use_scale: bool = False,
    use_shift: bool = False,
    rms_norm: bool = False,
    scale_shift_dtype: DataTypeLike = "f32",
    statistics_dtype: DataTypeLike = "f32",
    statistics_tag: str | None = None,
    prop_kind: str = "backward",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradients for src, scale and shift. `hint`, the forward descriptor, supplies what is omitted."""
    types = scale_shift_dtype, statistics_dtype
    flags = _Flags(
        epsilon, use_global_stats, use_scale, use_shift, prop_kind, *types, rms=rms_norm, statistics_tag=statistics_tag
    )
    return describe(_backward(LayerNormalizationBackward, src, diff_dst, diff_src, flags), engine, options)


@descriptor
def group_normalization_forward(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    use_global_stats: bool = False,
    use_scale: bool = False,
    use_shift: bool = False,
    scale_shift_dtype: DataTypeLike = "f32",
    statistics_dtype: DataTypeLike = "f32",
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a group normalization. `mean` and `variance` are [batch, groups]."""
    types = scale_shift_dtype, statistics_dtype
    flags = _Flags(epsilon, use_global_stats, use_scale, use_shift, prop_kind, *types, groups=integer("groups", groups))
    return describe(_forward(GroupNormalization, src, dst, flags), engine, options)


@backward_of(GroupNormalization)
def group_normalization_backward(
    engine: EngineLike,
    diff_src: MemoryDesc,
    diff_dst: MemoryDesc,
    src: MemoryDesc,
    *,
    groups: int,
    epsilon: float = 1e-5,
    use_global_stats: bool = False,
    use_scale: bool = False,
    use_shift: bool = False,
    scale_shift_dtype: DataTypeLike = "f32",
    statistics_dtype: DataTypeLike = "f32",
    prop_kind: str = "backward",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradients for src, scale and shift. `hint`, the forward descriptor, supplies what is omitted."""
    types = scale_shift_dtype, statistics_dtype
    flags = _Flags(epsilon, use_global_stats, use_scale, use_shift, prop_kind, *types, groups=integer("groups", groups))
    return describe(_backward(GroupNormalizationBackward, src, diff_dst, diff_src, flags), engine, options)


def _forward(family: type[Normalization], src: MemoryDesc, dst: MemoryDesc | None, flags: _Flags) -> Normalization:
    prop_kind = forward(flags.prop_kind)
    fields, per_channel = _shared_fields(family, src, flags, keeps_state=prop_kind == "forward_training")
    return family(
        shift=per_channel if flags.use_shift else None,
        addend=src.at_offset(0) if flags.add else None,
        dst=dst or inferred(src.dims, src.dtype),
        prop_kind=prop_kind,
        **fields,
    )


def _backward(
    family: type[NormalizationBackward], src: MemoryDesc, diff_dst: MemoryDesc, diff_src: MemoryDesc, flags: _Flags
) -> NormalizationBackward:
    gives_all = choose("prop_kind", flags.prop_kind, _BACKWARD_PROP_KINDS) == "backward"
    fields, per_channel = _shared_fields(family, src, flags, keeps_state=True)
    return family(
        diff_dst=diff_dst,
        diff_src=diff_src,
        diff_scale=per_channel if gives_all and flags.use_scale else None,
        diff_shift=per_channel if gives_all and flags.use_shift else None,
        diff_addend=diff_src.dense() if flags.add else None,
        **fields,
    )


def _shared_fields(
    family: type[NormalizationPass], src: MemoryDesc, flags: _Flags, *, keeps_state: bool
) -> tuple[dict[str, Any], MemoryDesc]:
    """Return the fields that forward and backward problems share, and the descriptor of a scale or shift."""
    if family.over == "layer":
        check(src.ndims, "src is a scalar, expected an axis to normalize")
    else:
        check(2 <= src.ndims <= 5, f"src has dims {src.dims}, expected batch, channels and up to 3 spatial axes")
    check(flags.groups > 0, f"groups is {flags.groups}, expected 1 or more")
    per_channel = MemoryDesc((src.dims[family.channel_axis(src)],), flags.scale_shift_dtype)
    check(per_channel.dtype.is_float, f"scale_shift_dtype is {per_channel.dtype}, expected a float type")
    has_statistics, fuse_relu = keeps_state or flags.use_global_stats, bool(flags.relu or flags.add)
    dtype = DataType.of(flags.statistics_dtype)
    check(dtype in ("f32", "f64"), f"statistics_dtype is {dtype}, expected f32 or f64")
    dims = family.statistics_dims(src, flags.groups)
    statistics = MemoryDesc(dims, dtype, flags.statistics_tag) if has_statistics else None
    check(not (statistics and statistics.is_any), "statistics_tag is 'any', expected a real layout")
    fields = {
        "src": src,
        "mean": None if flags.rms else statistics,
        "variance": statistics,
        "scale": per_channel if flags.use_scale else None,
        "workspace": src.dense("u8") if keeps_state and fuse_relu else None,
        "epsilon": as_f64("epsilon", flags.epsilon),
        "use_global_stats": bool(flags.use_global_stats),
        "groups": flags.groups,
        "is_rms": bool(flags.rms),
        "fuse_relu": fuse_relu,
    }
    return fields, per_channel
