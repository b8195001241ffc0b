"""The matrix product, and attention."""

from __future__ import annotations

from functools import partial

from dnnl_runtime import api
from dnnl_runtime.graph.definition.functions import wrapping
from dnnl_runtime.graph.definition.schemas.elementwise import broadcast
from dnnl_runtime.graph.lowering.kinds.quantized import of_product
from dnnl_runtime.graph.lowering.site import Lowering, Site, View
from dnnl_runtime.graph.program.values import Value
from dnnl_runtime.graph.sizes.layouts import dense
from dnnl_runtime.graph.sizes.symbols import fixed, hint


def _matmul(site: Site) -> Value:
    src, weights, *others = site.inputs
    is_row, is_column = src.ndims == 1, weights.ndims == 1
    rank = site.rank + is_row + is_column

    def matrix(value: Value, transposed: bool) -> Value:
        value = value.at_rank(rank)
        return value.transposed((*range(rank - 2), rank - 1, rank - 2)) if transposed else value

    def like_dst(value: Value) -> Value:
        return value.with_axes(value.ndims, is_column).with_axes(rank - 2, is_row)

    views: dict[str, View] = {
        "src": partial(matrix, transposed=site.attrs["transpose_a"] and not is_row),
        "weights": partial(matrix, transposed=site.attrs["transpose_b"] or is_column),
    }
    src, weights = views["src"](src), views["weights"](weights)
    dims = (*broadcast("the batch dims", src.dims[:-2], weights.dims[:-2]), src.dims[-2], weights.dims[-1])
    inputs = {"src": src, "weights": weights}
    if others and site.op.kind == "MatMul":
        inputs["bias"] = like_dst(others[0].at_rank(site.rank).compact())
    # Strides say any transposition, so only constants and blocks are worth a reorder.
    free = [name for name, value in inputs.items() if value.is_constant or value.layout.inner_blocks]
    quantized = of_product(site, views)
    keywords = quantized.keywords | wrapping(site.op)
    return site.run(api.matmul, inputs | quantized.inputs, dims, like_dst, free=free, **keywords)


def _attention(site: Site) -> Value:
    query, key, value, *mask = site.inputs
    fixed(dim for each in (query, key, value) for dim in each.dims[1::2])
    inputs = {"query": query, "key": key, "value": value}
    if mask:
        inputs["mask"] = mask[0].at_rank(4).compact()
    # Heads that were cut from rows are joined into rows again, which then moves nothing.
    strides = query.layout.strides
    dst = dense(site.dims, site.dtype, (0, 2, 1, 3) if hint(strides[2]) > hint(strides[1]) else None)
    scale, causal = site.attrs["scale"], site.attrs["causal"] != "none" and site.attrs["causal"]
    keywords = {
        "scale": scale,
        "query_scale": site.attrs["query_scale"],
        "causal": causal,
        "softmax": None if site.attrs["softmax"] == "none" else site.attrs["softmax"],
    }
    return site.call(api.attention, inputs, {"dst": dst}, chain=site.chain(), **keywords)[0]


LOWERINGS: dict[str, Lowering] = {"Attention": _attention, "IntegerMatMul": _matmul, "MatMul": _matmul}
