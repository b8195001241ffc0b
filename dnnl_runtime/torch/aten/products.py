"""Matrix products and attention."""

from __future__ import annotations

import math

from dnnl_runtime.graph.sizes.layouts import unmerged_rows
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.builder import Builder, Tensor
from dnnl_runtime.torch.aten.numbers import combine, widened
from dnnl_runtime.torch.aten.table import converts, require

_INTEGER_PRODUCT = "it multiplies integers"
_LEAST_FOR_BLAS = 400  # With fewer multiplications in a matrix, `baddbmm` has a loop of its own, which reads all.


@converts("mm.default", "bmm.default", "mv", "dot")
def _multiply(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return b.reshape(matmul(b, *_unflattened(b, x, y)), b.dims)


@converts("addmm.default", "baddbmm.default")
def _multiply_add(b: Builder, addend: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Tensor:
    """The result is rounded once. As in BLAS, what is scaled by 0 is not read, so NaN there does no harm."""
    require(b.dtype.is_float, _INTEGER_PRODUCT)
    require(abs(alpha) != math.inf, "its alpha is infinite")
    require(
        alpha != 0 or b.dtype == DataType.f32, "with an alpha of 0, it depends on the processor whether NaN spreads"
    )
    if alpha == 0 and (len(b.dims) == 2 or math.prod(x.shape[1:]) * y.shape[2] >= _LEAST_FOR_BLAS):
        return b.expand(combine(b, "Multiply", addend, beta, b.dtype) if beta else b.constant(0, b.dtype), b.dims)
    x, y = _unflattened(b, x, y)
    if beta == alpha == 1 and len(addend.shape) == 1:
        return b.reshape(matmul(b, x, y, addend), b.dims)
    with b.unshared():  # No reshape may part the product from its post-ops either.
        result = matmul(b, x, y)
        if alpha != 1:
            result = combine(b, "Multiply", result, alpha, b.dtype)
        if beta:
            if len(addend.shape) == len(b.dims) and not same(addend.shape[0], 1):
                addend = b.reshape(addend, (*result.shape[: 1 - len(b.dims)], *addend.shape[1:]))
            if beta != 1:
                addend = b.op("Multiply", addend, widened(b, beta), dtype=DataType.f32)
            result = b.op("Add", result, addend, dtype=b.dtype)
    return b.reshape(result, b.dims)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    mask: Tensor | None = None,
    scale: float | None = None,
) -> list[Tensor]:
    require(not dropout, "it has dropout")
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    return [b.op("Attention", query, key, value, mask, scale=scale, causal="top_left" if is_causal else "none")]


def matmul(b: Builder, x: Tensor, y: Tensor, bias: Tensor | None = None) -> Tensor:
    require(b.dtype.is_float, _INTEGER_PRODUCT)
    rank = len(y.shape)
    origin = b.origin(y, "StaticTranspose")
    if origin and origin.attrs["order"] == (*range(rank - 2), rank - 1, rank - 2):
        return b.op("MatMul", x, origin.inputs[0], bias, transpose_b=True)
    return b.op("MatMul", x, y, bias)


def _unflattened(b: Builder, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """ATen merges the leading axes before a product and splits them after it, which would hide chains from fusion."""
    whole_x, whole_y = b.before_reshape(x), b.before_reshape(y)
    if len(x.shape) == len(y.shape) == 2 and (dims := unmerged_rows(whole_x.shape, x.shape[1])):
        return b.reshape(x, dims), y
    for batch in (whole.shape[:-2] for whole in (whole_x, whole_y) if len(x.shape) == 3):
        if len(batch) > 1 and same(math.prod(batch), x.shape[0]):
            return b.reshape(x, (*batch, *x.shape[1:])), b.reshape(y, (*batch, *y.shape[1:]))
    return x, y
