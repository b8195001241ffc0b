"""Lowering of matrix products."""

from __future__ import annotations

from functools import partial

from dnnl_runtime import api
from dnnl_runtime.graph.definition.functions import NARROW_MATMUL, wrapping
from dnnl_runtime.graph.definition.schemas.elementwise import broadcast
from dnnl_runtime.graph.lowering.kinds.quantized import of_product
from dnnl_runtime.graph.lowering.site import Lowering, Site, View
from dnnl_runtime.graph.program.values import BufferView


def _matmul(site: Site) -> BufferView:
    src, weights, *others = site.inputs
    is_row, is_column = src.ndims == 1, weights.ndims == 1
    rank = site.rank + is_row + is_column

    def matrix(value: BufferView, transposed: bool) -> BufferView:
        value = value.at_rank(rank)
        return value.transposed((*range(rank - 2), rank - 1, rank - 2)) if transposed else value

    def like_dst(value: BufferView) -> BufferView:
        return value.with_axes(value.ndims, is_column).with_axes(rank - 2, is_row)

    views: dict[str, View] = {
        "src": partial(matrix, transposed=site.attrs["transpose_a"] and not is_row),
        "weights": partial(matrix, transposed=site.attrs["transpose_b"] or is_column),
    }
    src, weights = views["src"](src), views["weights"](weights)
    dims = (*broadcast("the batch dims", src.dims[:-2], weights.dims[:-2]), src.dims[-2], weights.dims[-1])
    inputs = {"src": src, "weights": weights}
    if others[len(site.attrs.get("parameters", ())) :] and site.op.kind != "IntegerMatMul":
        inputs["bias"] = like_dst(others[0].at_rank(site.rank).compact())
    # Strides can express any transposition, so only constants and blocked layouts are worth a reorder.
    free = [name for name, value in inputs.items() if value.is_constant or value.layout.inner_blocks]
    quantized = of_product(site, views)
    keywords = quantized.keywords | wrapping(site.op)
    if site.op.kind == NARROW_MATMUL and site.attrs["quantize_src"]:
        keywords["quantize_src"] = site.attrs["quantize_src"]
    return site.run(api.matmul, inputs | quantized.inputs, dims, like_dst, free=free, **keywords)


LOWERINGS: dict[str, Lowering] = dict.fromkeys(("IntegerMatMul", "MatMul", NARROW_MATMUL), _matmul)
