"""The first layer of BERT: the embeddings of words, positions and segments, added and normalized."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import arange, full, reduce
from dnnl_runtime.graph.building.layers import layer_norm
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.onnx.ops.microsoft.quantized import dequantized


@converts("com.microsoft.EmbedLayerNormalization")
def _embeddings(
    call: Call,
    ids: Traced,
    segment_ids: Traced | None,
    words: Traced,
    positions: Traced,
    segments: Traced | None,
    gamma: Traced,
    beta: Traced,
    mask: Traced | None = None,
    position_ids: Traced | None = None,
) -> Results:
    first, *others = (
        each.widened() for each in _rows(call, ids, position_ids, segment_ids, [words, positions, segments])
    )
    total = sum(others, first)
    return (
        layer_norm(total, 2, gamma, beta, call["epsilon"]).to(words.dtype),
        _lengths(ids, mask),
        total.to(words.dtype),
    )


@converts("com.microsoft.QEmbedLayerNormalization")
def _quantized_embeddings(call: Call, ids: Traced, segment_ids: Traced | None, *inputs: Traced) -> Results:
    """`inputs` holds the three tables, gamma and beta, then the mask, then five scales and five zero points."""
    rows = [*_rows(call, ids, None, segment_ids, inputs[:3]), None][:3]
    reals = []
    for tensor, scale, zero_point in zip((*rows, *inputs[3:5]), inputs[6:11], inputs[11:], strict=True):
        check(scale or not tensor, "segment_embedding needs its scale")
        reals += [dequantized(tensor, scale, zero_point)] if tensor else []
    first, *others, gamma, beta = reals
    return layer_norm(sum(others, first), 2, gamma, beta, call["epsilon"]), _lengths(ids, inputs[5])


def _rows(
    call: Call, ids: Traced, position_ids: Traced | None, segment_ids: Traced | None, tables: Sequence[Traced | None]
) -> list[Traced]:
    """Look up the word and position embeddings, and the segment embeddings if there is a table of them."""
    check(ids.rank == 2, f"input_ids has dims {ids.shape}, expected batch and length")
    check(bool(segment_ids) == bool(tables[2]), "segment_ids and segment_embedding go together")
    rows = []
    for indices, table in zip((ids, position_ids or arange(ids.shape[1]), segment_ids), tables, strict=True):
        if indices and table:
            check(table.rank == 2, f"an embedding has dims {table.shape}, expected a matrix")
            call.checks.indices(indices, table.shape[0], from_end=False)
            rows.append(op("Gather", table, indices, axis=0))
    return rows


def _lengths(ids: Traced, mask: Traced | None) -> Traced:
    return reduce("Sum", mask.equals(1).to(DataType.s32), [1]) if mask else full(ids.shape[:1], 0, DataType.s32)
