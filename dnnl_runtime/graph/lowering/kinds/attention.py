"""Attention."""

from __future__ import annotations

from dnnl_runtime import api
from dnnl_runtime.graph.lowering.site import Lowering, Site
from dnnl_runtime.graph.program.values import Value
from dnnl_runtime.graph.sizes.layouts import dense
from dnnl_runtime.graph.sizes.symbols import fixed, hint


def _attention(site: Site) -> Value:
    query, key, value, *mask = site.inputs
    fixed(dim for each in (query, key, value) for dim in each.dims[1::2])
    inputs = {"query": query, "key": key, "value": value}
    if mask:
        inputs["mask"] = mask[0].at_rank(4).compact()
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
    }
    return site.call(api.attention, inputs, {"dst": dst}, chain=site.chain(), **keywords)[0]


LOWERINGS: dict[str, Lowering] = {"Attention": _attention}
