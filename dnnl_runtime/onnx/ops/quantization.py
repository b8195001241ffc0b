"""Quantization, dequantization, and matmuls and convolutions of quantized tensors."""

from __future__ import annotations

import math
from typing import Any

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.building.algebra import along, arange, axis_of, full, reduce, where
from dnnl_runtime.graph.building.narrow import dequantized_in_blocks
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.definition.schemas.elementwise import check_broadcasts
from dnnl_runtime.graph.sizes.layouts import Dims, replaced
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.onnx.ops.casts import cast
from dnnl_runtime.onnx.ops.convolutions import convolution_attrs
from dnnl_runtime.onnx.types import dtype_of

_F32 = DataType.f32
_MOST_TERMS_IN_S32 = 2**31 // 255**2
_LARGEST_SMALL_BIAS = 2**23


def rounded_steps(steps: Traced, zero_point: Traced | None, dtype: DataType) -> Traced:
    """Round, then add the zero point, as ONNX does. oneDNN adds first, which changes ties for an odd zero point."""
    steps = steps.widened().apply("Round")
    return (steps + zero_point.to(steps.dtype) if zero_point and not zero_point.is_always(0) else steps).to(dtype)


def _axis(call: Call, x: Traced) -> int:
    check(call["axis"] is not None, "this opset takes one scale for the whole tensor")
    return axis_of(call["axis"], x.rank)


def _spread(call: Call, x: Traced, parameter: Traced) -> Traced:
    """Reshape scales or zero points so that they broadcast over `x`. Blocked ones are repeated."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis, block = _axis(call, x), call["block_size"] or 0
    check(block >= 0, f"block_size is {block}, expected 0 or more")
    expected = replaced(x.shape, axis, (x.shape[axis] + block - 1) // block) if block else (x.shape[axis],)
    check(parameter.shape == expected, f"the scale or zero point has dims {parameter.shape}, expected {expected}")
    if not block:
        return along(parameter, axis, x.rank)
    return op("Gather", parameter, arange(x.shape[axis]).apply("TruncDivide", block), axis=axis)


@converts("QuantizeLinear")
def _quantize(call: Call, x: Traced, scale: Traced, zero_point: Traced | None = None) -> Traced:
    dtype = zero_point.dtype if zero_point else call["output_dtype"] or DataType.u8
    check(
        call["output_dtype"] in (None, dtype), f"output_dtype is {call['output_dtype']}, but the zero point is {dtype}"
    )
    precision = dtype_of(call["precision"]) if call["precision"] else scale.dtype
    precision = precision if precision in ("f16", "bf16", "f64") else _F32
    steps = x.to(precision) / _spread(call, x, scale.to(precision))
    offset = _spread(call, x, zero_point.to(_F32)) if zero_point else None
    if not dtype.is_float:
        return rounded_steps(steps, offset, dtype)
    return cast(steps.to(_F32) + offset if offset else steps, dtype, saturate=call["saturate"] != 0)


@converts("DequantizeLinear")
def _dequantize(call: Call, x: Traced, scale: Traced, zero_point: Traced | None = None) -> Traced:
    dtype = call["output_dtype"] or scale.dtype
    if dtype == "e8m0":
        raise Unimplemented("a float8e8m0 scale needs an output_dtype")
    zero_point = None if zero_point and zero_point.is_always(0) else zero_point
    scales = _spread(call, x, scale.to(_F32))
    offsets = _spread(call, x, zero_point.to(_F32)) if zero_point else None
    axis, block = _axis(call, x) if scales.rank else 0, call["block_size"] if scales.rank else 0
    parameters = [scale.to(_F32), *filter(None, [zero_point])]
    is_regular = all(same(each.size, scale.size) for each in parameters)
    is_regular &= not (block and is_symbolic(x.shape[axis]) and x.shape[axis] % block)
    if x.dtype.is_float or not is_regular or not x.rank:
        return ((x.to(_F32) - offsets if offsets else x.to(_F32)) * scales).to(dtype)
    if block:
        return dequantized_in_blocks(x, parameters[0], zero_point, axis, block, dtype)
    vectors = (each.reshape((each.size,)) for each in parameters)
    qtype = "per_channel" if scales.rank else "per_tensor"
    return op("DynamicDequantize", x, *vectors, dtype=dtype, qtype=qtype, axis=axis)


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(call: Call, x: Traced) -> Results:
    return quantized_dynamically(x)


def quantized_dynamically(x: Traced) -> tuple[Traced, Traced, Traced]:
    """Quantize to u8 over the range of the values. Return the result, the scale and the zero point."""
    low, high = reduce("Min", x).apply("Minimum", 0), reduce("Max", x).apply("Maximum", 0)
    span = high - low
    scale = where(span.equals(0), span.like(255), span) / 255
    zero_point = (low / -scale).to(DataType.u8)
    return rounded_steps(x / scale, zero_point, DataType.u8), scale, zero_point


def _per_row(parameter: Traced, matrix: Traced) -> Traced:
    """Reshape a scale or zero point of the left matrix, for which a vector means one value per row."""
    if same(parameter.size, 1):
        return parameter.reshape(())
    return parameter.reshape((parameter.size, 1)) if parameter.rank == 1 and matrix.rank > 1 else parameter


def _per_column(parameter: Traced) -> Traced:
    return parameter.reshape(()) if same(parameter.size, 1) else parameter


def _needed(*zero_points: Traced) -> tuple[Traced, ...]:
    """Drop trailing zero points that are 0, since the fastest kernels take none for the weights."""
    return _needed(*zero_points[:-1]) if zero_points and zero_points[-1].is_always(0) else zero_points


def _integer_product(kind: str, terms: int, *inputs: Traced, **attrs: Any) -> Traced:
    """Emit an integer product. The kernels saturate, so sums that could overflow s32 use s64 and then wrap."""
    dtype = DataType.s64 if terms > _MOST_TERMS_IN_S32 else DataType.s32
    return op(kind, *inputs, dtype=dtype, **attrs).wrapped(DataType.s32)


def _as_signed(weights: Traced, zero_point: Traced) -> tuple[Traced, Traced | None]:
    """Convert weights to s8 without a zero point, which the fastest kernels need.

    Also return the amount by which each falls short of its true value, or None. The caller adds that amount, times the
    sum of src, to the product.
    """
    shift = 128 * (weights.dtype == "u8")
    signed = (weights.to(DataType.s32) - shift).to(DataType.s8) if shift else weights
    return signed, None if zero_point.is_always(shift) else shift - zero_point.to(DataType.s32)


def _is_known(weights: Traced) -> bool:
    return weights.before_views.array is not None and bool(weights.size)


def with_bias(sums: Traced, bias: Traced, dims: Dims) -> Traced:
    """Add an s32 bias, reshaped to `dims`, to s32 sums, and return f32.

    A small constant bias is added in f32, which fuses into the product's kernel. That is exact unless the total has to
    be rounded anyway.
    """
    if bias.array is not None and abs(bias.array.astype(float)).max(initial=0) <= _LARGEST_SMALL_BIAS:
        return sums.to(_F32) + bias.to(_F32).reshape(dims)
    return (sums + bias.reshape(dims)).to(_F32)


@converts("MatMulInteger")
def _matmul_integer(
    call: Call, a: Traced, b: Traced, a_zero: Traced | None = None, b_zero: Traced | None = None
) -> Traced:
    if a.dtype.is_float or b.dtype.is_float:
        raise Unimplemented(f"it is not supported for {a.dtype} and {b.dtype}")
    a_zero, b_zero = _per_row(a_zero or a.like(0), a), _per_column(b_zero or b.like(0))
    terms = math.prod(a.shape[-1:])
    if not (_is_known(b) and a.rank > 1 and b.rank > 1):
        return _integer_product("IntegerMatMul", terms, a, b, *_needed(a_zero, b_zero))
    check_broadcasts("b_zero_point", b_zero.shape, replaced(b.shape, b.rank - 2, 1))
    signed, shortfall = _as_signed(b, b_zero)
    sums = _integer_product("IntegerMatMul", terms, a, signed, *_needed(a_zero))
    if not shortfall:
        return sums
    return sums + reduce("Sum", a.to(DataType.s32) - a_zero.to(DataType.s32), [a.rank - 1], keep=True) * shortfall


@converts("QLinearMatMul")
def _qlinear_matmul(call: Call, *inputs: Traced) -> Traced:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = inputs
    if zero_point.dtype.is_float:
        raise Unimplemented(f"it is not supported for {zero_point.dtype}")
    factor = _per_row(a_scale.to(_F32), a) * _per_column(b_scale.to(_F32)) / _per_row(scale.to(_F32), a)
    sums = _matmul_integer(call, a, b, a_zero, b_zero)
    return rounded_steps(sums.to(_F32) * factor, _per_row(zero_point, a), zero_point.dtype)


@converts("ConvInteger")
def _conv_integer(
    call: Call, x: Traced, w: Traced, x_zero: Traced | None = None, w_zero: Traced | None = None
) -> Traced:
    attrs = convolution_attrs(call, x, w)
    x_zero, w_zero = (x_zero or x.like(0)).reshape(()), _per_column(along(w_zero or w.like(0), 0, w.rank))
    check_broadcasts("w_zero_point", w_zero.shape, w.shape)

    def product(weights: Traced, *zero_points: Traced) -> Traced:
        return _integer_product(
            "IntegerConvolution", math.prod(w.shape[1:]), x, weights, *_needed(*zero_points), **attrs
        )

    signed, shortfall = _as_signed(w, w_zero)
    if not _is_known(w) or (shortfall and attrs["groups"] != 1):
        return product(w, x_zero, w_zero)
    if not shortfall:
        return product(signed, x_zero)
    window_sums = product(full((1, *w.shape[1:]), 1, DataType.s8), x_zero)
    return product(signed, x_zero) + window_sums * along(shortfall, 1, x.rank)


@converts("QLinearConv")
def _qlinear_conv(call: Call, *inputs: Traced) -> Traced:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero_point, *biases = filter(None, inputs)
    sums = _conv_integer(call, x, w, x_zero, w_zero)
    reals = with_bias(sums, biases[0], (biases[0].size, *[1] * (x.rank - 2))) if biases else sums.to(_F32)
    factor = x_scale.reshape(()) * along(w_scale, 1, x.rank) / scale.reshape(())
    return rounded_steps(reals * factor, zero_point.reshape(()), zero_point.dtype)
