"""A tensor with a dim of 0 is valid, and nothing around it is touched."""

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl

EMPTY = {
    "matmul rows": ((0, 5), dnnl.matmul, {"src": md((0, 3)), "weights": md((3, 5), "any")}),
    "matmul columns": ((4, 0), dnnl.matmul, {"src": md((4, 3)), "weights": md((3, 0))}),
    "matmul batch": ((0, 4, 5), dnnl.matmul, {"src": md((0, 4, 3)), "weights": md((1, 3, 5))}),
    "inner product": ((0, 5), dnnl.inner_product_forward, {"src": md((0, 3, 2)), "weights": md((5, 3, 2))}),
    "pooling": ((2, 0, 3), dnnl.pooling_forward, {"src": md((2, 0, 4), "nwc"), "kernel": 2}),
    "batch norm": ((0, 3, 4), dnnl.batch_normalization_forward, {"src": md((0, 3, 4)), "use_global_stats": True}),
    "binary": ((0, 4), dnnl.binary, {"src0": md((1, 4)), "src1": md((0, 1)), "algorithm": "add"}),
    "softmax along it": ((3, 0), dnnl.softmax_forward, {"src": md((3, 0)), "axis": 1}),
    "softmax across it": ((0, 3), dnnl.softmax_forward, {"src": md((0, 3)), "axis": 1}),
    "reorder": ((0, 11), dnnl.reorder, {"src": md((0, 11)), "dst": md((0, 11), "aB8b")}),
}


@pytest.mark.parametrize("name", EMPTY)
def test_an_empty_dst(target, name):
    dims, describe, problem = EMPTY[name]
    target.expect(np.zeros(dims), describe, **problem)
