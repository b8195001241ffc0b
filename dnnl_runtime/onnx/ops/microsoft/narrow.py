"""Products and lookups whose weights are packed in blocks of 2, 4 or 8 bits."""

from __future__ import annotations

import numpy as np

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.building.algebra import axis_of, full, narrow
from dnnl_runtime.graph.building.narrow import dequantized_in_blocks, narrow_matmul, unpacked
from dnnl_runtime.graph.building.traced import Traced, constant, op
from dnnl_runtime.graph.sizes.layouts import Dims, replaced
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts

_MAY_QUANTIZE_SRC = 4


@converts("com.microsoft.MatMulNBits")
def _matmul_n_bits(
    call: Call,
    a: Traced,
    b: Traced,
    scales: Traced,
    zero_points: Traced | None = None,
    g_idx: Traced | None = None,
    bias: Traced | None = None,
) -> Traced:
    k, n, (bits, block) = call["K"], call["N"], _bits_and_block(call)
    if call["weight_prepacked"]:
        raise Unimplemented("its weights are packed for one of ONNX Runtime's CUDA kernels (weight_prepacked)")
    check(k > 0 and n > 0, f"K is {k} and N {n}, expected 1 or more")
    check(a.rank and a.shape[-1] == k, f"A has dims {a.shape}, but K is {k}")
    check(not bias or bias.shape == (n,), f"the bias has dims {bias and bias.shape}, expected {(n,)}")
    if not b.size:  # Empty weights stand for an omitted projection.
        return (bias or full((), 0, a.dtype)).expand((*a.shape[:-1], n))
    groups = -(-k // block)
    if g_idx and not (g_idx.array is not None and np.array_equal(g_idx.array[:k], np.arange(k) // block)):
        raise Unimplemented("g_idx is supported only as a constant that leaves each weight in its own block")
    weights = unpacked(_shaped("B", b, (n, groups * block * bits // 8)), bits)
    if zero_points and zero_points.dtype.is_float:
        zero_points = _shaped("zero_points", zero_points, (n, groups))
    else:
        zero_points = _packed_zero_points(zero_points, (n, groups), bits)
    may_quantize = call["accuracy_level"] == _MAY_QUANTIZE_SRC
    scales = _shaped("scales", scales, (n, groups))
    return narrow_matmul(a, weights, scales, zero_points, bias=bias, quantize_src=may_quantize)


@converts("com.microsoft.GatherBlockQuantized")
def _gather_block_quantized(
    call: Call, data: Traced, indices: Traced, scales: Traced, zero_points: Traced | None = None
) -> Traced:
    """Gather rows from block-quantized data. An out-of-range index gives zeros."""
    (bits, block), axis = _bits_and_block(call), axis_of(call["quantize_axis"], data.rank)
    gather_axis, is_packed = axis_of(call["gather_axis"], data.rank), data.dtype == "u8"
    check(not is_packed or gather_axis == 0, f"gather_axis is {gather_axis}, and u8 data needs 0")
    stored = unpacked(data, bits) if is_packed else data
    dims = replaced(stored.shape, axis, (stored.shape[axis] + block - 1) // block)
    check(scales.shape == dims, f"the scales have dims {scales.shape}, expected {dims}")
    if is_packed:
        zero_points = _packed_zero_points(zero_points, dims, bits)
    elif zero_points:
        check(zero_points.shape == dims, f"the zero points have dims {zero_points.shape}, expected {dims}")
    table = dequantized_in_blocks(stored, scales, zero_points, axis, block, scales.dtype)
    return op("Gather", table, indices, axis=gather_axis)


def _bits_and_block(call: Call) -> tuple[int, int]:
    bits, block = call["bits"], call["block_size"]
    check(bits in (2, 4, 8), f"bits is {bits}, expected 2, 4 or 8")
    check(block > 0 and not block * bits % 8, f"block_size is {block}, expected a block that fills whole bytes")
    return bits, block


def _shaped(name: str, x: Traced, dims: Dims) -> Traced:
    """Reshape an input to `dims`. Older files store scales and zero points as flat vectors."""
    check(x.size == np.prod(dims), f"{name} has dims {x.shape}, expected as many elements as {dims} has")
    return x.reshape(dims)


def _packed_zero_points(packed: Traced | None, dims: Dims, bits: int) -> Traced:
    """Unpack zero points, whose rows each start in a new byte. The default is the middle of the range."""
    if not packed:
        return constant(1 << bits - 1, DataType.u8)
    packed = _shaped("zero_points", packed, replaced(dims, -1, -(-dims[-1] * bits // 8)))
    return narrow(unpacked(packed, bits).to(DataType.u8), len(dims) - 1, 0, dims[-1])
