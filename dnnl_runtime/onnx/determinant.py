"""A function body for Det, which the standard lacks: Gaussian elimination in a Loop, with one iteration per row."""

from __future__ import annotations

from onnx import FunctionProto, helper, parser

from dnnl_runtime.errors import check
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.definition import Input

_TEXT = """
<domain: "", opset_import: ["": 21]>
Det (x) => (y) {
    zero = Constant<value_ints = [0]>()
    one = Constant<value_ints = [1]>()
    two = Constant<value_ints = [2]>()
    far = Constant<value_ints = [9223372036854775807]>()
    leading = Shape<end = -2>(x)
    count = ReduceProd(leading)
    order = Shape<start = -1>(x)
    dims = Concat<axis = 0>(count, order, order)
    squares = Reshape<allowzero = 1>(x, dims)
    matrices = Cast<to = WIDE>(squares)
    real_zero = CastLike(zero, matrices)
    real_one = CastLike(one, matrices)
    product_dims = Concat<axis = 0>(count, one, one)
    ones = Expand(real_one, product_dims)
    trips = Squeeze(order)
    nothing, products = Loop(trips, , matrices, ones) <body = eliminate (i, on, a, product) => (on, rest, next) {
        # The row with the largest first entry changes places with the top one.
        column = Slice(a, zero, one, two)
        sizes = Abs(column)
        best = ArgMax<axis = 1>(sizes)
        width = Shape<start = 2>(a)
        bests = Expand(best, width)
        row = GatherElements<axis = 1>(a, bests)
        top = Slice(a, zero, one, one)
        below = Slice(a, one, far, one)
        height = Squeeze(width)
        step = Squeeze(one)
        numbers = Range(step, height, step)
        places = Unsqueeze(numbers, one)
        is_best = Equal(places, best)
        others = Where(is_best, top, below)
        # A pivot of 0 has only zeros below it, so any other divisor will do.
        pivot = Slice(row, zero, one, two)
        is_singular = Equal(pivot, real_zero)
        divisor = Where(is_singular, real_one, pivot)
        heads = Slice(others, zero, one, two)
        factors = Div(heads, divisor)
        tails = Slice(others, one, far, two)
        row_tail = Slice(row, one, far, two)
        changes = Mul(factors, row_tail)
        rest = Sub(tails, changes)
        stayed = Equal(best, zero)
        negated = Neg(pivot)
        signed = Where(stayed, pivot, negated)
        next = Mul(product, signed)
    }>
    wide = Reshape<allowzero = 1>(products, leading)
    y = Cast<to = OWN>(wide)
}
"""


def determinant(matrices: Input | None) -> FunctionProto:
    assert matrices and matrices.pattern is not None
    dims = tuple(matrices.pattern)
    check(
        len(dims) >= 2 and (None in dims[-2:] or dims[-1] == dims[-2]), f"the input has dims {dims}, expected squares"
    )
    text = _TEXT
    for word, dtype in (("OWN", matrices.dtype), ("WIDE", DataType.f64 if matrices.dtype == "f64" else DataType.f32)):
        text = text.replace(word, str(helper.np_dtype_to_tensor_dtype(dtype.numpy)))
    return parser.parse_function(text)
