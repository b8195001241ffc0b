"""Expressions of pointwise terms, as post-ops."""

from types import SimpleNamespace

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import post
from dnnl_runtime.plugin import Feature, Implementation, Rank, Reorder, hookimpl, registry
from dnnl_runtime.post import Term

IMAGE, CHANNELS = (2, 19, 5, 6), md((1, 19, 1, 1))
X, FIRST = Term("input", (), "f32", 0), Term("input", (), "f32", 1)


def function(algorithm, source, *parameters):
    return Term("eltwise", (source,), "f32", post.eltwise(algorithm, *parameters))


def binary(algorithm, a, b, dtype="f32"):
    return Term("binary", (a, b), dtype, algorithm)


# Each with what it computes from x and its operands.
EXPRESSIONS = {
    "mish": (
        post.expression([X, function("soft_relu", 0), function("tanh", 1), binary("mul", 0, 2)]),
        lambda x: x * np.tanh(np.log1p(np.exp(x))),
    ),
    "from a constant": (post.expression([X, FIRST, binary("sub", 1, 0)], md((1, 1, 1, 1))), lambda x, c: c - x),
    "snake": (
        post.expression(
            [
                X,
                FIRST,
                binary("mul", 0, 1),
                function("sin", 2),
                function("square", 3),
                binary("div", 4, 1),
                binary("add", 0, 5),
            ],
            CHANNELS,
        ),
        lambda x, a: x + np.sin(a * x) ** 2 / a,
    ),
    "threshold": (
        post.expression(
            [X, FIRST, Term("input", (), "f32", 2), binary("gt", 0, 1, "boolean"), Term("select", (0, 2, 3), "f32")],
            CHANNELS,
            md(IMAGE, "any"),
        ),
        lambda x, least, other: np.where(x > least, x, other),
    ),
    "rounding error": (
        post.expression([X, Term("convert", (0,), "f16"), binary("sub", 0, 1), function("linear", 2, 1024)]),
        lambda x: (x - x.astype(np.float16)) * 1024,
    ),
    "fraction": (
        post.expression([X, Term("convert", (0,), "s8"), binary("sub", 0, 1)]),
        lambda x: x - np.rint(x),
    ),
}
PRIMITIVES = {
    "convolution": (dnnl.convolution_forward, {"src": md((2, 4, 7, 8), "nhwc"), "weights": md((19, 4, 3, 3), "any")}),
    "depthwise": (dnnl.convolution_forward, {"src": md((2, 19, 6, 7), "nhwc"), "weights": md((19, 1, 1, 2, 2), "any")}),
    "matmul": (dnnl.matmul, {"src": md((2, 19, 5, 3)), "weights": md((1, 1, 3, 6))}),
    "pooling": (dnnl.pooling_forward, {"src": md((2, 19, 6, 7), "nhwc"), "kernel": 2}),
    "softmax": (dnnl.softmax_forward, {"src": md(IMAGE), "axis": 3}),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_gives_its_formula(target, name):
    op, formula = EXPRESSIONS[name]
    rng = np.random.default_rng(0)
    x, *operands = (rng.standard_normal(desc.dims, np.float32) for desc in (md(IMAGE), *op.operands))
    data = {"src": x, **{f"post_ops[0][{n}]": each for n, each in enumerate(operands)}}
    target.expect(formula(x, *operands), dnnl.reorder, src=md(IMAGE), dst=md(IMAGE, "nhwc"), post_ops=[op], data=data)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_expressions_stand_among_other_post_ops(target, name):
    describe, problem = PRIMITIVES[name]
    post_ops = [post.sum(0.5), EXPRESSIONS["snake"][0], post.binary("sub", CHANNELS), EXPRESSIONS["threshold"][0]]
    target.check(describe, **problem, post_ops=post_ops)


@pytest.mark.parametrize("name", ["convolution", "depthwise", "matmul"])
def test_an_expression_stays_in_the_kernel_of_its_product(any_engine, name):
    describe, problem = PRIMITIVES[name]
    with_expression = describe(any_engine, **problem, post_ops=[EXPRESSIONS["snake"][0]])
    assert with_expression.impl == describe(any_engine, **problem).impl
    assert "composed" not in with_expression.impl


def test_a_plugin_of_interface_2_is_not_asked():
    class Unaware(Implementation):
        name, device_kind, rank, family, features = "unaware:copy", "cpu", Rank.SPECIALIZED, Reorder, tuple(Feature)

        def plan(self, problem, device):
            raise AssertionError("it was asked")

    registry.register("unaware", SimpleNamespace(dnnl_implementations=hookimpl(lambda: [Unaware()])))
    try:
        explanation = dnnl.reorder("cpu", md(IMAGE), md(IMAGE), post_ops=[EXPRESSIONS["mish"][0]]).explain()
    finally:
        registry.unregister("unaware")
    assert "unaware:copy: declines: does not support expression post-ops" in explanation


def test_integers_keep_every_digit(target):
    terms = [Term("input", (), "s32", 0), Term("input", (), "s32", 1), Term("wrapping_binary", (0, 0), "s32", "mul")]
    op = post.expression([*terms, binary("sub", 1, 2, "s32")], md((1,), dtype="s32"))
    data, desc = {"src": np.int32([4097, 65537, -3]), "post_ops[0][0]": np.int32([2])}, md((3,), dtype="s32")
    target.expect(np.int32([2 - 4097**2, 2 - 131073, -7]), dnnl.reorder, src=desc, dst=desc, post_ops=[op], data=data)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ([], "there are 0 terms"),
        ([X] * 129, "there are 129 terms"),
        (["relu"], "term 0: it is 'relu', expected a Term"),
        ([Term("index", (), "s32", 0)], "term 0: op is 'index'"),
        ([X, binary("add", 0, 1)], "term 1: the operands are .* 2 earlier terms"),
        ([X, binary("plus", 0, 0)], "term 1: binary algorithm is 'plus'"),
        ([Term("input", (), "f32", 2)], "input 2 is none of 0 to 1"),
        ([Term("input", (), "f16", 1)], "it is f16, but input 1 is f32"),
        ([X, Term("eltwise", (0,), "f32", "relu")], "expected a result of post.eltwise"),
        ([Term("input", (), "s32", 0), function("exp", 0)], "exp takes only floats"),
        ([X, Term("wrapping_convert", (0,), "f16")], "only integers wrap"),
        ([X, Term("wrapping_binary", (0, 0), "s32", "add")], "only add, sub and mul of integers"),
    ],
)
def test_bad_terms_are_named(terms, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        post.expression(terms, CHANNELS)


def test_operands_must_broadcast():
    with pytest.raises(dnnl.InvalidArguments, match=r"post_ops\[0\]\[0\]"):
        dnnl.reorder("cpu", md(IMAGE), md(IMAGE), post_ops=[post.expression([X], md((1, 3, 1, 1)))])
