"""The normalizations."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import axes_of, axis_of, euclidean_norm, narrow, pad, reduce, where
from dnnl_runtime.graph.building.layers import as_parameter, batch_norm, group_norm, layer_norm
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.definition.schemas.elementwise import check_broadcasts
from dnnl_runtime.graph.sizes.layouts import replaced
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.onnx.types import dtype_of

_MOST_AXES = 5


@converts("BatchNormalization")
def _batch_normalization(call: Call, x: Traced, *vectors: Traced) -> Results:
    gamma, beta, mean, variance = (as_parameter(x, each) for each in vectors)
    planes, others, momentum = _with_channels(x), [], call["momentum"]
    if call["training_mode"] or (call.node.version < 14 and any(call.node.outputs[1:])):
        own = [each.reshape(planes.shape[1:2]) for each in _moments(planes, [0, *range(2, planes.rank)])]
        for old, new in zip((mean, variance), own, strict=True):
            others.append((old * momentum + new * (1 - momentum)).to(vectors[2].dtype))
        mean, variance = own
    return batch_norm(planes, gamma, beta, mean, variance, epsilon=call["epsilon"]).reshape(x.shape), *others


@converts("InstanceNormalization", "GroupNormalization")
def _group_normalization(call: Call, x: Traced, gamma: Traced, beta: Traced) -> Traced:
    planes = _with_channels(x)
    channels = int(planes.shape[1])
    groups = channels if call["num_groups"] is None else call["num_groups"]
    check(groups > 0 and not channels % groups, f"{groups} groups do not divide the {channels} channels")
    if call.node.op_type == "GroupNormalization" and call.node.version < 21:  # One value per group.
        gamma, beta = (_repeated(each, groups, channels) for each in (gamma, beta))
    elif groups == channels and _is_in_groups(x):
        planes = x.before_reshape
        gamma, beta = (_repeated(each, groups, planes.shape[1]) for each in (gamma, beta))
    return group_norm(planes, groups, gamma, beta, call["epsilon"]).reshape(x.shape)


def _repeated(vector: Traced, groups: int, channels: int) -> Traced:
    """Give each channel the value of its group."""
    return vector.reshape((groups, 1)).expand((groups, channels // groups)).reshape((channels,))


def _is_in_groups(x: Traced) -> bool:
    """Whether x is an image reshaped to one channel for each group, which is how PyTorch exports a group norm.

    That reshape would have to copy an image whose channels are last.
    """
    image = x.before_reshape.shape
    if not (x.rank == 3 < len(image) <= _MOST_AXES and same(image[0], x.shape[0])) or is_symbolic(image[1]):
        return False
    return image[1] > 0 and not image[1] % x.shape[1]


@converts("LayerNormalization")
def _layer_normalization(call: Call, x: Traced, scale: Traced, bias: Traced | None = None) -> Results:
    axis, epsilon = axis_of(call["axis"], x.rank), call["epsilon"]
    if _are_per_element(x, axis, scale, bias or scale):
        result = layer_norm(x, axis, scale, bias, epsilon)
    else:
        result = layer_norm(x.widened(), axis, None, None, epsilon) * as_parameter(x, scale)
        result = (result + as_parameter(x, bias) if bias else result).to(x.dtype)
    if not any(call.node.outputs[1:]):
        return result
    (mean, variance), stash = _moments(x, range(axis, x.rank)), dtype_of(call["stash_type"])
    return result, mean.to(stash), (variance + epsilon).apply("Sqrt").apply("Reciprocal").to(stash)


@converts("RMSNormalization")
def _rms_normalization(call: Call, x: Traced, scale: Traced) -> Traced:
    axis, gamma = axis_of(call["axis"], x.rank), as_parameter(x, scale)
    attrs = {"begin_norm_axis": axis, "epsilon": call["epsilon"]}
    if _are_per_element(x, axis, gamma):
        return op("RMSNorm", x, gamma, **attrs).to(scale.dtype)
    return (op("RMSNorm", x.widened(), **attrs) * gamma).to(scale.dtype)


@converts("MeanVarianceNormalization")
def _mean_variance_normalization(call: Call, x: Traced) -> Traced:
    """Normalize in two passes. Before opset 29 the standard's variance is E[x²] - E[x]², which loses digits."""
    axes, centred = axes_of(call["axes"] or range(x.rank), x.rank), x.widened()
    if not x.size:
        return x
    for _ in range(2):  # The second round removes the rounding error of the first mean.
        centred = centred - reduce("Mean", centred, axes, keep=True)
    count = centred.like(math.prod(x.shape[axis] for axis in axes))
    deviation = euclidean_norm(centred, axes) / count.apply("Sqrt")
    return (centred / (deviation + (1e-9 if call["epsilon"] is None else call["epsilon"]))).to(x.dtype)


@converts("LpNormalization")
def _lp_normalization(call: Call, x: Traced) -> Traced:
    check(call["p"] in (1, 2), f"p is {call['p']}, expected 1 or 2")
    wide = x.widened()
    norm = op(f"ReduceL{call['p']}", wide, axes=(call["axis"],), keep_dims=True)
    return where(norm.equals(0), wide.like(0), wide / norm).to(x.dtype)


@converts("LRN")
def _lrn(call: Call, x: Traced) -> Traced:
    size, alpha, beta, bias = call["size"], call["alpha"], call["beta"], call["bias"]
    check(size > 0, f"size is {size}, expected 1 or more")
    planes = _with_channels(x)
    if size % 2:
        return op("LRN", planes, size=size, alpha=alpha, beta=beta, k=bias, data_format="NCX").reshape(x.shape)
    # An even window has its extra channel after the centre, which oneDNN leaves out.
    wide, channels, zeros = planes.widened(), int(planes.shape[1]), (0,) * planes.rank
    before, after = min(size // 2 - 1, channels), min(size // 2, channels)
    squares = pad(wide.apply("Square"), replaced(zeros, 1, before), replaced(zeros, 1, after), "constant")
    total = functools.reduce(Traced.__add__, (narrow(squares, 1, tap, channels) for tap in range(before + after + 1)))
    return (wide * (total * float(alpha / size) + float(bias)).apply("Power", -beta)).to(x.dtype).reshape(x.shape)


def _moments(x: Traced, axes: Sequence[int]) -> tuple[Traced, Traced]:
    """The mean and the variance, with the axes kept."""
    mean = reduce("Mean", x.widened(), axes, keep=True)
    return mean, reduce("Mean", (x.widened() - mean).apply("Square"), axes, keep=True)


def _with_channels(x: Traced) -> Traced:
    """Reshape `x` to the 2 to 5 axes that the primitives accept, keeping batch and channels first."""
    check(x.rank, "the input is a scalar")
    if x.rank > _MOST_AXES:
        return x.reshape((*x.shape[:2], math.prod(x.shape[2:])))
    return x if x.rank > 1 else x.reshape((*x.shape, 1))


def _are_per_element(x: Traced, axis: int, *parameters: Traced) -> bool:
    """Whether the parameters have exactly the normalized dims, and so need no broadcasting."""
    for parameter in parameters:
        check_broadcasts("the scale or the bias", parameter.shape, x.shape)
    return all(same(parameter.shape, x.shape[axis:]) for parameter in parameters)
