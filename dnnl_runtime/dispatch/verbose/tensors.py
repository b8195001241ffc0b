"""The tensors of a problem, each as name:type:properties:kind:tag:strides:flags."""

from __future__ import annotations

import re

from dnnl_runtime import problems as p
from dnnl_runtime.dispatch.verbose.families import primitive_kind
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc, SparseDesc, Tag

_RNN = (
    "src_layer=src_layer src_iter=src_iter wei_layer=weights_layer wei_iter=weights_iter"
    " wei_peephole=weights_peephole wei_proj=weights_projection bias=bias"
    " dst_layer=dst_layer dst_iter=dst_iter"
)
_RNN_GRADIENTS = re.sub(r"(\w+)", r"diff_\1", _RNN)
_FUSED = "src_fused=intermediate wei_fused=depthwise_weights bia_fused=depthwise_bias!"
_PRODUCT = "src=src|diff_src wei=weights|diff_weights bia=bias|diff_bias! {} dst=dst|diff_dst"
_WINDOW = "src=src|diff_src dst=dst|diff_dst"
_LISTS = {
    "batch_normalization": "data=src diff=diff_src",
    "binary": "src=src0 src=src1 src=src2 dst",
    "convolution": _PRODUCT.format(""),
    "convolution_depthwise": _PRODUCT.format(_FUSED),
    "deconvolution": _PRODUCT.format(""),
    "eltwise": "data=src|dst diff=diff_src",
    "group_normalization": "src dst=dst|diff_dst diff_src",
    "grouped_matmul": "src wei=weights ends bia=bias dst",
    "inner_product": _PRODUCT.format(""),
    "layer_normalization": "src dst=dst|diff_dst stats=variance! scale shift=shift|diff_shift"
    " diff_src diff_scale diff_shift",
    "lrn": "data=src diff=diff_src",
    "matmul": "src wei=weights bia=bias dst",
    "pooling": f"{_WINDOW} ws=workspace",
    "prelu": "data=src wei=weights diff=diff_src diff_wei=diff_weights",
    "reorder": "src dst",
    "resampling": _WINDOW,
    "rnn": _RNN,
    "rnn_backward": re.sub(r"=(\w+)", r"=\1|diff_\1", _RNN) + f" {_RNN_GRADIENTS}",
    "shuffle": "data=src|diff_src",
    "softmax": "src=src|diff_src dst diff_dst",
}
"""The tensors that oneDNN logs for each kind, as label=our|names. One marked with ! is listed even if absent."""


def tensors(asked: p.Problem, actual: p.Problem) -> str:
    descs, items = _descs(actual), []
    asked_as_any = {name for name, desc in asked.tensors.items() if desc.is_any}
    usual = " ".join(f"{name.partition('s[')[0]}={name}" for name in descs if not name.startswith("sizes["))
    for item in (_LISTS.get(actual.kind) or _LISTS.get(primitive_kind(actual), usual)).split():
        label, _, names = item.rstrip("!").partition("=")
        if name := next((name for name in (names or label).split("|") if name in descs), None):
            items.append(f"{label}:{_text(descs[name], name in asked_as_any)}{_bias_mask(actual, name)}")
        elif item.endswith("!"):
            items.append(f"{label}:undef::undef:::")
    return " ".join(items)


def tag_of(desc: MemoryDesc) -> str:
    """Return the layout's tag or, if it has gaps, the order of its axes. A scalar is logged as one element."""
    return desc.tag or str(Tag(desc.order, desc.inner_blocks)) or "a"


def strides_of(desc: MemoryDesc) -> str:
    """Format the strides, or return "" if the tag implies them."""
    return "" if desc.tag else "x".join("*" if stride == RUNTIME_DIM else str(stride) for stride in desc.strides)


def mask_of(desc: MemoryDesc) -> int:
    """Return a mask with a bit for each axis along which the tensor is not broadcast."""
    return sum(1 << axis for axis, extent in enumerate(desc.dims) if extent != 1)


def _descs(problem: p.Problem) -> dict[str, MemoryDesc | SparseDesc]:
    sparse = {name: desc for name, desc in vars(problem).items() if isinstance(desc, SparseDesc)}
    return {**problem.quantizable, **sparse}


def _text(desc: MemoryDesc | SparseDesc, was_any: bool) -> str:
    if isinstance(desc, SparseDesc):
        return f"{desc.dtype}::sparse:{desc.encoding}::f0"
    if desc.is_any:
        return f"{desc.dtype}:a:any:any::f0"
    properties = "a" * was_any + "p" * desc.is_padded + "0" * bool(desc.offset0)
    return f"{desc.dtype}:{properties}:blocked:{tag_of(desc)}:{strides_of(desc)}:f0"


def _bias_mask(problem: p.Problem, name: str) -> str:
    is_broadcast = name == "bias" and primitive_kind(problem).endswith("matmul")
    return f"_mask{mask_of(problem.tensors[name])}" if is_broadcast else ""
