"""Products with weights that lie as [n, k]."""

import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import post
from dnnl_runtime.testing import check

N = dnnl.RUNTIME_DIM
NAME = "cpu_numba:row_dots_matmul"


@pytest.mark.parametrize(
    ("rows", "k", "n", "dtype"),
    [((1,), 128, 300, "f32"), ((7,), 131, 23, "bf16"), ((2, 5), 200, 1, "f16"), ((3, 1), 1000, 70, "f32")],
)
def test_it_agrees_with_the_reference(machine, rows, k, n, dtype):
    ones = (1,) * len(rows)
    weights = md((*ones[1:], k, n), "ba" if len(rows) == 1 else "acb", dtype)
    post_ops = [post.binary("mul", md((*rows[:-1], 1, n))), post.sum()]
    pd = dnnl.matmul("cpu", md((*rows, k), dtype=dtype), weights, bias=md((*ones, n)), post_ops=post_ops)
    assert pd.impl == NAME
    assert check(pd).faults == check(pd, exact=True).faults == ()


def test_one_kernel_serves_any_number_of_rows(machine):
    post_ops = [post.binary("add", md((N, N, 21)))]
    pd = dnnl.matmul("cpu", md((N, N, 136)), md((1, 136, 21), "acb"), post_ops=post_ops)
    assert pd.impl == NAME
    (operand,) = (name for name in pd.arguments if name.startswith("post_ops"))
    for rows in [(1, 1), (2, 4), (1, 11), (4, 16), (5, 13), (0, 3)]:
        actual = {"src": md((*rows, 136)), "dst": md((*rows, 21)), operand: md((1, rows[1], 21))}
        assert check(pd, actual=actual, exact=True).faults == ()


@pytest.mark.parametrize(("rows", "k", "tag"), [(65, 128, "ba"), (1, 127, "ba"), (1, 128, "ab"), (1, 128, "any")])
def test_the_rest_is_left_to_the_gemm(rows, k, tag):
    assert dnnl.matmul("cpu", md((rows, k)), md((k, 32), tag)).impl == "cpu_numba:brgemm_matmul"
