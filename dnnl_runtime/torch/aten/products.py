"""Matrix products and attention."""

from __future__ import annotations

import math
from typing import Any

from dnnl_runtime.graph.building.algebra import where
from dnnl_runtime.graph.building.layers import attention, matmul
from dnnl_runtime.graph.building.traced import Traced, constant, op_with_outputs
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.numbers import cast, combine
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

_INTEGER_PRODUCT = "it multiplies integers"
# With fewer multiplications per matrix, `baddbmm` uses its own loop, which reads operands scaled by 0.
_LEAST_FOR_BLAS = 400


@converts("mm.default", "bmm.default", "mv", "dot")
def product(call: AtenCall, x: Traced, y: Traced, bias: Traced | None = None, dtype: DataType | None = None) -> Traced:
    require(call.dtype.is_float, _INTEGER_PRODUCT)
    return matmul(x, y, bias, dtype=dtype)


@converts("addmm.default", "baddbmm.default")
def _multiply_add(call: AtenCall, addend: Traced, x: Traced, y: Traced, beta: float, alpha: float) -> Traced:
    """Compute beta * addend + alpha * x @ y, rounded once. As in BLAS, NaN in a term scaled by 0 is ignored."""
    require(call.dtype.is_float, _INTEGER_PRODUCT)
    require(abs(alpha) != math.inf, "its alpha is infinite")
    require(alpha != 0 or call.dtype == "f32", "with an alpha of 0, it depends on the processor whether NaN spreads")
    if alpha == 0 and (len(call.dims) == 2 or math.prod(x.shape[1:]) * y.shape[2] >= _LEAST_FOR_BLAS):
        return (combine("Multiply", addend, beta, call.dtype) if beta else constant(0, call.dtype)).expand(call.dims)
    if beta == alpha == 1 and addend.rank == 1:
        return product(call, x, y, addend)
    # The rest is done in the matmul's own shape, so that no reshape prevents fusion.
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
    result = attention(query, key, value, mask, scale, "top_left" if is_causal else "none")
    if call.used == {0}:
        return [result]
    result, log_totals = op_with_outputs(2, result.kind, result.inputs, dict(result.attrs))
    return [result, where(log_totals.differs(-math.inf), log_totals, 0)]  # PyTorch gives 0 for a fully masked query.


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_gradients(call: AtenCall, gradient: Traced, *rest: Any) -> list[Traced]:
    query, key, value, result, log_totals, dropout, is_causal, mask, scale = rest
    require(not dropout, "it has dropout")
    forward = attention(query, key, value, mask, scale, "top_left" if is_causal else "none")
    attrs = {name: forward.attrs[name] for name in ("scale", "causal")}
    return op_with_outputs(3, "AttentionBackward", (query, key, value, result, log_totals, gradient, mask), attrs)
