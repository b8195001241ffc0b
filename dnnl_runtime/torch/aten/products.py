"""Matrix products and attention."""

from __future__ import annotations

import math

from dnnl_runtime.graph.layouts import unmerged_rows
from dnnl_runtime.graph.symbols import same
from dnnl_runtime.torch.aten.arithmetic import scaled
from dnnl_runtime.torch.aten.builder import Builder, Tensor
from dnnl_runtime.torch.aten.numbers import combine
from dnnl_runtime.torch.aten.table import converts, require


@converts("mm.default", "bmm.default", "mv", "dot")
def _multiply(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return b.reshape(matmul(b, *_unflattened(b, x, y)), b.dims)


@converts("addmm.default", "baddbmm.default")
def _multiply_add(b: Builder, addend: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Tensor:
    if beta == alpha == 1 and len(addend.shape) == 1:
        return b.reshape(matmul(b, *_unflattened(b, x, y), addend), b.dims)
    product = scaled(b, _multiply(b, x, y), alpha)
    assert isinstance(product, Tensor)
    return combine(b, "Add", product, scaled(b, addend, beta), b.dtype) if beta else product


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
    require(b.dtype.is_float, "it multiplies integers, whose sums PyTorch wraps")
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
