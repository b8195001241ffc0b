"""Ops that normalise or reduce along axes."""

from __future__ import annotations

from dnnl_runtime.errors import check
from dnnl_runtime.graph.logical_tensor import Dims
from dnnl_runtime.graph.schemas.base import (
    DATA_FORMAT,
    Attrs,
    Schema,
    flag,
    normalized_axis,
    number,
    one_of,
    whole,
    wholes,
)
from dnnl_runtime.graph.schemas.elementwise import check_per_channel


def reduced_axes(attrs: Attrs, rank: int) -> Dims:
    axes = sorted(normalized_axis("axes", axis, rank) for axis in attrs["axes"])
    check(len(set(axes)) == len(axes), f"axes is {attrs['axes']}, which names an axis twice")
    return tuple(axes)


def _reduction_shape(attrs: Attrs, src: Dims) -> Dims:
    axes = reduced_axes(attrs, len(src))
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(src) if attrs["keep_dims"] or axis not in axes)


def _batch_norm_shape(attrs: Attrs, src: Dims, gamma: Dims, beta: Dims, mean: Dims, variance: Dims) -> Dims:
    check(attrs["epsilon"] >= 0, f"epsilon is {attrs['epsilon']}, expected 0 or more")
    check(len(src) <= 5, f"src has dims {src}, expected batch, channels and up to 3 spatial axes")
    check_per_channel(attrs, src, gamma=gamma, beta=beta, mean=mean, variance=variance)
    return src


def _softmax_shape(attrs: Attrs, src: Dims) -> Dims:
    normalized_axis("axis", attrs["axis"], len(src))
    return src


_REDUCTION = Schema(attributes={"axes": wholes(()), "keep_dims": flag(False)}, shape=_reduction_shape)

SCHEMAS = {
    "BatchNormInference": Schema(
        ("src", "gamma", "beta", "mean", "variance"), {"epsilon": number(1e-5), **DATA_FORMAT}, _batch_norm_shape
    ),
    "SoftMax": Schema(attributes={"axis": whole(1), "mode": one_of("none", "inf_as_zero")}, shape=_softmax_shape),
    "LogSoftmax": Schema(attributes={"axis": whole(-1)}, shape=_softmax_shape),
    "ReduceMax": _REDUCTION,
    "ReduceMean": _REDUCTION,
}
