"""Matrix products and attention."""

from __future__ import annotations

import math
from typing import Any

from dnnl_runtime.graph.building.layers import attention, matmul
from dnnl_runtime.graph.building.traced import Traced, constant
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.live_weights import product_in_slices
from dnnl_runtime.torch.aten.numbers import cast, combine
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

_INTEGER_PRODUCT = "it multiplies integers"
_LEAST_FOR_BLAS = 400  # With fewer multiplications in a matrix, `baddbmm` has a loop of its own, which reads all.


@converts("mm.default", "bmm.default", "mv", "dot")
def product(call: AtenCall, x: Traced, y: Traced, bias: Traced | None = None, dtype: DataType | None = None) -> Traced:
    require(call.dtype.is_float, _INTEGER_PRODUCT)
    result = matmul(x, y, bias, dtype=dtype)
    is_packed_each_time = call.options.engine.is_host and not call.options.frozen
    return product_in_slices(result) if is_packed_each_time else result


@converts("addmm.default", "baddbmm.default")
def _multiply_add(call: AtenCall, addend: Traced, x: Traced, y: Traced, beta: float, alpha: float) -> Traced:
    """The result is rounded once. As in BLAS, what is scaled by 0 is not read, so NaN there does no harm."""
    require(call.dtype.is_float, _INTEGER_PRODUCT)
    require(abs(alpha) != math.inf, "its alpha is infinite")
    require(alpha != 0 or call.dtype == "f32", "with an alpha of 0, it depends on the processor whether NaN spreads")
    if alpha == 0 and (len(call.dims) == 2 or math.prod(x.shape[1:]) * y.shape[2] >= _LEAST_FOR_BLAS):
        return (combine("Multiply", addend, beta, call.dtype) if beta else constant(0, call.dtype)).expand(call.dims)
    if beta == alpha == 1 and addend.rank == 1:
        return product(call, x, y, addend)
    # The rest is done on the product's own axes, so that no reshape parts the two.
    result = product(call, x, y, dtype=DataType.f32).before_reshape
    result = result if alpha == 1 else result * cast(alpha, DataType.f32)
    if beta:
        if addend.rank == len(call.dims) and not same(addend.shape[0], 1):
            addend = addend.reshape((*result.shape[: 1 - len(call.dims)], *addend.shape[1:]))
        if beta != 1:
            addend = addend.apply("Multiply", cast(beta, DataType.f32), dtype=DataType.f32)
        result = result.apply("Add", addend, dtype=DataType.f32)
    return result.to(call.dtype).reshape(call.dims)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _attention(call: AtenCall, query: Traced, key: Traced, value: Traced, *options: Any) -> list[Traced]:
    dropout, is_causal, mask, scale = options
    require(not dropout, "it has dropout")
    return [attention(query, key, value, mask, scale, "top_left" if is_causal else "none")]
