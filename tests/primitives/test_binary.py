from fractions import Fraction

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM
from dnnl_runtime.plugin import BINARY_ALGORITHMS

VALUES = np.array([np.nan, np.inf, -np.inf, 0, 1, -1, 0.3, -7.5, 1e18, 1e-18])


@pytest.mark.parametrize("algorithm", BINARY_ALGORITHMS)
def test_every_pair_of_values(target, algorithm):
    column, row = VALUES[:, np.newaxis], VALUES[np.newaxis]
    problem = {"src0": md(column.shape), "src1": md(row.shape), "algorithm": algorithm}
    # OpenCL allows division an error of 2.5 units in the last place, and pow one of 16.
    rtol = {"div": 3e-7, "trunc_div": 3e-7, "pow": 2e-6}.get(algorithm, 0)
    target.check(dnnl.binary, **problem, data={"src0": column, "src1": row}, rtol=rtol, atol=0)


@pytest.mark.parametrize("algorithm", ["fmod", "mod", "trunc_div"])
@pytest.mark.parametrize("dtype", ["s8", "s32", "s64"])
def test_integer_division_is_exact_and_never_traps(target, algorithm, dtype):
    limits = np.iinfo(dnnl.DataType.of(dtype).numpy)
    values = [limits.min, limits.max, limits.max - 2, -7, -2, -1, 0, 1, 3]

    def divide(x, y):
        quotient = int(Fraction(x, y))
        return {"fmod": x - quotient * y, "mod": x % y, "trunc_div": min(quotient, limits.max)}[algorithm]

    want, row = [[y and divide(x, y) for y in values] for x in values], np.array([values])
    sources = {"src0": md((9, 1), dtype=dtype), "src1": md((1, 9), dtype=dtype)}
    target.expect(want, dnnl.binary, **sources, algorithm=algorithm, data={"src0": row.T, "src1": row})


IMAGE = (2, 19, 3, 5)
LAYOUTS = {
    "scalars": {"src0": md(()), "src1": md(())},
    "in place on src0": {"src0": md(IMAGE, "nhwc"), "src1": md(IMAGE, "any"), "in_place": "src0"},
    "in place on src1": {"src0": md((1, 19, 1, 1)), "src1": md(IMAGE), "in_place": "src1"},
    "per channel, channels last": {"src0": md(IMAGE, "nhwc"), "src1": md((1, 19, 1, 1))},
    "per channel, blocked": {"src0": md(IMAGE, "nChw16c"), "src1": md((1, 19, 1, 1))},
    "per pixel, blocked": {"src0": md(IMAGE, "nChw8c"), "src1": md((2, 1, 3, 5))},
    "three layouts": {"src0": md(IMAGE), "src1": md(IMAGE, "nChw3c"), "dst": md(IMAGE, "nChw4c")},
    "both broadcast": {"src0": md((2, 1, 3, 1, 2)), "src1": md((1, 4, 1, 5, 2), "edcba")},
    "views": {
        "src0": md((5, 40)).submemory((3, 21), (1, 2)),
        "src1": md((3, 21), strides=(2, 8)),
        "dst": md((4, 25)).submemory((3, 21), (1, 4)),
    },
    "mixed types": {"src0": md((3, 21), dtype="bf16"), "src1": md((1, 21), dtype="f16"), "dst": md((3, 21))},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(target, name):
    target.check(dnnl.binary, **LAYOUTS[name], algorithm="sub", exact=True)


def test_dividing_blocked_tensors_leaves_no_nan_in_the_padding(target):
    target.check(dnnl.binary, src0=md(IMAGE, "nChw8c"), src1=md(IMAGE, "nChw8c"), algorithm="div", atol=0)


def test_int8_saturates(target):
    desc, data = md((3,), dtype="s8"), {"src0": [100, -100, 5], "src1": [100, -100, -7]}
    target.expect([127, -128, -2], dnnl.binary, src0=desc, src1=desc, algorithm="add", data=data)


@pytest.mark.parametrize(("algorithm", "want"), [("add", [2**61 + 1, -3]), ("gt", [1, 0])])
def test_s64_is_exact(target, algorithm, want):
    desc, data = md((2,), dtype="s64"), {"src0": [2**60 + 1, -(2**60) - 3], "src1": [2**60, 2**60]}
    target.expect(want, dnnl.binary, src0=desc, src1=desc, algorithm=algorithm, data=data)


@pytest.mark.parametrize("rows", [1, 6])
def test_runtime_dims(target, rows):
    actual = {"src0": md((rows, 21)), "dst": md((rows, 21))}
    problem = {"src0": md((RUNTIME_DIM, 21)), "src1": md((1, 21)), "algorithm": "mul"}
    target.check(dnnl.binary, **problem, actual=actual, exact=True)


def test_a_runtime_dim_of_1_broadcasts(target):
    unknown = md((RUNTIME_DIM, RUNTIME_DIM))
    actual = {"src0": md((1, 21)), "src1": md((6, 1)), "dst": md((6, 21))}
    target.check(dnnl.binary, src0=unknown, src1=unknown, algorithm="sub", actual=actual, exact=True)
