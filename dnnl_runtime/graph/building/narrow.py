"""Products and dequantization for 4-bit and 8-bit weights with grouped scales, which stay narrow when compiled."""

from __future__ import annotations

import math

import numpy as np

from dnnl_runtime.errors import check
from dnnl_runtime.files import release
from dnnl_runtime.graph.building.algebra import narrow, pad, reduce, repeat, stack, swap_axes
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.sizes.layouts import replaced
from dnnl_runtime.layout import DataType

_LEAST_FAST_GROUP = 8


def unpacked(packed: Traced, bits: int, *, signed: bool = False) -> Traced:
    """Unpack bytes into fields of 2, 4 or 8 bits along the last axis, low bits first. 2-bit fields become u4."""
    if bits == 8:
        return packed.wrapped(DataType.s8 if signed else DataType.u8)
    if bits == 4:
        return op("Unpack", packed, dtype=DataType.s4 if signed else DataType.u4)
    fields = [packed.apply("ShiftRight", shift).apply("BitwiseAnd", 3) for shift in range(0, 8, 2)]
    return stack(fields, packed.rank).reshape((*packed.shape[:-1], 4 * packed.shape[-1])).to(DataType.u4)


def narrow_matmul(
    x: Traced,
    weights: Traced,
    scales: Traced,
    zero_points: Traced | None = None,
    *,
    offsets: Traced | None = None,
    bias: Traced | None = None,
    quantize_src: bool = False,
) -> Traced:
    """Multiply x [..., k] by the transpose of `(weights - zero_points) * scales + offsets`, in the type of x.

    The weights are [n, k] integers of 4 or 8 bits, whose rows may be padded beyond k. Scales, zero points and offsets
    are [n, groups], with equal groups along k; there may also be a single zero point. `quantize_src` permits rounding x
    to 8 bits in the same groups.
    """
    (_, depth), groups = weights.shape, scales.shape[1]
    check(groups and not depth % groups, f"{groups} groups of scales do not divide the {depth} weights of a row")
    x = pad(x, [0] * x.rank, replaced((0,) * x.rank, -1, depth - x.shape[-1]), "constant")
    real = dequantized_in_blocks(weights, scales, zero_points, 1, depth // groups, x.dtype)
    permission = depth // groups * quantize_src
    dtype = x.wide_dtype if offsets else x.dtype
    result = op("MatMul", x, real, bias, dtype=dtype, transpose_b=True, quantize_src=permission)
    if not offsets:
        return result
    # Add the offsets separately. Turning one into a zero point would divide by its scale, which may be 0.
    sums = reduce("Sum", x.widened().reshape((*x.shape[:-1], groups, depth // groups)), [x.rank])
    return (result + op("MatMul", sums, swap_axes(offsets.widened()))).to(x.dtype)


def dequantized_in_blocks(
    stored: Traced, scales: Traced, zero_points: Traced | None, axis: int, block: int, dtype: DataType
) -> Traced:
    """Return `(stored - zero_points) * scales`, with parameters per block along an axis. The last may be short."""
    extent, parameters = stored.shape[axis], [_compact(scales), *filter(None, [zero_points])]
    parameters = [each.to(DataType.s8) if each.dtype in ("s4", "u4") else each for each in parameters]
    if extent % block:
        common = math.gcd(extent, block)
        common = common if common >= _LEAST_FAST_GROUP else 1
        parameters = [
            narrow(repeat(each, axis, block // common), axis, 0, extent // common) if each.size > 1 else each
            for each in parameters
        ]
        block = common
    groups = replaced((1,) * stored.rank, axis, block)
    return op("DynamicDequantize", stored, *parameters, dtype=dtype, qtype="per_group", group_shape=groups)


def _compact(scales: Traced) -> Traced:
    """Store f32 scales in 16 bits if that is exact, as it is when the weights were quantized from a 16-bit model."""
    array = scales.before_views.array
    if array is None or scales.dtype != "f32" or scales.is_small:
        return scales
    used_bits = int(np.bitwise_or.reduce(array.view(np.uint32), axis=None))
    dtype = DataType.f32
    if not used_bits & 0xFFFF:
        dtype = DataType.bf16
    elif not used_bits & 0x1FFF:
        with np.errstate(over="ignore"):
            dtype = DataType.f16 if np.array_equal(array.astype(np.float16), array) else dtype
    release(array)
    return scales.to(dtype)
