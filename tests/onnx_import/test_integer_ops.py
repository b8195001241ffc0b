"""Integer results that a detour through floats, or through a saturating kernel, would spoil."""

import numpy as np
import pytest
from onnx_import.models import parse, run_node

import dnnl_runtime as dnnl
import dnnl_runtime.onnx

LEAST, GREATEST = -(2**63), 2**63 - 1
A = np.int64([[6364136223846793005, LEAST], [GREATEST, -(2**53) - 1]])
B = np.int64([[31, -1], [GREATEST - 1, 2**24 + 1]])
ROWS = np.int64([1])


def wrap64(number):
    return (number + 2**63) % 2**64 - 2**63


def wrap32(number):
    return (number + 2**31) % 2**32 - 2**31


# NumPy's integer arrays wrap, so it gives the right values.
INT64_CASES = [
    ("Add", [A, B], {}, A + B),
    ("Sub", [A, -B], {}, A + B),
    ("Mul", [A, B], {}, [[-5625961871554484621, LEAST], A[1] * B[1]]),
    ("Div", [A, B], {}, [[6364136223846793005 // 31, LEAST], [1, -((2**53 + 1) // (2**24 + 1))]]),
    ("Mod", [A, B], {}, A % B),
    ("Pow", [A, np.int8(3)], {}, A * A * A),
    ("Neg", [A], {}, -A),
    ("Abs", [A], {}, abs(A)),
    ("PRelu", [A, B], {}, np.where(A < 0, A * B, A)),
    ("ReduceSum", [abs(B) + A], {"keepdims": 0}, (abs(B) + A).sum()),
    ("ReduceSum", [A | 2**62, ROWS], {"keepdims": 0}, (A | 2**62).sum(1)),
    ("ReduceL1", [A, ROWS], {"keepdims": 0}, abs(A).sum(1)),
    ("ReduceSumSquare", [A, ROWS], {"keepdims": 0}, (A * A).sum(1)),
    ("ReduceProd", [A, ROWS], {"keepdims": 0}, A.prod(1)),
    ("CumSum", [A, np.int64(0)], {}, A.cumsum(0)),
    ("CumProd", [A, np.int64(0)], {}, A.cumprod(0)),
    ("MatMul", [A, B], {}, A @ B),
    ("Gemm", [A, B, A], {"alpha": 3.0, "beta": -2.0}, A @ B * 3 - A * 2),
    ("Einsum", [A, B], {"equation": "ab,bc->a"}, (A @ B).sum(1)),
    ("ScatterElements", [A[1], np.int64([0, 0]), B[1]], {"reduction": "add"}, [wrap64(2**64 + 2**24 - 2), A[1, 1]]),
    ("ScatterElements", [A[0], np.int64([0, 0]), B[0]], {"reduction": "mul"}, [5625961871554484621, LEAST]),
    ("Range", [np.int64(LEAST), np.int64(GREATEST), np.int64(2**62)], {}, [LEAST, -(2**62), 0, 2**62]),
    ("Cast", [A], {"to": 6}, A.astype(np.int32)),
    ("Cast", [A], {"to": 2}, A.astype(np.uint8)),
    ("Relu", [A], {}, np.maximum(A, 0)),
    ("Sign", [A], {}, np.sign(A)),
    ("Min", [A, B], {}, np.minimum(A, B)),
    ("Clip", [A, np.int64(-(2**60) - 1), np.int64(GREATEST - 1)], {}, A.clip(-(2**60) - 1, GREATEST - 1)),
    ("Pad", [A[0], np.int64([1, 0]), np.int64(GREATEST - 2)], {}, [GREATEST - 2, *A[0]]),
    ("OneHot", [np.int64(1), np.int64(2), A[1]], {}, A[1]),
    ("ArgMax", [np.int64([GREATEST - 1, GREATEST])], {}, [1]),
    ("Shrink", [A], {"lambd": 1.5, "bias": 1.5}, [[A[0, 0] - 2, LEAST + 2], [GREATEST - 2, 1 - 2**53]]),
]


@pytest.mark.parametrize("constant", [(), (0, 1, 2)], ids=["variable", "constant"])
@pytest.mark.parametrize(("op", "inputs", "attrs", "want"), INT64_CASES, ids=[case[0] for case in INT64_CASES])
def test_int64_wraps_and_keeps_every_bit(op, inputs, attrs, want, constant, any_engine):
    got = run_node(op, *inputs, opset=26, constant=constant, engine=any_engine, **attrs)
    assert got.tolist() == np.int64(want).tolist()


def test_arithmetic_on_an_open_dim_wraps_at_the_sizes_that_overflow(any_engine):
    text = "(float[n] x) => (y) { n = Shape(x)  big = Mul(n, factor)  y = Less(big, zero) }"
    model = dnnl.onnx.compile(parse(text, factor=np.int64(2**62), zero=np.int64(0)), any_engine)
    assert [model({"x": np.ones(n, np.float32)})["y"].item() for n in (1, 2, 3, 4)] == [False, True, True, False]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_narrower_products_wrap(dtype, any_engine):
    a, b = A.astype(dtype), B.astype(dtype)
    assert run_node("Einsum", a, b, equation="ab,bc->ac", engine=any_engine).tolist() == (a @ b).tolist()


@pytest.mark.parametrize(("op", "dims"), [("MatMulInteger", (40001,)), ("ConvInteger", (1, 40001, 1))])
def test_long_sums_of_8_bit_products_wrap(op, dims, any_engine):
    x = np.full(dims, 255, np.uint8)
    assert run_node(op, x, x, engine=any_engine).item() == wrap32(255 * 255 * 40001)
    assert run_node(op, x, x, np.uint8(2), engine=any_engine).item() == wrap32(253 * 255 * 40001)


def test_shrink_takes_unsigned_integers(any_engine):
    assert run_node("Shrink", np.uint8([5, 0, 1, 2]), lambd=1.5, bias=3.0, engine=any_engine).tolist() == [2, 0, 0, 255]


def test_a_whole_exponent_of_a_float_type_is_exact():
    got = run_node("Pow", np.int64([3, 31, 17, -1, 5]), np.float32([39, 20, 0.5, -3, -1]))
    assert got.tolist() == [3**39, wrap64(31**20), 4, -1, 0]


@pytest.mark.parametrize("constant", [(), (1,)])
def test_powers_keep_all_64_bits(constant):
    pairs = {(3, 39): 3**39, (-7, 21): -(7**21), (-2, 63): -(2**63), (0, 0): 1, (2**31 + 1, 2): (2**31 + 1) ** 2}
    pairs |= {(2, -1): 0, (-1, -3): -1, (-1, 2**62 + 1): -1, (1, -64): 1, (2, 64): 0, (-3, 129): wrap64((-3) ** 129)}
    pairs |= {(3, 2**63 - 1): wrap64(pow(3, 2**63 - 1, 2**64)), (6, 2**62): 0}
    bases, exponents = np.int64(list(pairs)).T
    assert run_node("Pow", bases, exponents, constant=constant).tolist() == list(pairs.values())


def test_powers_wrap_in_32_bits():
    bases, exponents = [65537, 3, -3, 2, 7], [2, 39, 2**40 + 2**29 + 1, 2**30, 0]
    got = run_node("Pow", np.int32(bases), np.int64(exponents), constant=(1,))
    assert got.tolist() == [wrap32(pow(b, e, 2**32)) for b, e in zip(bases, exponents, strict=True)]


def test_a_whole_constant_exponent_may_be_a_float():
    assert run_node("Pow", np.int64([3, 1 - 2**21]), np.float32([39, 3]), constant=(1,)).tolist() == [
        3**39,
        (1 - 2**21) ** 3,
    ]


def test_a_large_odd_exponent_keeps_the_sign_of_a_float():
    exponents = np.int64([2**24 + 1, -(2**53) - 1, 2**24, -3, -1])
    assert run_node("Pow", np.float32([-1, -1, -1, -2, 0]), exponents).tolist() == [-1, -1, 1, -0.125, np.inf]


def test_a_product_wraps_though_it_passes_64_bits():
    factors, want = np.int32([100001] * 5), wrap32(100001**5)
    assert run_node("ReduceProd", factors, keepdims=0) == want
    scattered = run_node("ScatterElements", np.int32([1, 9]), np.int64([0] * 5), factors, reduction="mul")
    assert scattered.tolist() == [want, 9]


def test_a_mean_is_exact_though_its_sum_passes_64_bits():
    rows = np.int64([[2**62, 2**62, 2**62 + 4], [-(2**63), -(2**63), 1 - 2**63], [7, -3, -5], [-9, 5, 5]])
    assert run_node("ReduceMean", rows, opset=13, axes=[1], keepdims=0).tolist() == [2**62 + 1, 1 - 2**63, 0, 0]
    data, updates = np.int64([2**62, -1, 5]), np.int64([2**62, 2**62, -2])
    scattered = run_node("ScatterElements", data, np.int64([0, 0, 1]), updates, opset=29, reduction="mean")
    assert scattered.tolist() == [2**62, -2, 5]


@pytest.mark.parametrize("constant", [(), (0,)])
def test_a_large_integer_is_rounded_to_a_float_once(constant):
    assert run_node("Cast", np.int64([2**60 + 2**36 + 1]), to=1, constant=constant).tolist() == [2**60 + 2**37]
