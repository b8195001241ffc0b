"""Better forms for the ops whose weights may change between calls, and so are neither folded nor packed ahead."""

from __future__ import annotations

import math

from dnnl_runtime.graph.building.algebra import along, concat, narrow
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.sizes.symbols import is_symbolic

MOST_WHOLE_BYTES = 16 << 20
_MOST_SLICES = 32
_COLUMNS = 192  # A multiple of the widths of the CPU's panels.


def norm_in_small_ops(norm: Traced) -> Traced:
    """After a convolution, one step over the channels takes the place of a batch norm's pass over the whole image."""
    x, gamma, beta, mean, variance = norm.inputs
    if x.kind != "Convolution" or x.dtype != "f32":
        return norm
    gain = (variance + norm.attrs["epsilon"]).apply("Sqrt").apply("Reciprocal") * gamma
    return (x - along(mean, 1, x.rank)) * along(gain, 1, x.rank) + along(beta, 1, x.rank)


def product_in_slices(result: Traced) -> Traced:
    """The CPU packs a product's weights into scratch memory. For a slice, that is small and stays in the cache."""
    product = result.before_reshape
    x, weights, *biases = product.inputs
    if weights.rank != 2 or is_symbolic(*weights.shape) or weights.dtype.nbytes(weights.size) <= MOST_WHOLE_BYTES:
        return result
    axis = 0 if product.attrs["transpose_b"] else 1
    count = min(math.ceil(2 * weights.dtype.nbytes(weights.size) / MOST_WHOLE_BYTES), _MOST_SLICES)
    columns, parts = weights.shape[axis], []
    width = math.ceil(columns / count / _COLUMNS) * _COLUMNS
    for start in range(0, columns, width):
        size = min(width, columns - start)
        own = [narrow(bias, -1, start, size) if bias.shape[-1:] == (columns,) else bias for bias in biases]
        parts.append(op("MatMul", x, narrow(weights, axis, start, size), *own, dtype=product.dtype, **product.attrs))
    return concat(parts, -1).reshape(result.shape)
