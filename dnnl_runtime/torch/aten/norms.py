"""Batch, layer, group and weight norm, with their gradients."""

from __future__ import annotations

import math
from typing import Any

from dnnl_runtime.graph.building.algebra import along, full, reduce
from dnnl_runtime.graph.building.layers import batch_norm, group_norm, layer_norm
from dnnl_runtime.graph.building.traced import Traced, op_with_outputs
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.numbers import cast
from dnnl_runtime.torch.aten.statistics import in_one_pass, moments
from dnnl_runtime.torch.aten.table import AtenCall, converts, require


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(call: AtenCall, x: Traced, gamma: Traced | None, beta: Traced | None, *rest: Any) -> list[Traced]:
    mean, variance, _, epsilon = rest
    result = batch_norm(x, gamma, beta, mean, variance, epsilon=epsilon)
    return [result if call.options.frozen else _in_small_ops(result)]


@converts("_native_batch_norm_legit.no_stats", "_native_batch_norm_legit_functional")
def _batch_norm_in_training(
    call: AtenCall, x: Traced, gamma: Traced | None, beta: Traced | None, *rest: Any
) -> list[Traced]:
    """Build the norm from small ops, so that the ops after it fuse into the pass that normalizes."""
    *running, is_training, momentum, epsilon = rest
    require(is_training and x.dtype.is_float, "it neither trains nor is the op for inference")
    if call.used == {0} and x.shape[0] == 1:  # Instance norm arrives with its batch folded into the channels.
        return [group_norm(x, x.shape[1], gamma, beta, epsilon)]
    mean, variance = (each.reshape(x.shape[1:2]) for each in moments(x, _all_but_channels(x)))
    inverse = _inverse_deviation(variance, epsilon).to(DataType.f32)
    gain = inverse * gamma.widened() if gamma else inverse
    result = (x.widened() - along(mean.to(DataType.f32), 1, x.rank)) * along(gain, 1, x.rank)
    results = [result + along(beta.widened(), 1, x.rank) if beta else result, mean, inverse]
    count = cast(math.prod(x.shape[:1] + x.shape[2:]), DataType.f64)
    for old, new in zip(running, (mean, variance * count / (count - 1)), strict=False):
        results.append(new * momentum + old.to(DataType.f64) * (1 - momentum))
    return call.as_results(results)


@converts("native_batch_norm_backward")
def _batch_norm_gradients(
    call: AtenCall, gradient: Traced, x: Traced, gamma: Traced | None, *rest: Any
) -> list[Traced]:
    running_mean, running_variance, mean, inverse, is_training, epsilon, _ = rest
    require((mean and inverse) if is_training else (running_mean and running_variance), "it has no statistics")
    if not is_training:
        mean, inverse = running_mean, _inverse_deviation(running_variance.widened(), epsilon)
    mean, inverse = (along(each.widened(), 1, x.rank) for each in (mean, inverse))
    gradient, centred = gradient.widened(), x.widened() - mean
    of_beta, products = in_one_pass("Sum", [gradient, gradient * centred], _all_but_channels(x))
    if is_training:
        count = cast(math.prod(x.shape[:1] + x.shape[2:]), DataType.f32)
        # Reusing `centred` here would cause it to be stored between the two passes.
        gradient = gradient - of_beta / count + (mean - x.widened()) * (products * inverse * inverse / count)
    gain = inverse * along(gamma.widened(), 1, x.rank) if gamma else inverse
    return call.as_results([gradient * gain, products * inverse, of_beta])


@converts("native_layer_norm")
def _layer_norm(call: AtenCall, x: Traced, dims: Dims, *rest: Any) -> list[Traced]:
    gamma, beta, epsilon = rest
    return _with_statistics(call, layer_norm(x, -len(dims), gamma, beta, epsilon))


@converts("native_layer_norm_backward")
def _layer_norm_gradients(call: AtenCall, gradient: Traced, x: Traced, dims: Dims, *rest: Any) -> list[Traced]:
    """Compute the gradients. PyTorch's saved inverse deviation already includes epsilon, so 0 is passed for that."""
    mean, inverse, gamma, _, _ = rest
    mean, inverse = (each.widened().reshape(x.shape[: -len(dims)]) for each in (mean, inverse))
    deviation, gamma = inverse.apply("Reciprocal"), gamma.widened() if gamma else full(dims, 1, DataType.f32)
    inputs = x, gradient, mean, deviation * deviation, gamma
    attrs = {"begin_norm_axis": -len(dims), "epsilon": 0.0}
    return call.as_results(op_with_outputs(3, "LayerNormBackward", inputs, attrs))


@converts("native_group_norm")
def _group_norm(call: AtenCall, x: Traced, gamma: Traced | None, beta: Traced | None, *rest: Any) -> list[Traced]:
    *_, groups, epsilon = rest
    return _with_statistics(call, group_norm(x, groups, gamma, beta, epsilon))


@converts("_weight_norm_interface_backward")
def _weight_norm_gradients(call: AtenCall, *operands: Any) -> list[Traced]:
    (gradient, direction, gain, norms), axis = (each.widened() for each in operands[:4]), operands[4]
    others = [each for each in range(direction.rank) if each != axis]
    products = reduce("Sum", gradient * direction, others, keep=True)
    gain, norms = gain.reshape(products.shape), norms.reshape(products.shape)
    return call.as_results([gain / norms * (gradient - direction * (products / (norms * norms))), products / norms])


def _in_small_ops(norm: Traced) -> Traced:
    """After an f32 convolution, decompose the norm into per-channel ops that fuse, saving a pass over the image."""
    x, gamma, beta, mean, variance = norm.inputs
    if x.kind != "Convolution" or x.dtype != "f32":
        return norm
    gain = _inverse_deviation(variance, norm.attrs["epsilon"]) * gamma
    return (x - along(mean, 1, x.rank)) * along(gain, 1, x.rank) + along(beta, 1, x.rank)


def _with_statistics(call: AtenCall, norm: Traced) -> list[Traced]:
    """Add the mean and inverse deviation only if they are read, since a norm that outputs them fuses with nothing."""
    if call.used == {0}:
        return [norm]
    result, mean, variance = op_with_outputs(3, norm.kind, norm.inputs, {**norm.attrs, "keep_stats": True})
    return call.as_results([result, mean, _inverse_deviation(variance, norm.attrs["epsilon"])])


def _inverse_deviation(variance: Traced, epsilon: float) -> Traced:
    return (variance + epsilon).apply("Sqrt").apply("Reciprocal")


def _all_but_channels(x: Traced) -> Dims:
    return (0, *range(2, x.rank))
