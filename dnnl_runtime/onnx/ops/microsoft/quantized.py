"""The ops of ONNX Runtime's quantiser. Products stay in integers; the others dequantize, work in f32 and quantize."""

from __future__ import annotations

import math

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import axes_of, axis_of, concat, move_axis, reduce, swap_axes, where
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.graph.definition.schemas.elementwise import check_broadcasts
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.onnx.ops.quantization import quantized_dynamically, rounded_steps, with_bias
from dnnl_runtime.onnx.ops.recurrent import recurrent_layer

_F32 = DataType.f32
_PREFIX = "com.microsoft.QLinear"


@converts("com.microsoft.QuantizeLinear", "com.microsoft.DequantizeLinear")
def _as_in_the_standard(call: Call, *inputs: Traced | None) -> Traced:
    return call.convert(call.node.op_type.removeprefix("com.microsoft."), *inputs)


# Products


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    call: Call,
    a: Traced,
    b: Traced,
    a_scale: Traced,
    b_scale: Traced,
    a_zero: Traced | None = None,
    b_zero: Traced | None = None,
    bias: Traced | None = None,
) -> Traced:
    sums = call.convert("MatMulInteger", a, b, a_zero, b_zero).to(_F32)
    scales = a_scale.to(_F32) * b_scale.to(_F32)
    check_broadcasts("the scales", scales.shape, sums.shape)
    return (sums * scales + bias.to(_F32) if bias else sums * scales).to(a_scale.dtype)


@converts("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_matmul(
    call: Call, a: Traced, b: Traced, b_scale: Traced, b_zero: Traced | None = None, bias: Traced | None = None
) -> Traced:
    steps, scale, zero_point = quantized_dynamically(a.to(_F32))
    return matmul_to_float(call, steps, b, scale, b_scale, zero_point, b_zero, bias).to(a.dtype)


@converts("com.microsoft.QGemm")
def _gemm(
    call: Call,
    a: Traced,
    a_scale: Traced,
    a_zero: Traced,
    b: Traced,
    b_scale: Traced,
    b_zero: Traced,
    c: Traced | None = None,
    scale: Traced | None = None,
    zero_point: Traced | None = None,
) -> Traced:
    check(a.rank == b.rank == 2, f"A has dims {a.shape} and B {b.shape}, expected matrices")
    check(bool(scale) == bool(zero_point), "y_scale and y_zero_point go together")
    a, b = swap_axes(a) if call["transA"] else a, swap_axes(b) if call["transB"] else b
    sums = call.convert("MatMulInteger", a, b, a_zero, b_zero)
    check_broadcasts("C", c.shape if c else (), sums.shape)
    reals = with_bias(sums, c, c.shape) if c else sums.to(_F32)
    factor = _scalar(a_scale) * float(call["alpha"]) * b_scale.to(_F32)
    if not (scale and zero_point):
        return reals * factor
    return rounded_steps(reals * (factor / _scalar(scale)), _scalar(zero_point), zero_point.dtype)


@converts(f"{_PREFIX}Conv")
def _conv(call: Call, x: Traced, *others: Traced | None) -> Traced:
    return _as_given(call, call.convert("QLinearConv", _channels_first(call, x), *others))


@converts("com.microsoft.DynamicQuantizeLSTM")
def _lstm(call: Call, x: Traced, w: Traced, r: Traced, *others: Traced | None) -> Results:
    """Quantize X to bytes, as ONNX Runtime does. Unlike there, the hidden state is not quantized at each step."""
    *optional, w_scale, w_zero, r_scale, r_zero = others
    weights = _lstm_weights("W", w, w_scale, w_zero), _lstm_weights("R", r, r_scale, r_zero)
    rounded = dequantized(*quantized_dynamically(x)) if x.size else x
    return recurrent_layer(call, "LSTM", rounded, *weights, *optional)


def _lstm_weights(name: str, weights: Traced, *parameters: Traced | None) -> Traced:
    check(weights.rank == 3, f"{name} has dims {weights.shape}, expected 3 axes")
    sides, _, columns = weights.shape
    fitting = [each.to(_F32) for each in parameters if each and each.shape in ((sides,), (sides, columns))]
    check(len(fitting) == 2, f"the scale and the zero point of {name} need the dims {(sides,)} or {(sides, columns)}")
    scale, zero_point = (each.reshape((sides, 1, each.size // sides)) for each in fitting)
    return swap_axes((weights.to(_F32) - zero_point) * scale)


# Other ops


@converts(f"{_PREFIX}Add", f"{_PREFIX}Mul")
def _binary(call: Call, *inputs: Traced) -> Traced:
    a, b = dequantized(*inputs[:3]), dequantized(*inputs[3:6])
    return _quantized(a + b if call.node.op_type.endswith("Add") else a * b, inputs[0].dtype, *inputs[6:])


@converts(*(_PREFIX + name for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")))
def _unary(call: Call, x: Traced, *parameters: Traced) -> Traced:
    real = dequantized(_channels_first(call, x), *parameters[:2])
    attrs = {name: value for name, value in call.node.attrs.items() if name != "channels_last"}
    result = call.with_attrs(attrs).convert(call.node.op_type.removeprefix(_PREFIX), real)
    return _as_given(call, _quantized(result, x.dtype, *parameters[2:]))


@converts(f"{_PREFIX}ReduceMean")
def _reduce_mean(call: Call, x: Traced, *parameters: Traced) -> Traced:
    axes = axes_of(call["axes"] or range(x.rank), x.rank)
    mean = reduce("Mean", dequantized(x, *parameters[:2]), axes, keep=bool(call["keepdims"]))
    return _quantized(mean, x.dtype, *parameters[2:])


@converts(f"{_PREFIX}Softmax")
def _softmax(call: Call, x: Traced, *parameters: Traced) -> Traced:
    real, axis = dequantized(x, *parameters[:2]), axis_of(call["axis"], x.rank)
    if call["opset"] < 13:  # Older opsets merge the axis with all later ones.
        real = real.reshape((*x.shape[:axis], math.prod(x.shape[axis:])))
    return _quantized(real.apply("SoftMax", axis=axis), x.dtype, *parameters[2:]).reshape(x.shape)


@converts(f"{_PREFIX}Concat")
def _concat(call: Call, scale: Traced, zero_point: Traced, *inputs: Traced) -> Traced:
    check(not len(inputs) % 3, "each part needs its tensor, its scale and its zero point")
    parts = [dequantized(*inputs[first : first + 3]) for first in range(0, len(inputs), 3)]
    return _quantized(concat(parts, axis_of(call["axis"], parts[0].rank)), zero_point.dtype, scale, zero_point)


@converts(f"{_PREFIX}Where")
def _where(call: Call, condition: Traced, *inputs: Traced) -> Traced:
    return _quantized(
        where(condition, dequantized(*inputs[:3]), dequantized(*inputs[3:6])), inputs[0].dtype, *inputs[6:]
    )


def _scalar(parameter: Traced) -> Traced:
    check(parameter.size == 1, f"a scale or zero point has dims {parameter.shape}, expected one number")
    return parameter.reshape(()).to(_F32)


def dequantized(x: Traced, scale: Traced, zero_point: Traced | None) -> Traced:
    return (x.to(_F32) - _scalar(zero_point) if zero_point else x.to(_F32)) * _scalar(scale)


def _quantized(real: Traced, dtype: DataType, scale: Traced, zero_point: Traced | None = None) -> Traced:
    return rounded_steps(real / _scalar(scale), _scalar(zero_point) if zero_point else None, dtype)


def _channels_first(call: Call, x: Traced) -> Traced:
    return move_axis(x, x.rank - 1, 1) if call["channels_last"] else x


def _as_given(call: Call, y: Traced) -> Traced:
    return move_axis(y, 1, y.rank - 1) if call["channels_last"] else y
