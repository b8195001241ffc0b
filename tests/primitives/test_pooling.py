import numpy as np
import pytest
from support import md, random_array

import dnnl_runtime as dnnl

GEOMETRIES = {
    "channels last": {"src": md((2, 35, 11, 12), "nhwc"), "kernel": 3, "strides": 2, "padding": 1},
    "plain asymmetric": {"src": md((2, 3, 7, 20)), "kernel": (2, 3), "padding": ((1, 0), (0, 2))},
    "1d dilated": {"src": md((1, 4, 19), "nwc"), "kernel": 3, "strides": 2, "dilations": 3, "padding": 2},
    "3d blocked": {"src": md((1, 11, 4, 5, 6), "nCdhw8c"), "kernel": (2, 3, 2), "strides": (2, 1, 2), "padding": 1},
    "global": {"src": md((2, 40, 7, 7), "nhwc"), "kernel": 7},
    "cut end between views": {
        "src": md((2, 9, 9, 9), "nhwc").submemory((1, 5, 8, 8), (1, 2, 1, 0)),
        "dst": md((1, 8, 4, 5)).submemory((1, 5, 3, 3), (0, 1, 1, 1)),
        "kernel": 2,
        "strides": 2,
        "padding": ((0, -2), (0, -1)),
    },
}


@pytest.mark.parametrize("algorithm", ["max", "avg_include_padding", "avg_exclude_padding"])
@pytest.mark.parametrize("name", GEOMETRIES)
def test_geometries(target, name, algorithm):
    target.check(dnnl.pooling_forward, **GEOMETRIES[name], algorithm=algorithm, exact=algorithm == "max")


def test_padding_never_wins_the_maximum(target):
    problem = GEOMETRIES["channels last"]
    negative = -1 - np.abs(random_array(problem["src"].dims))
    target.check(dnnl.pooling_forward, **problem, data={"src": negative}, exact=True)


@pytest.mark.parametrize(("algorithm", "empty"), [("max", np.finfo(np.float32).min), ("avg_include_padding", 0)])
def test_a_window_that_holds_no_input(target, algorithm, empty):
    problem = {"src": md((1, 1, 2)), "kernel": 2, "strides": 2, "padding": 2, "algorithm": algorithm}
    target.expect([[[empty, -4, empty]]], dnnl.pooling_forward, **problem, data={"src": -4}, exact=True)


@pytest.mark.parametrize(("dtype", "algorithm"), [("f16", "avg_exclude_padding"), ("bf16", "max"), ("s8", "max")])
def test_other_types(target, dtype, algorithm):
    src = md((1, 19, 6, 6), "nhwc", dtype)
    target.check(dnnl.pooling_forward, src=src, kernel=3, padding=1, algorithm=algorithm, exact=algorithm == "max")
