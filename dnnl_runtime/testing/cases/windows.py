"""Random keywords for pooling, LRN, resampling, softmax and the normalizations."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import WindowAxis
from dnnl_runtime.problems.lrn import LRN_ALGORITHMS
from dnnl_runtime.problems.pooling import POOLING_ALGORITHMS
from dnnl_runtime.problems.resampling import RESAMPLING_ALGORITHMS
from dnnl_runtime.testing.cases.draw import INT8, WIDE, Draw, Keywords


def window_axes(draw: Draw) -> list[WindowAxis]:
    rank, axes = draw.choice((1, 2, 2, 2, 3)), []
    for _ in range(rank):
        kernel, stride, dilation = (
            draw.choice((1, 2, 3, 3, 5)[: 7 - rank]),
            draw.choice((1, 1, 2, 3)),
            draw.choice((1, 1, 1, 2, 3)),
        )
        reach = (kernel - 1) * dilation + 1
        before, after = (
            draw.randrange(reach + draw.chance(0.1)),
            draw.randrange(reach) - draw.chance(0.1) * (stride - 1),
        )
        extent = max(draw.extent((70, 17, 7)[rank - 1]), reach - before - after, dilation)
        axes.append(WindowAxis(extent, kernel, stride, dilation, before, after))
    return axes


def geometry(axes: Sequence[WindowAxis]) -> Keywords:
    strides, dilations = [axis.stride for axis in axes], [axis.dilation for axis in axes]
    return {"strides": strides, "dilations": dilations, "padding": [(axis.before, axis.after) for axis in axes]}


def pooling(draw: Draw) -> Keywords:
    axes, planes = window_axes(draw), (draw.extent(3), draw.extent())
    src = draw.input([*planes, *(axis.input for axis in axes)], draw.dtype(*INT8, *WIDE))
    keywords = _result(draw, src, [*planes, *(axis.output for axis in axes)]) | geometry(axes)
    keywords |= {"kernel": [axis.kernel for axis in axes], "algorithm": draw.choice(POOLING_ALGORITHMS)}
    return keywords | ({"algorithm": "max", "prop_kind": "forward_training"} if draw.training_tag else {})


def lrn(draw: Draw) -> Keywords:
    src = draw.input(draw.dims(draw.randint(2, 5), 2000), draw.dtype())
    shape = {
        "local_size": draw.randint(1, 5),
        "alpha": 0.8,
        "beta": draw.choice((0.75, 0.5, 1.3)),
        "k": draw.choice((1, 2)),
    }
    return _result(draw, src, src.dims) | shape | {"algorithm": draw.choice(LRN_ALGORITHMS)}


def resampling(draw: Draw) -> Keywords:
    rank, planes = draw.randint(1, 3), (draw.extent(3), draw.extent(33))
    inputs, outputs = ([draw.extent((70, 17, 7)[rank - 1]) for _ in range(rank)] for _ in range(2))
    src = draw.input([*planes, *inputs], draw.dtype(*INT8, *WIDE))
    return _result(draw, src, [*planes, *outputs]) | {"algorithm": draw.choice(RESAMPLING_ALGORITHMS)}


def softmax(draw: Draw) -> Keywords:
    src, algorithm = draw.input(draw.dims(draw.randint(1, 4)), draw.dtype(*INT8)), draw.choice(("accurate", "log"))
    keywords = {"axis": draw.randrange(src.ndims), "algorithm": algorithm}
    return _scaled(draw, src) | keywords | {"inf_as_zero": algorithm == "accurate" and draw.chance(0.2)}


def batch_normalization(draw: Draw) -> Keywords:
    fusion = draw.choice(("fuse_norm_relu", "fuse_norm_add_relu"))
    return _normalization(draw, draw.dims(draw.randint(2, 5))) | {fusion: draw.chance(0.4)}


def layer_normalization(draw: Draw) -> Keywords:
    if draw.training_tag:
        dims = [draw.extent(3), draw.extent(130), 31 + draw.extent(1100)]
        return _normalization(draw, dims) | {"use_scale": True, "use_shift": True}
    keywords = _normalization(draw, draw.dims(draw.randint(1, 4)))
    keywords["rms_norm"] = draw.chance(0.4)
    return keywords | ({"scale_shift_dtype": draw.dtype()} if draw.chance(0.3) else {})


def group_normalization(draw: Draw) -> Keywords:
    dims = draw.dims(draw.randint(2, 5))
    return _normalization(draw, dims) | {"groups": draw.choice([n for n in range(1, 33) if not dims[1] % n])}


def _normalization(draw: Draw, dims: Sequence[int]) -> Keywords:
    flags = {"use_global_stats": draw.chance(0.3), "use_scale": draw.chance(0.6), "use_shift": draw.chance(0.6)}
    src = draw.input(dims, draw.dtype(*INT8))
    types = dict.fromkeys(("scale_shift_dtype", "statistics_dtype"), "f64") if src.dtype == "f64" else {}
    return _scaled(draw, src) | flags | types | {"epsilon": draw.choice((1e-5, 1 / 16))}


def _scaled(draw: Draw, src: MemoryDesc) -> Keywords:
    keywords = _result(draw, src, src.dims)
    return keywords | draw.quantization({name: keywords[name] for name in ("src", "dst")}, zero_points=False)


def _result(draw: Draw, src: MemoryDesc, dims: Sequence[int]) -> Keywords:
    dst = draw.output(dims, src, *INT8)
    prop_kind = "forward_training" if draw.chance(0.4) else "forward_inference"
    return {"src": src, "dst": dst, "prop_kind": prop_kind} | draw.attributes(dst)
