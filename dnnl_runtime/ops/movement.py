"""Functions that move or resample elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dnnl_runtime import api
from dnnl_runtime.api import Engine, EngineLike, PrimitiveDesc
from dnnl_runtime.errors import check, choose
from dnnl_runtime.layout import MemoryDesc, integer, integers
from dnnl_runtime.layout.strides import cut_extent
from dnnl_runtime.ops.operands import Array, Tensor, as_array
from dnnl_runtime.ops.recipe import run
from dnnl_runtime.problems.window import PerAxis, per_axis

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_INTERPOLATIONS = {"nearest-exact": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear"}


def concat(tensors: Sequence[Tensor], axis: int = 0, *, engine: EngineLike = "cpu") -> Array:
    """Join tensors along an existing axis."""
    check(isinstance(tensors, list | tuple), f"tensors is a {type(tensors).__name__}, expected a list")
    arrays = {f"srcs[{i}]": as_array(f"tensors[{i}]", tensor) for i, tensor in enumerate(tensors)}
    return run(_describe_concat, engine, arrays, axis=axis)


def take(x: Tensor, indices: Tensor, axis: int = 0, *, engine: EngineLike = "cpu") -> Array:
    """Select elements along an axis, as NumPy's `take` does. An index that is out of range is an error."""
    src, places = as_array("x", x), as_array("indices", indices)
    check(places.dtype.kind == "i", f"indices hold {places.dtype}, expected int32 or int64")
    if places.size and -src.ndim <= integer("axis", axis) < src.ndim:  # The kernel cannot raise, and would give zeros.
        extent = src.shape[axis]
        check(-extent <= places.min() and places.max() < extent, f"an index is outside the axis of {extent}")
    return run(api.gather, engine, {"src": src, "indices": places}, axis=axis)


def pad(
    x: Tensor, pad: Sequence[int], mode: str = "constant", value: float = 0, *, engine: EngineLike = "cpu"
) -> Array:
    """Pad x as PyTorch does: `pad` has before and after for the last axis, then for the one before it, and so on."""
    src, ends = as_array("x", x), integers("pad", pad)
    check(not len(ends) % 2 and len(ends) <= 2 * src.ndim, f"pad is {ends}, expected a pair for up to {src.ndim} axes")
    padding = [*zip(ends[::2], ends[1::2], strict=True), *[(0, 0)] * (src.ndim - len(ends) // 2)][::-1]
    return run(
        api.pad, engine, {"src": src}, padding=padding, mode=_PAD_MODES[choose("mode", mode, _PAD_MODES)], value=value
    )


def channel_shuffle(x: Tensor, groups: int, *, engine: EngineLike = "cpu") -> Array:
    """Cut axis 1 into `groups` runs of channels, and interleave them, as ShuffleNet does."""
    src = as_array("x", x)
    divides = src.ndim > 1 and integer("groups", groups) > 0 and not src.shape[1] % groups
    check(divides, f"groups is {groups}, expected a divisor of axis 1 of {src.shape}")
    return run(api.shuffle_forward, engine, {"src": src}, group_size=src.shape[1] // groups or 1)


def interpolate(
    x: Tensor,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest-exact",
    *,
    engine: EngineLike = "cpu",
) -> Array:
    """Resize the spatial axes, like PyTorch's with `align_corners=False` and `recompute_scale_factor=True`."""
    check((size is None) != (scale_factor is None), "give either size or scale_factor")
    check(mode != "nearest", "mode 'nearest' is off by half a pixel in PyTorch; the one here is its 'nearest-exact'")
    algorithm = _INTERPOLATIONS[choose("mode", mode, _INTERPOLATIONS)]
    return run(
        _describe_resampling, engine, {"src": as_array("x", x)}, size=size, factors=scale_factor, algorithm=algorithm
    )


def _describe_concat(engine: Engine, axis: int, post_ops: Any, **srcs: MemoryDesc) -> PrimitiveDesc:
    return api.concat(engine, list(srcs.values()), axis=axis)


def _describe_resampling(engine: Engine, src: MemoryDesc, size: Any, factors: Any, **keywords: Any) -> PrimitiveDesc:
    spatial = src.dims[2:]
    if size is None:  # Multiply in f64, as PyTorch does. In f32, 100 * 0.59 would round down to 58.
        scales = per_axis("scale_factor", factors, len(spatial))
        is_sound = all(isinstance(scale, int | float) and 0 < scale < math.inf for scale in scales)
        check(is_sound, f"scale_factor is {factors!r}, expected positive numbers")
        size = [cut_extent(extent * scale) for extent, scale in zip(spatial, scales, strict=True)]
    dst = MemoryDesc((*src.dims[:2], *per_axis("size", size, len(spatial))), src.dtype, "any")
    return api.resampling_forward(engine, src, dst, **keywords)
