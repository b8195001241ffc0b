"""Ops that normalise or reduce along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from dnnl_runtime.errors import check
from dnnl_runtime.graph.definition.logical_tensor import Dims
from dnnl_runtime.graph.definition.schemas.base import (
    DATA_FORMAT,
    WRAP,
    Attrs,
    Schema,
    channel_axis,
    common_shape,
    flag,
    normalized_axis,
    number,
    one_of,
    whole,
    wholes,
)
from dnnl_runtime.graph.definition.schemas.elementwise import check_per_channel


def reduced_axes(attrs: Attrs, rank: int) -> Dims:
    axes = sorted(normalized_axis("axes", axis, rank) for axis in attrs["axes"])
    check(len(set(axes)) == len(axes), f"axes is {attrs['axes']}, which names an axis twice")
    return tuple(axes)


def _reduction_shape(attrs: Attrs, src: Dims) -> Dims:
    axes = reduced_axes(attrs, len(src))
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(src) if attrs["keep_dims"] or axis not in axes)


def _check_epsilon(attrs: Attrs) -> None:
    check(attrs["epsilon"] >= 0, f"epsilon is {attrs['epsilon']}, expected 0 or more")


def _channel_shapes(attrs: Attrs, src: Dims, *vectors: Dims, names: Sequence[str]) -> list[Dims]:
    """Return the dims of src, followed by four per-channel vectors, which is the most that any of these ops outputs."""
    _check_epsilon(attrs)
    check(len(src) <= 5, f"src has dims {src}, expected batch, channels and up to 3 spatial axes")
    check_per_channel(attrs, src, **dict(zip(names, vectors, strict=False)))
    return [src, *[(src[channel_axis(attrs, len(src))],)] * 4]


def _batch_norm_gradient_shapes(attrs: Attrs, src: Dims, diff_dst: Dims, *vectors: Dims) -> list[Dims]:
    return _channel_shapes(attrs, common_shape(attrs, src, diff_dst), *vectors, names=("mean", "variance", "gamma"))


def _group_norm_shapes(attrs: Attrs, src: Dims, *affine: Dims) -> list[Dims]:
    _, (channels,), *_ = _channel_shapes(attrs, src, *affine, names=("gamma", "beta"))
    groups = attrs["groups"]
    check(groups > 0 and not channels % groups, f"groups is {groups}, which does not divide the {channels} channels")
    return [src, (src[0], groups), (src[0], groups)]


def first_normalized(attrs: Attrs, rank: int) -> int:
    return normalized_axis("begin_norm_axis", attrs["begin_norm_axis"], rank)


def _layer_norm_shapes(attrs: Attrs, src: Dims, *affine: Dims) -> list[Dims]:
    _check_epsilon(attrs)
    axis = first_normalized(attrs, len(src))
    for name, dims in zip(("gamma", "beta"), affine, strict=False):
        check(dims in (src[axis:], (math.prod(src[axis:]),)), f"{name} has dims {dims}, expected {src[axis:]}")
    return [src, src[:axis], src[:axis]]


def _layer_norm_gradient_shapes(attrs: Attrs, src: Dims, diff_dst: Dims, *others: Dims) -> list[Dims]:
    _, *statistics = _layer_norm_shapes(attrs, common_shape(attrs, src, diff_dst), *others[2:])
    check(list(others[:2]) == statistics, f"mean and variance have dims {others[:2]}, expected {statistics[0]}")
    return [src, *[others[2] if others[2:] else src[first_normalized(attrs, len(src)) :]] * 2]


def _softmax_shapes(attrs: Attrs, src: Dims, dst: Dims | None = None) -> list[Dims]:
    axis = normalized_axis("axis", attrs["axis"], len(src))
    return [common_shape(attrs, src, src if dst is None else dst), (*src[:axis], 1, *src[axis + 1 :])]


def _batch_norm(names: tuple[str, ...], **fields: Any) -> Schema:
    attributes = {**_EPSILON, **DATA_FORMAT, **fields.pop("attributes", {})}
    return Schema(("src", *names), attributes, partial(_channel_shapes, names=names), **fields)


_REDUCED = {"axes": wholes(()), "keep_dims": flag(False)}
_REDUCTION = Schema(attributes=_REDUCED, shape=_reduction_shape)
_EPSILON = {"epsilon": number(1e-5)}
_LAYER = {**_EPSILON, "begin_norm_axis": whole(-1)}
_AFFINE, _KEEP = {"use_affine": flag(True)}, {"keep_stats": flag(True)}
_GRADIENT_INPUTS = ("src", "diff_dst", "mean", "variance", "gamma")

SCHEMAS = {
    "BatchNormInference": _batch_norm(("gamma", "beta", "mean", "variance")),
    "BatchNormForwardTraining": _batch_norm(
        ("mean", "variance", "gamma", "beta"), attributes={"momentum": number(0.5)}, optional_inputs=2, outputs=(5,)
    ),
    "BatchNormTrainingBackward": Schema(
        _GRADIENT_INPUTS, {**_EPSILON, **DATA_FORMAT}, _batch_norm_gradient_shapes, optional_inputs=1, outputs=(1, 2, 3)
    ),
    "GroupNorm": Schema(
        ("src", "gamma", "beta"),
        {"groups": whole(), **_EPSILON, **_AFFINE, **_KEEP, **DATA_FORMAT},
        _group_norm_shapes,
        optional_inputs=2,
        outputs=(1, 3),
    ),
    "LayerNorm": Schema(
        ("src", "gamma", "beta"), {**_LAYER, **_AFFINE, **_KEEP}, _layer_norm_shapes, optional_inputs=2, outputs=(1, 3)
    ),
    "LayerNormBackward": Schema(
        (*_GRADIENT_INPUTS, "beta"),
        {**_LAYER, **_AFFINE},
        _layer_norm_gradient_shapes,
        optional_inputs=2,
        outputs=(1, 3),
    ),
    "RMSNorm": Schema(("src", "gamma"), _LAYER, _layer_norm_shapes, optional_inputs=1),
    "SoftMax": Schema(
        attributes={"axis": whole(1), "mode": one_of("none", "inf_as_zero")}, shape=_softmax_shapes, outputs=(1, 2)
    ),
    "SoftMaxBackward": Schema(("diff_dst", "dst"), {"axis": whole(1)}, _softmax_shapes),
    "LogSoftmax": Schema(attributes={"axis": whole(-1)}, shape=_softmax_shapes),
    "LogSoftmaxBackward": Schema(("diff_dst", "dst"), {"axis": whole(-1)}, _softmax_shapes),
    **{f"Reduce{name}": _REDUCTION for name in ("L1", "L2", "Max", "Mean", "Min")},
    **dict.fromkeys(("ReduceProd", "ReduceSum"), Schema(attributes=_REDUCED | WRAP, shape=_reduction_shape)),
}
