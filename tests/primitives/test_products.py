import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM

MATMULS = {
    "packed weights": {"src": md((37, 65)), "weights": md((65, 83), "any"), "bias": md((1, 83))},
    "all any": {"src": md((64, 32), "any"), "weights": md((32, 128), "any")},
    "plain": {"src": md((13, 7)), "weights": md((7, 70))},
    "one element": {"src": md((1, 1)), "weights": md((1, 1)), "bias": md((1, 1))},
    "one row": {"src": md((1, 300)), "weights": md((300, 45))},
    "one column": {"src": md((45, 300)), "weights": md((300, 1))},
    "outer product": {"src": md((20, 1)), "weights": md((1, 33))},
    "deep": {"src": md((9, 2500)), "weights": md((2500, 18), "any")},
    "transposed src": {"src": md((21, 10), "ba"), "weights": md((10, 19))},
    "transposed weights": {"src": md((21, 10)), "weights": md((10, 19), "ba"), "bias": md((21, 1))},
    "transposed dst": {"src": md((21, 10), "ba"), "weights": md((10, 19), "ba"), "dst": md((21, 19), "ba")},
    "leading dimensions": {
        "src": md((5, 6), strides=(11, 1)),
        "weights": md((6, 17), strides=(20, 1)),
        "dst": md((5, 17), strides=(40, 1)),
    },
    "no unit stride": {
        "src": md((5, 6), strides=(12, 2)),
        "weights": md((6, 7), strides=(3, 18)),
        "dst": md((5, 7), strides=(14, 2)),
    },
    "blocked": {"src": md((5, 9), "Ab4a"), "weights": md((9, 20), "BA4a16b2a"), "dst": md((5, 20), "aB8b")},
    "batch": {"src": md((3, 8, 5)), "weights": md((3, 5, 18)), "bias": md((3, 8, 18))},
    "shared weights": {"src": md((4, 7, 9)), "weights": md((1, 9, 20), "any"), "bias": md((1, 1, 20))},
    "broadcast both ways": {"src": md((2, 1, 6, 5)), "weights": md((1, 3, 5, 17)), "bias": md((2, 1, 1, 1))},
    "attention heads": {"src": md((2, 3, 10, 8), "acbd"), "weights": md((2, 3, 8, 10), "adbc")},
    "batch innermost": {"src": md((3, 4, 5), "bca"), "weights": md((3, 5, 6), "cba"), "dst": md((3, 4, 6), "bca")},
    "rank 6": {"src": md((2, 1, 2, 3, 2, 3)), "weights": md((2, 2, 1, 3, 3, 4))},
    "f16": {"src": md((9, 21), dtype="f16"), "weights": md((21, 19), "any", "f16"), "bias": md((1, 19), dtype="f16")},
    "bf16": {"src": md((9, 21), dtype="bf16"), "weights": md((21, 19), dtype="bf16")},
    "bf16 into f32": {"src": md((9, 21), dtype="bf16"), "weights": md((21, 19), "any", "bf16"), "dst": md((9, 19))},
    "int8": {"src": md((9, 21), dtype="u8"), "weights": md((21, 19), "any", "s8")},
}


@pytest.mark.parametrize("name", MATMULS)
def test_matmul(target, name):
    target.check(dnnl.matmul, **MATMULS[name])


def test_nothing_to_sum_leaves_bias_and_post_ops(target):
    target.expect(
        np.tile([0, 0, 2], (4, 1)),
        dnnl.matmul,
        src=md((4, 0)),
        weights=md((0, 3)),
        bias=md((1, 3)),
        post_ops=[dnnl.post.eltwise("relu")],
        data={"bias": [-1, 0, 2]},
    )


@pytest.mark.parametrize("rows", [0, 1, 29])
def test_rows_known_only_at_execution(target, rows):
    target.check(
        dnnl.matmul,
        src=md((RUNTIME_DIM, 12)),
        weights=md((12, 20), "any"),
        bias=md((1, 20)),
        actual={"src": md((rows, 12)), "dst": md((rows, 20))},
    )


def test_every_dim_known_only_at_execution(target):
    unknown = md((RUNTIME_DIM,) * 3)
    actual = {"src": md((2, 5, 7)), "weights": md((2, 7, 3)), "dst": md((2, 5, 3))}
    target.check(dnnl.matmul, src=unknown, weights=unknown, actual=actual)


INNER_PRODUCTS = {
    "classifier": {"src": md((1, 512)), "weights": md((100, 512), "any"), "bias": md((100,))},
    "plain": {"src": md((7, 33)), "weights": md((19, 33)), "bias": md((19,))},
    "transposed": {"src": md((7, 33), "ba"), "weights": md((19, 33), "io"), "dst": md((7, 19), "ba")},
    "image": {"src": md((3, 5, 4, 3)), "weights": md((18, 5, 4, 3))},
    "channels last": {"src": md((3, 5, 4, 3), "nhwc"), "weights": md((18, 5, 4, 3), "any"), "bias": md((18,))},
    "blocked volume": {"src": md((2, 9, 2, 3, 2), "aBcde8b"), "weights": md((5, 9, 2, 3, 2), "ABcde16a4b")},
}


@pytest.mark.parametrize("name", INNER_PRODUCTS)
def test_inner_product(target, name):
    target.check(dnnl.inner_product_forward, **INNER_PRODUCTS[name])
