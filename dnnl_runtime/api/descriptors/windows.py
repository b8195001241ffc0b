"""Pooling, local response normalization and resampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

from dnnl_runtime.api.descriptors.common import backward_of, describe, descriptor, forward, padding_and_rule
from dnnl_runtime.api.descriptors.options import Options
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.errors import check, choose
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc, integer
from dnnl_runtime.problems import Lrn, LrnBackward, Pooling, PoolingBackward, Resampling, ResamplingBackward
from dnnl_runtime.problems.algorithms import as_f32, as_f64
from dnnl_runtime.problems.lrn import LRN_ALGORITHMS
from dnnl_runtime.problems.pooling import POOLING_ALGORITHMS
from dnnl_runtime.problems.resampling import RESAMPLING_ALGORITHMS
from dnnl_runtime.problems.window import Padding, PerAxis, per_axis, ruled_window


@descriptor
def pooling_forward(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    kernel: PerAxis,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: Padding | str = 0,
    ceil_mode: bool = False,
    algorithm: str = "max",
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a pooling. `algorithm` is "max", "avg_include_padding" or "avg_exclude_padding".

    Strides, dilations and padding are as in `convolution_forward`. `ceil_mode` rounds the output size up, so that
    leftover inputs get a last window, as if there were more padding. In training, max pooling adds the output
    `workspace`.
    """
    window = _pooling_window("src", src, kernel, strides, dilations, *padding_and_rule(padding, ceil_mode=ceil_mode))
    axes = window["axes"]
    algorithm, prop_kind = choose("algorithm", algorithm, POOLING_ALGORITHMS, "pooling_"), forward(prop_kind)
    dst = dst or MemoryDesc(Pooling.dst_dims(src, axes), src.dtype, "any")
    workspace = Pooling.workspace_for(dst, axes) if (algorithm, prop_kind) == ("max", "forward_training") else None
    problem = Pooling(src=src, dst=dst, workspace=workspace, algorithm=algorithm, prop_kind=prop_kind, **window)
    return describe(problem, engine, options)


@backward_of(Pooling)
def pooling_backward(
    engine: EngineLike,
    diff_src: MemoryDesc,
    diff_dst: MemoryDesc,
    workspace: MemoryDesc | None = None,
    *,
    kernel: PerAxis,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: Padding = 0,
    algorithm: str = "max",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradient of pooling. For maxima, it reads the workspace that the forward pass wrote."""
    axes = _pooling_window("diff_src", diff_src, kernel, strides, dilations, padding, None)["axes"]
    algorithm = choose("algorithm", algorithm, POOLING_ALGORITHMS, "pooling_")
    workspace = (workspace or Pooling.workspace_for(diff_dst, axes)) if algorithm == "max" else None
    problem = PoolingBackward(diff_dst=diff_dst, diff_src=diff_src, workspace=workspace, axes=axes, algorithm=algorithm)
    return describe(problem, engine, options)


@descriptor
def lrn_forward(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    local_size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    algorithm: str = "across_channels",
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a local response normalization, "across_channels" or "within_channel". It needs no workspace."""
    dst = dst or MemoryDesc(src.dims, src.dtype, "any")
    parameters = _lrn_parameters(local_size, alpha, beta, k, algorithm)
    return describe(Lrn(src=src, dst=dst, prop_kind=forward(prop_kind), **parameters), engine, options)


@backward_of(Lrn)
def lrn_backward(
    engine: EngineLike,
    diff_src: MemoryDesc,
    diff_dst: MemoryDesc,
    src: MemoryDesc,
    *,
    local_size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    algorithm: str = "across_channels",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradient of LRN. `hint`, the forward descriptor, supplies what is omitted."""
    parameters = _lrn_parameters(local_size, alpha, beta, k, algorithm)
    return describe(LrnBackward(src=src, diff_dst=diff_dst, diff_src=diff_src, **parameters), engine, options)


@descriptor
def resampling_forward(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    factors: float | Sequence[float] | None = None,
    algorithm: str = "nearest",
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a resize of the spatial axes. `algorithm` is "nearest" or "linear".

    If dst is omitted, each spatial size is that of src times its factor, rounded down.
    """
    awaited = None
    if dst is None:
        check(factors is not None, "resampling needs dst or factors")
        scales = tuple(as_f32("a factor", each) for each in per_axis("factors", factors, len(src.dims[2:])))
        check(all(0 < scale < math.inf for scale in scales), f"factors are {factors}, expected positive numbers")
        dst = MemoryDesc(Resampling.dst_dims(src, scales), src.dtype, "any")
        awaited = scales if RUNTIME_DIM in src.dims[2:] else None
    algorithm = choose("algorithm", algorithm, RESAMPLING_ALGORITHMS, "resampling_")
    problem = Resampling(src=src, dst=dst, algorithm=algorithm, prop_kind=forward(prop_kind), factors=awaited)
    return describe(problem, engine, options)


@backward_of(Resampling)
def resampling_backward(
    engine: EngineLike,
    diff_src: MemoryDesc,
    diff_dst: MemoryDesc,
    *,
    algorithm: str = "nearest",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradient of resampling. `hint`, the forward descriptor, supplies what is omitted."""
    algorithm = choose("algorithm", algorithm, RESAMPLING_ALGORITHMS, "resampling_")
    return describe(ResamplingBackward(diff_dst=diff_dst, diff_src=diff_src, algorithm=algorithm), engine, options)


def _pooling_window(name: str, image: MemoryDesc, *window: Any) -> dict[str, Any]:
    check(3 <= image.ndims <= 5, f"{name} has dims {image.dims}, expected batch, channels and 1 to 3 spatial axes")
    return ruled_window(image.dims[2:], *window)


def _lrn_parameters(local_size: int, alpha: float, beta: float, k: float, algorithm: str) -> dict[str, Any]:
    return {
        "algorithm": choose("algorithm", algorithm, LRN_ALGORITHMS, "lrn_"),
        "local_size": integer("local_size", local_size),
        **{name: as_f64(name, value) for name, value in (("alpha", alpha), ("beta", beta), ("k", k))},
    }
