"""Lowering of attention and its gradient."""

from __future__ import annotations

from dnnl_runtime import api
from dnnl_runtime.graph.definition.logical_tensor import known_dtype
from dnnl_runtime.graph.lowering.site import Lowering, Site
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import Dims, Layout, dense
from dnnl_runtime.graph.sizes.symbols import fixed, hint, same
from dnnl_runtime.layout import DataType

_BY_TOKEN = (0, 2, 1, 3)


def _attention(site: Site) -> list[BufferView]:
    """Lower attention. Rewriting may have added a window, and score terms whose operands precede the mask."""
    query, key, value, *others = site.inputs
    lengths = {"lengths": site.cast(others.pop(), DataType.s32)} if site.attrs.get("has_lengths") else {}
    others, terms = [each.at_rank(4).compact() for each in others], site.attrs.get("score_terms", ())
    count = max((term.parameter for term in terms if term.op == "input"), default=0)
    terms = [t._replace(dtype=others[t.parameter - 1].dtype) if t.op == "input" and t.parameter else t for t in terms]
    fixed(dim for each in (query, key, value) for dim in each.dims[1::2])
    # A single query, as in decoding, has its own kernel. With a cache, this comparison becomes a guard that gives
    # decoding and prefill separate compilations.
    if len(site.op.outputs) == 1 and (hint(query.dims[2]) if same(query.dims[2], key.dims[2]) else query.dims[2]) == 1:
        fixed(query.dims[2:3])
        site.factor_dtype = None  # Converting a cache would take longer than reading it.
    inputs = {"query": query, "key": key, "value": value, **lengths}
    addends = dict(zip((*(f"score_operands[{number}]" for number in range(count)), "mask"), others, strict=False))
    inputs |= {name: _in_rows(site, each) if each.is_constant else each for name, each in addends.items()}
    outputs = {"dst": _like(query, site.dims, site.dtype, site.wanted_order == _BY_TOKEN)}
    if is_training := len(site.op.outputs) > 1:
        outputs["statistics"] = dense(site.dims[:3], DataType.f64 if query.dtype == "f64" else DataType.f32)
    scale, causal = site.attrs["scale"], site.attrs["causal"] != "none" and site.attrs["causal"]
    keywords = {
        "scale": scale,
        "query_scale": site.attrs["query_scale"],
        "causal": causal,
        "softmax": None if site.attrs["softmax"] == "none" else site.attrs["softmax"],
        "window": site.attrs["window"] or None,
        "score_terms": terms,
        "prop_kind": "forward_training" if is_training else "forward_inference",
    }
    return site.call(api.attention, inputs, outputs, chain=site.chain(), **keywords)


def _in_rows(site: Site, constant: BufferView) -> BufferView:
    """Make a constant bias contiguous along the keys. One from a relative position table arrives transposed."""
    is_strided = constant.dims[-1] > 1 and not constant.layout.inner_blocks and constant.layout.strides[-1] != 1
    return site.builder.convert(constant, dense(constant.dims, constant.dtype), site.name) if is_strided else constant


def _attention_backward(site: Site) -> list[BufferView]:
    names = ("query", "key", "value", "dst", "statistics", "diff_dst", "mask")
    inputs = {
        n: each.at_rank(4).compact() if n == "mask" else each for n, each in zip(names, site.inputs, strict=False)
    }
    fixed(dim for each in site.inputs[:3] for dim in each.dims[1::2])
    pairs = zip(names, site.op.outputs, strict=False)
    outputs = {f"diff_{name}": _like(inputs[name], tensor.shape, known_dtype(tensor)) for name, tensor in pairs}
    keywords = {
        "causal": site.attrs["causal"] != "none" and site.attrs["causal"],
        "window": site.attrs["window"] or None,
    }
    return site.call(api.attention_backward, inputs, outputs, scale=site.attrs["scale"], **keywords)


def _like(source: BufferView, dims: Dims, dtype: DataType, is_by_token: bool = False) -> Layout:
    """Lay out a result token-major if the source is, so that merging the heads afterwards needs no copy."""
    strides = source.layout.strides
    return dense(dims, dtype, _BY_TOKEN if is_by_token or hint(strides[2]) > hint(strides[1]) else None)


LOWERINGS: dict[str, Lowering] = {"Attention": _attention, "AttentionBackward": _attention_backward}
