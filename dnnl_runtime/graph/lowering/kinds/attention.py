"""Attention."""

from __future__ import annotations

from dnnl_runtime import api
from dnnl_runtime.graph.lowering.site import Lowering, Site
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import dense
from dnnl_runtime.graph.sizes.symbols import fixed, hint, same
from dnnl_runtime.layout import DataType


def _attention(site: Site) -> BufferView:
    """Rewriting may have added a window, and score terms whose operands stand before the mask."""
    query, key, value, *others = site.inputs
    lengths = {"lengths": site.cast(others.pop(), DataType.s32)} if site.attrs.get("has_lengths") else {}
    others, terms = [each.at_rank(4).compact() for each in others], site.attrs.get("score_terms", ())
    count = max((term.parameter for term in terms if term.op == "input"), default=0)
    terms = [t._replace(dtype=others[t.parameter - 1].dtype) if t.op == "input" and t.parameter else t for t in terms]
    fixed(dim for each in (query, key, value) for dim in each.dims[1::2])
    # A decoder's step has a kernel of its own. Over a cache, the comparison becomes a guard that keeps the two apart.
    if (hint(query.dims[2]) if same(query.dims[2], key.dims[2]) else query.dims[2]) == 1:
        fixed(query.dims[2:3])
        site.factor_dtype = None  # Converting a cache would take longer than reading it.
    inputs = {"query": query, "key": key, "value": value, **lengths}
    inputs |= zip((*(f"score_operands[{number}]" for number in range(count)), "mask"), others, strict=False)
    # Heads that were cut from rows are joined into rows again, which then moves nothing.
    strides, by_token = query.layout.strides, (0, 2, 1, 3)
    is_by_token = site.wanted_order == by_token or hint(strides[2]) > hint(strides[1])
    dst = dense(site.dims, site.dtype, by_token if is_by_token else None)
    scale, causal = site.attrs["scale"], site.attrs["causal"] != "none" and site.attrs["causal"]
    keywords = {
        "scale": scale,
        "query_scale": site.attrs["query_scale"],
        "causal": causal,
        "softmax": None if site.attrs["softmax"] == "none" else site.attrs["softmax"],
        "window": site.attrs["window"] or None,
        "score_terms": terms,
    }
    return site.call(api.attention, inputs, {"dst": dst}, chain=site.chain(), **keywords)[0]


LOWERINGS: dict[str, Lowering] = {"Attention": _attention}
