import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import post, testing

IMAGE = (2, 19, 5, 6)
RELU = post.eltwise("relu")

# Each has a dst of dims IMAGE.
PRIMITIVES = {
    "convolution": (dnnl.convolution_forward, {"src": md((2, 4, 7, 8), "nhwc"), "weights": md((19, 4, 3, 3), "any")}),
    "depthwise": (dnnl.convolution_forward, {"src": md((2, 19, 6, 7), "nhwc"), "weights": md((19, 1, 1, 2, 2), "any")}),
    "matmul": (dnnl.matmul, {"src": md((2, 19, 5, 3)), "weights": md((1, 1, 3, 6))}),
    "pooling": (dnnl.pooling_forward, {"src": md((2, 19, 6, 7), "nhwc"), "kernel": 2}),
    "batch norm": (dnnl.batch_normalization_forward, {"src": md(IMAGE), "use_global_stats": True}),
    "eltwise": (dnnl.eltwise_forward, {"src": md(IMAGE, "nChw8c"), "algorithm": "abs"}),
    "binary": (dnnl.binary, {"src0": md(IMAGE), "src1": md((1, 1, 5, 6)), "algorithm": "mul"}),
    "softmax": (dnnl.softmax_forward, {"src": md(IMAGE), "axis": 3}),
    "reorder": (dnnl.reorder, {"src": md(IMAGE), "dst": md(IMAGE, "nChw4c")}),
}
EVERY_KIND = [
    post.binary("sub", md((1, 19, 1, 1))),
    post.sum(0.5),
    post.eltwise("linear", -2, 1),
    post.binary("max", md(IMAGE)),
]


@pytest.mark.parametrize("name", PRIMITIVES)
def test_every_primitive_takes_every_kind(target, name):
    describe, problem = PRIMITIVES[name]
    target.check(describe, **problem, post_ops=EVERY_KIND)


CHAINS = {
    "residual": [post.sum(), RELU],
    "residual operand": [post.binary("add", md(IMAGE, "any")), RELU],
    "activation first": [post.eltwise("gelu_erf"), post.sum(-1)],
    "two sums": [post.sum(2), post.eltwise("tanh"), post.sum(0.25)],
    "broadcasts": [
        post.binary("mul", md((1, 1, 1, 1))),
        post.binary("add", md((2, 1, 1, 1))),
        post.binary("min", md((1, 1, 5, 1))),
        post.binary("sub", md((2, 1, 1, 6))),
    ],
    "blocked operand": [post.binary("mul", md(IMAGE, "nChw8c"))],
    "operand is a view": [post.binary("add", md((3, 25, 5, 9), "nhwc").submemory(IMAGE, (1, 3, 0, 2)))],
    "narrow operands": [post.binary("add", md((1, 19, 1, 1), dtype="bf16")), post.binary("mul", md(IMAGE, dtype="s8"))],
    "the longest": [post.eltwise("linear", 1, 0.125), post.eltwise("relu", 0.5)] * 16,
}


@pytest.mark.parametrize("name", CHAINS)
def test_chains_after_a_convolution(target, name):
    describe, problem = PRIMITIVES["convolution"]
    target.check(describe, **problem, bias=md((19,)), dst=md(IMAGE, "nhwc"), post_ops=CHAINS[name])


def test_a_deep_product_applies_its_chain_once(target):
    post_ops = [post.sum(), post.eltwise("relu", 0.5), post.binary("add", md((9, 1)))]
    target.check(dnnl.matmul, src=md((9, 3000)), weights=md((3000, 20), "any"), bias=md((1, 20)), post_ops=post_ops)


def test_inner_product(target):
    post_ops = [post.binary("mul", md((1, 18))), post.sum(), post.eltwise("swish")]
    problem = {"src": md((3, 4, 2, 2)), "weights": md((18, 4, 2, 2), "any"), "bias": md((18,))}
    target.check(dnnl.inner_product_forward, **problem, post_ops=post_ops)


def test_a_sum_in_place_reads_the_old_value(target):
    problem = {"src": md((21,)), "algorithm": "square", "post_ops": [post.sum()], "in_place": "src"}
    target.expect([12] * 21, dnnl.eltwise_forward, **problem, data={"src": 3})


def test_a_narrow_dst_is_rounded_only_after_the_chain(target):
    one = md((1, 1), dtype="bf16")
    post_ops = [post.eltwise("linear", 1, 1024), post.eltwise("linear", 1, -1024)]
    target.expect([[3]], dnnl.matmul, src=one, weights=one, post_ops=post_ops, data={"src": 1, "weights": 3})


def test_the_longest_chain_with_everything_around_it(target):
    post_ops = [dnnl.post.sum(0.5, 1), dnnl.post.prelu(2), dnnl.post.eltwise("tanh"), dnnl.post.eltwise("abs")] * 8
    options = {"post_ops": post_ops, "dropout": True, "rounding": "stochastic", "scales": {"dst": dnnl.Quant()}}
    for pd in target.accepting(dnnl.layer_normalization_forward, src=md((3, 9), dtype="bf16"), **options):
        assert testing.check(pd).faults == ()


def test_a_sum_of_very_many_sources(target):
    data = {f"srcs[{i}]": i for i in range(300 if target.engine.is_host else 50)}
    target.expect(np.full(5, sum(data.values())), dnnl.sum, srcs=[md((5,))] * len(data), data=data)
