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


def test_a_convolution_of_nothing_but_padding_gives_its_bias(target):
    problem = {"src": md((1, 2, 0)), "weights": md((3, 2, 2)), "bias": md((3,)), "padding": 2}
    want = np.repeat([[[1], [2], [3]]], 3, axis=2)
    target.expect(want, dnnl.convolution_forward, **problem, data={"bias": [1, 2, 3]}, exact=True)


def test_the_average_of_nothing_but_padding_is_zero(target):
    problem = {"src": md((1, 2, 0)), "kernel": 2, "padding": 2, "algorithm": "avg_include_padding"}
    target.expect(np.zeros((1, 2, 3)), dnnl.pooling_forward, **problem, exact=True)


def test_the_statistics_of_an_empty_batch_are_zero(target):
    want = {"mean": np.zeros(3), "variance": np.zeros(3)}
    target.expect(want, dnnl.batch_normalization_forward, src=md((0, 3, 4)), prop_kind="forward_training", exact=True)
