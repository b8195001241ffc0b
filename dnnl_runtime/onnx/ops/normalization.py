"""The normalizations."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from dnnl_runtime.errors import check
from dnnl_runtime.graph.definition.schemas.elementwise import check_broadcasts
from dnnl_runtime.graph.sizes.layouts import replaced
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.algebra import along, axes_of, axis_of, euclidean_norm, narrow, reduce, where
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.onnx.tensors import dtype_of
from dnnl_runtime.onnx.values import Value, op

_MOST_AXES = 5


@converts("BatchNormalization")
def _batch_normalization(call: Call, x: Value, *vectors: Value) -> Results:
    gamma, beta, mean, variance = _parameters(x, vectors)
    is_training = call["training_mode"] or (call.node.version < 14 and any(call.node.outputs[1:]))
    planes, others = _with_channels(x), []
    if is_training:
        wide, axes = planes.widened(), [0, *range(2, planes.rank)]
        own_mean = reduce("Mean", wide, axes)
        own_variance = reduce("Mean", (wide - along(own_mean, 1, wide.rank)).apply("Square"), axes)
        momentum = call["momentum"]
        for old, new in ((mean, own_mean), (variance, own_variance)):
            others.append((old * momentum + new * (1 - momentum)).to(vectors[2].dtype))
        mean, variance = own_mean, own_variance
    result = op("BatchNormInference", planes, gamma, beta, mean, variance, epsilon=call["epsilon"], data_format="NCX")
    return result.reshape(x.shape), *others


@converts("InstanceNormalization", "GroupNormalization")
def _group_normalization(call: Call, x: Value, *vectors: Value) -> Value:
    planes, affine = _with_channels(x), _parameters(x, vectors)
    channels = int(planes.shape[1])
    groups = channels if call["num_groups"] is None else call["num_groups"]
    check(groups > 0 and not channels % groups, f"{groups} groups do not divide the {channels} channels")
    if call.node.op_type == "GroupNormalization" and call.node.version < 21:  # It had one number for each group.
        affine = [
            each.reshape((groups, 1)).expand((groups, channels // groups)).reshape((channels,)) for each in affine
        ]
    attrs = {"groups": groups, "epsilon": call["epsilon"], "keep_stats": False, "data_format": "NCX"}
    return op("GroupNorm", planes, *affine, **attrs).reshape(x.shape)


@converts("LayerNormalization")
def _layer_normalization(call: Call, x: Value, scale: Value, bias: Value | None = None) -> Results:
    axis = axis_of(call["axis"], x.rank)
    gamma, beta = _parameters(x, [scale, bias or scale.like(0).expand(scale.shape)])
    attrs = {"begin_norm_axis": axis, "epsilon": call["epsilon"], "keep_stats": False}
    if _are_per_element(x, axis, gamma, beta):
        result = op("LayerNorm", x, gamma, beta, **attrs)
    else:
        result = (op("LayerNorm", x.widened(), use_affine=False, **attrs) * gamma + beta).to(x.dtype)
    if not any(call.node.outputs[1:]):
        return result
    axes, stash = range(axis, x.rank), dtype_of(call["stash_type"])
    mean = reduce("Mean", x.widened(), axes, keep=True)
    variance = reduce("Mean", (x.widened() - mean).apply("Square"), axes, keep=True)
    return result, mean.to(stash), (variance + call["epsilon"]).apply("Sqrt").apply("Reciprocal").to(stash)


@converts("RMSNormalization")
def _rms_normalization(call: Call, x: Value, scale: Value) -> Value:
    axis, (gamma,) = axis_of(call["axis"], x.rank), _parameters(x, [scale])
    attrs = {"begin_norm_axis": axis, "epsilon": call["epsilon"]}
    if _are_per_element(x, axis, gamma):
        return op("RMSNorm", x, gamma, **attrs).to(scale.dtype)
    return (op("RMSNorm", x.widened(), **attrs) * gamma).to(scale.dtype)


@converts("MeanVarianceNormalization")
def _mean_variance_normalization(call: Call, x: Value) -> Value:
    """Before opset 29 the standard spells the variance as E[x²] - E[x]², which cancels."""
    axes, centred = axes_of(call["axes"] or range(x.rank), x.rank), x.widened()
    if not x.size:
        return x
    for _ in range(2):  # The second round takes off the rounding error of the first mean.
        centred = centred - reduce("Mean", centred, axes, keep=True)
    count = centred.like(math.prod(x.shape[axis] for axis in axes))
    deviation = euclidean_norm(centred, axes) / count.apply("Sqrt")
    return (centred / (deviation + (1e-9 if call["epsilon"] is None else call["epsilon"]))).to(x.dtype)


@converts("LpNormalization")
def _lp_normalization(call: Call, x: Value) -> Value:
    check(call["p"] in (1, 2), f"p is {call['p']}, expected 1 or 2")
    wide = x.widened()
    norm = op(f"ReduceL{call['p']}", wide, axes=(call["axis"],), keep_dims=True)
    return where(norm.equals(0), wide.like(0), wide / norm).to(x.dtype)


@converts("LRN")
def _lrn(call: Call, x: Value) -> Value:
    size, alpha, beta, bias = call["size"], call["alpha"], call["beta"], call["bias"]
    check(size > 0, f"size is {size}, expected 1 or more")
    planes = _with_channels(x)
    if size % 2:
        return op("LRN", planes, size=size, alpha=alpha, beta=beta, k=bias, data_format="NCX").reshape(x.shape)
    # An even window has its extra channel after the centre, which oneDNN leaves out.
    wide, channels, zeros = planes.widened(), int(planes.shape[1]), (0,) * planes.rank
    before, after = min(size // 2 - 1, channels), min(size // 2, channels)
    squares = wide.apply("Square").apply(
        "Pad", pads_begin=replaced(zeros, 1, before), pads_end=replaced(zeros, 1, after)
    )
    total = functools.reduce(Value.__add__, (narrow(squares, 1, tap, channels) for tap in range(before + after + 1)))
    return (wide * (total * float(alpha / size) + float(bias)).apply("Power", -beta)).to(x.dtype).reshape(x.shape)


def _parameters(x: Value, vectors: Sequence[Value]) -> list[Value]:
    return [vector.to(DataType.f64 if x.dtype == "f64" else DataType.f32) for vector in vectors]


def _with_channels(x: Value) -> Value:
    """At a rank that the primitives take."""
    check(x.rank, "the input is a scalar")
    if x.rank > _MOST_AXES:
        return x.reshape((*x.shape[:2], math.prod(x.shape[2:])))
    return x if x.rank > 1 else x.reshape((*x.shape, 1))


def _are_per_element(x: Value, axis: int, *parameters: Value) -> bool:
    """Whether they have just the normalised dims. Else they broadcast."""
    for parameter in parameters:
        check_broadcasts("the scale or the bias", parameter.shape, x.shape)
    return all(same(parameter.shape, x.shape[axis:]) for parameter in parameters)
