"""The matrix product, and attention."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime.errors import check
from dnnl_runtime.graph.definition.logical_tensor import Dims
from dnnl_runtime.graph.definition.schemas.base import WRAP, Attrs, Schema, first_type, flag, number, one_of, whole
from dnnl_runtime.graph.definition.schemas.elementwise import broadcast, check_broadcasts
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems.attention import ATTENTION_SOFTMAXES


def product_type(dtypes: Sequence[DataType]) -> DataType:
    return next((dtype for dtype in dtypes[:2] if dtype.is_float), DataType.s32)


def _matmul_shape(attrs: Attrs, src: Dims, weights: Dims, bias: Dims | None = None) -> Dims:
    """Follow NumPy: a vector is a row on the left or a column on the right, and the result drops the added axis."""
    both = f"src has dims {src} and weights {weights}"
    check(src and weights, f"{both}; neither may be a scalar")
    *rows, depth = src[-2:][::-1] if attrs["transpose_a"] else src[-2:]
    other_depth, *columns = weights[-2:][::-1] if attrs["transpose_b"] else weights[-2:]
    check(depth == other_depth, f"{both}; src has {depth} columns, but the weights have {other_depth} rows")
    dst = (*broadcast("the batch dims", src[:-2], weights[:-2]), *rows, *columns)
    block = attrs.get("quantize_src", 0)
    check(block >= 0, f"quantize_src is {block}, expected the size of a block, or 0")
    if bias is not None:
        check_broadcasts("bias", bias, dst)
    return dst


def _integer_matmul_shape(attrs: Attrs, src: Dims, weights: Dims, src_zps: Dims = (), weights_zps: Dims = ()) -> Dims:
    check_broadcasts("src_zps", src_zps, src)
    check_broadcasts("weights_zps", weights_zps, weights)
    return _matmul_shape(attrs, src, weights)


def _attention_shape(attrs: Attrs, query: Dims, key: Dims, value: Dims, *others: Dims) -> Dims:
    """With the attribute `has_lengths`, the last input is the lengths, whether there is a mask or not."""
    masks = others[: len(others) - attrs["has_lengths"]]
    check(len(masks) == len(others) - attrs["has_lengths"] <= 1, "the input lengths goes with has_lengths")
    for lengths in others[len(masks) :]:
        check(lengths == query[:1], f"lengths has dims {lengths}, expected {query[:1]}")
    check(attrs["window"] >= 0, f"window is {attrs['window']}, expected 1 or more, or 0 for none")
    all_three = f"query has dims {query}, key {key} and value {value}"
    check(len(query) == len(key) == len(value) == 4, f"{all_three}, expected batch, heads, length and depth")
    check(
        query[3] == key[3] and key[:3] == value[:3], f"{all_three}; key needs the query's depth, and value's other dims"
    )
    check(key[1] and not query[1] % key[1], f"{all_three}; the heads of key must divide the query's")
    check_broadcasts("the batch of key", key[:1], query[:1])
    for mask in masks:
        check_broadcasts("mask", mask, (*query[:3], key[2]))
    return (*query[:3], value[3])


def _attention_gradient_shapes(attrs: Attrs, query: Dims, key: Dims, value: Dims, *others: Dims) -> list[Dims]:
    dst = _attention_shape({**attrs, "has_lengths": False}, query, key, value, *others[3:])
    for name, dims, expected in zip(("dst", "statistics", "diff_dst"), others, (dst, dst[:3], dst), strict=False):
        check(dims == expected, f"{name} has dims {dims}, expected {expected}")
    return [query, key, value]


_MASKING = {"scale": number(), "causal": one_of("none", "top_left", "bottom_right"), "window": whole(0)}
_ACCUMULATION = one_of("strict", "relaxed", "any", "f32", "f16", "s32")
"""A mode permits narrower accumulators but never requires them, so strict accumulation satisfies every mode."""
_TRANSPOSES = {"transpose_a": flag(False), "transpose_b": flag(False)}


SCHEMAS = {
    "MatMul": Schema(
        ("src", "weights", "bias"),
        _TRANSPOSES | WRAP | {"quantize_src": whole(0), "accumulation_mode": _ACCUMULATION},
        _matmul_shape,
        product_type,
        optional_inputs=1,
    ),
    "IntegerMatMul": Schema(
        ("src", "weights", "src_zps", "weights_zps"),
        _TRANSPOSES,
        _integer_matmul_shape,
        product_type,
        optional_inputs=2,
    ),
    "Attention": Schema(
        ("query", "key", "value", "mask", "lengths"),
        {
            **_MASKING,
            "query_scale": number(1.0),
            "softmax": one_of("none", *ATTENTION_SOFTMAXES),
            "has_lengths": flag(False),
        },
        lambda attrs, *inputs: [dst := _attention_shape(attrs, *inputs), dst[:3]],
        optional_inputs=2,
        outputs=(1, 2),
    ),
    "AttentionBackward": Schema(
        ("query", "key", "value", "dst", "statistics", "diff_dst", "mask"),
        _MASKING,
        _attention_gradient_shapes,
        optional_inputs=1,
        outputs=(3,),
        further_dtype=first_type,
    ),
}
