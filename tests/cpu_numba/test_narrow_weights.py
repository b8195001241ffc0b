"""Quantized weights that are widened in registers."""

import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import Quant
from dnnl_runtime.testing import check

# The dims of src, the columns, the types of src and the weights, their scales and their zero points.
CASES = {
    "groups": ((1, 512), 70, "f32", "u4", Quant(3, (32, 1), "f16"), Quant(3, (64, 1), "u8")),
    "signed": ((1, 7, 24), 131, "bf16", "s4", Quant(4), None),
    "bytes": ((3, 1028), 16, "f32", "u8", Quant(), Quant(2)),
    "bare": ((2, 8), 1, "f16", "s8", None, None),
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_the_reference(machine, name):
    src, n, dtype, narrow, scales, zero_points = CASES[name]
    attributes = {key: {"weights": quant} for key, quant in (("scales", scales), ("zero_points", zero_points)) if quant}
    weights, bias = md((*src[:-2], src[-1], n), "any", narrow), md((*[1] * len(src[1:]), n))
    pd = dnnl.matmul("cpu", md(src, dtype=dtype), weights, bias=bias, post_ops=[dnnl.post.sum()], **attributes)
    assert pd.impl == "cpu_numba:narrow_weights_matmul"
    assert check(pd).faults == check(pd, exact=True).faults == ()


def test_weights_may_start_in_the_middle_of_a_byte():
    pd = dnnl.matmul("cpu", md((2, 16)), md((16, 20), "any", "s4"))
    assert check(pd, actual={"weights": pd.desc("weights").at_offset(3)}, exact=True).faults == ()
