"""The matrix product."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime.errors import check
from dnnl_runtime.graph.logical_tensor import Dims
from dnnl_runtime.graph.schemas.base import Attrs, Schema, flag
from dnnl_runtime.graph.schemas.elementwise import broadcast
from dnnl_runtime.layout import DataType


def product_type(dtypes: Sequence[DataType]) -> DataType:
    return next((dtype for dtype in dtypes[:2] if dtype.is_float), DataType.s32)


def _matmul_shape(attrs: Attrs, src: Dims, weights: Dims, bias: Dims | None = None) -> Dims:
    """As NumPy's: a vector is a row on the left and a column on the right, and that axis leaves the result."""
    both = f"src has dims {src} and weights {weights}"
    check(src and weights, f"{both}; neither may be a scalar")
    *rows, depth = src[-2:][::-1] if attrs["transpose_a"] else src[-2:]
    other_depth, *columns = weights[-2:][::-1] if attrs["transpose_b"] else weights[-2:]
    check(depth == other_depth, f"{both}; src has {depth} columns, but the weights have {other_depth} rows")
    dst = (*broadcast("the batch dims", src[:-2], weights[:-2]), *rows, *columns)
    if bias is not None:
        check(broadcast("the result and the bias,", dst, bias) == dst, f"bias {bias} is larger than the result, {dst}")
    return dst


SCHEMAS = {
    "MatMul": Schema(
        ("src", "weights", "bias"),
        {"transpose_a": flag(False), "transpose_b": flag(False)},
        _matmul_shape,
        product_type,
        optional_inputs=1,
    ),
}
