"""Lowering of the ops that normalise or reduce along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnnl_runtime import api, post
from dnnl_runtime.graph.definition.functions import REDUCTIONS, wrapping
from dnnl_runtime.graph.definition.schemas.statistics import first_normalized, reduced_axes
from dnnl_runtime.graph.lowering.requests import CastLink, EltwiseLink, Link
from dnnl_runtime.graph.lowering.site import Lowering, Site
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import Dims, dense, unplaced
from dnnl_runtime.graph.sizes.symbols import fixed, same
from dnnl_runtime.layout import DataType


def _reduction(site: Site) -> BufferView:
    (src,), keywords = site.inputs, REDUCTIONS[site.op.kind] | wrapping(site.op)
    axes = reduced_axes(site.attrs, src.ndims)
    dims = tuple(1 if axis in axes else dim for axis, dim in enumerate(src.dims))
    is_norm = bool(axes) and "p" in keywords
    if is_norm and keywords["p"] == 1 and not (src.dtype.is_float or site.own_dtype.is_float):
        sizes = {"dst": unplaced(src.dims, DataType.s64)}
        (src,), keywords = site.call(api.eltwise_forward, {"src": src}, sizes, algorithm="abs"), {"algorithm": "sum"}
    elif is_norm and not src.dtype.is_float:
        src = site.cast(src, DataType.f64)
    if same(dims, src.dims):
        links: list[Link] = [EltwiseLink(site.op, post.eltwise("abs"))] * is_norm
        # Most eltwise functions do not take integers.
        if (not src.dtype.is_float and site.group.post_ops) or wrapping(site.op):
            links = [CastLink(site.op)]
        return site.through(site.reshape(src, site.dims), [*links, *site.chain()])

    def like_dst(value: BufferView) -> BufferView:
        for axis in () if site.attrs["keep_dims"] else axes:
            value = value.with_axes(axis)
        return value

    return site.run(api.reduction, {"src": src}, dims, like_dst, **keywords)


def _softmax(site: Site) -> list[BufferView]:
    (src,), axis = site.inputs, site.attrs["axis"]
    algorithm, inf_as_zero = (
        "log" if site.op.kind == "LogSoftmax" else "accurate",
        site.attrs.get("mode") == "inf_as_zero",
    )
    dst = site.run(api.softmax_forward, {"src": src}, axis=axis, algorithm=algorithm, inf_as_zero=inf_as_zero)
    return [dst, *(_log_sum_exp(site, src, tensor.shape) for tensor in site.op.outputs[1:])]


def _log_sum_exp(site: Site, src: BufferView, dims: Dims) -> BufferView:
    if same(dims, src.dims):
        return src
    whole, reduced = ({"dst": unplaced(each, _real_type(site))} for each in (src.dims, dims))
    (peak,) = site.call(api.reduction, {"src": src}, reduced, algorithm="max")
    # A finite shift keeps a row of -inf from giving NaN.
    largest = float(np.finfo(_real_type(site).numpy).max)
    (peak,) = site.call(api.eltwise_forward, {"src": peak}, reduced, algorithm="clip", alpha=-largest, beta=largest)
    exp, log = ([EltwiseLink(site.op, post.eltwise(name))] for name in ("exp", "log"))
    (terms,) = site.call(api.binary, {"src0": src, "src1": peak}, whole, algorithm="sub", chain=exp)
    (rest,) = site.call(api.reduction, {"src": terms}, reduced, algorithm="sum", chain=log)
    return site.call(api.binary, {"src0": rest, "src1": peak}, reduced, algorithm="add")[0]


def _softmax_gradient(site: Site) -> list[BufferView]:
    inputs, outputs = (
        dict(zip(("diff_dst", "dst"), site.inputs, strict=True)),
        {"diff_src": unplaced(site.dims, site.dtype)},
    )
    algorithm = "log" if site.op.kind.startswith("Log") else "accurate"
    return site.call(api.softmax_backward, inputs, outputs, axis=site.attrs["axis"], algorithm=algorithm)


def _real_type(site: Site) -> DataType:
    """Return the type of the statistics, gamma and beta."""
    is_f64 = any(tensor.dtype == "f64" for tensor in (*site.op.inputs, *site.op.outputs))
    return DataType.f64 if is_f64 else DataType.f32


def _affine(site: Site, values: Sequence[BufferView]) -> tuple[dict[str, BufferView], dict[str, Any]]:
    """Return a norm's scale and shift arguments, and the keywords for its descriptor function."""
    vectors = (site.reshape(value, (math.prod(value.dims),)) for value in values if site.attrs.get("use_affine", True))
    inputs = dict(zip(("scale", "shift"), vectors, strict=False))
    types = dict.fromkeys(("scale_shift_dtype", "statistics_dtype"), _real_type(site))
    return inputs, {"epsilon": site.attrs["epsilon"], **types, **{f"use_{name}": True for name in inputs}}


def _with_statistics(
    site: Site, function: Callable[..., api.PrimitiveDesc], inputs: dict[str, BufferView], **keywords: Any
) -> list[BufferView]:
    statistics = dense(site.op.outputs[-1].shape, _real_type(site))
    outputs = {"dst": unplaced(inputs["src"].dims, site.dtype), "mean": statistics, "variance": statistics}
    return site.call(function, inputs, outputs, prop_kind="forward_training", **keywords)


def _batch_norm(site: Site) -> BufferView:
    src, gamma, beta, mean, variance = site.inputs
    affine, keywords = _affine(site, [gamma, beta])
    inputs = {"src": site.as_ncx(src), "mean": mean, "variance": variance, **affine}
    return site.run_ncx(api.batch_normalization_forward, inputs, use_global_stats=True, **keywords)


def _batch_norm_training(site: Site) -> list[BufferView]:
    (src, *old), momentum = site.inputs[:3], site.attrs["momentum"]
    affine, keywords = _affine(site, site.inputs[3:])
    dst, *batch = _with_statistics(
        site, api.batch_normalization_forward, {"src": site.as_ncx(src), **affine}, **keywords
    )
    running = [
        site.call(
            api.sum, {"srcs[0]": a, "srcs[1]": b}, {"dst": dense(b.dims, b.dtype)}, scales=(momentum, 1 - momentum)
        )[0]
        for a, b in zip(old, batch, strict=True)
    ]
    return [site.from_ncx(dst), *running, *batch]


def _group_norm(site: Site) -> BufferView | list[BufferView]:
    affine, keywords = _affine(site, site.inputs[1:])
    inputs, groups = {"src": site.as_ncx(site.inputs[0]), **affine}, site.attrs["groups"]
    fixed(site.ncx_dims[1:2])
    if len(site.op.outputs) == 1:
        return site.run_ncx(api.group_normalization_forward, inputs, groups=groups, **keywords)
    dst, *statistics = _with_statistics(site, api.group_normalization_forward, inputs, groups=groups, **keywords)
    return [site.from_ncx(dst), *statistics]


def _as_rows(site: Site, value: BufferView) -> BufferView:
    """Merge the normalized axes into one. The result is broadcast along all of those axes or none of them."""
    axis = first_normalized(site.attrs, site.rank)
    if not same(math.prod(value.dims[axis:]), 1):
        value = site.broadcast(value, (*value.dims[:axis], *site.dims[axis:]))
    return site.reshape(value, (*value.dims[:axis], math.prod(value.dims[axis:])))


def _layer_norm(site: Site) -> BufferView | list[BufferView]:
    src, (affine, keywords) = _as_rows(site, site.inputs[0]), _affine(site, site.inputs[1:])
    keywords |= {"rms_norm": site.op.kind == "RMSNorm"}
    function, inputs = api.layer_normalization_forward, {"src": src, **affine}
    if len(site.op.outputs) == 1:
        return site.run(function, inputs, src.dims, lambda operand: _as_rows(site, operand), **keywords)
    return _with_statistics(site, function, inputs, **keywords)


def _norm_gradient(site: Site) -> list[BufferView]:
    src, diff_dst, mean, variance, *gamma = site.inputs[:5]
    is_layer = site.op.kind == "LayerNormBackward"
    src, diff_dst = (_as_rows(site, each) if is_layer else site.as_ncx(each) for each in (src, diff_dst))
    (channels,) = fixed([src.dims[-1 if is_layer else 1]])
    affine, keywords = _affine(site, gamma)
    inputs = {"src": src, "diff_dst": diff_dst, "mean": mean, "variance": variance}
    inputs["scale"] = affine.get("scale") or site.literal(np.ones(channels))
    keywords |= {"use_scale": True, "use_shift": True}
    vector = dense((channels,), _real_type(site))
    outputs = {"diff_src": unplaced(src.dims, site.dtype), "diff_scale": vector, "diff_shift": vector}
    function = api.layer_normalization_backward if is_layer else api.batch_normalization_backward
    diff_src, *others = site.call(function, inputs, outputs, **keywords)
    return [diff_src if is_layer else site.from_ncx(diff_src), *others]


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("SoftMax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("SoftMaxBackward", "LogSoftmaxBackward"), _softmax_gradient),
    **dict.fromkeys(("LayerNorm", "RMSNorm"), _layer_norm),
    **dict.fromkeys(("BatchNormTrainingBackward", "LayerNormBackward"), _norm_gradient),
    "BatchNormForwardTraining": _batch_norm_training,
    "BatchNormInference": _batch_norm,
    "GroupNorm": _group_norm,
}
