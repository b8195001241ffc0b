"""Seeded random shapes, layouts and post-ops, as planned for each kind of machine."""

import random

import pytest
from support import RUNS_ALL, md

import dnnl_runtime as dnnl
from dnnl_runtime import testing
from dnnl_runtime.plugin import Block, Tag, WindowAxis

CASES_EACH = 12 if RUNS_ALL else 5


class Dice(random.Random):
    def size(self):
        return self.choice([1, 1, 2, 3, 5, 7, 8, 15, 16, 17, 31, 33, 48, 64, 70, 130])

    def dims(self, least_rank=1):
        dims = [self.size(), self.size(), self.randint(1, 4), self.randint(1, 3)][: self.randint(least_rank, 4)]
        return self.sample(dims, len(dims))

    def broadcast(self, dims):
        return [self.choice([extent, extent, 1]) for extent in dims]

    def layout(self, dims, dtype="f32"):
        rank = len(dims)
        order = self.choice([range(rank), [0, *range(2, rank), 1][:rank], self.sample(range(rank), rank)])
        kind = self.choice(["plain", "plain", "blocked", "gaps"])
        if kind != "gaps":
            count = self.randint(1, 3) if kind == "blocked" else 0
            blocks = [Block(self.choice([2, 3, 4, 8, 16]), self.randrange(rank)) for _ in range(count)]
            return md(dims, Tag(tuple(order), tuple(blocks)), dtype)
        strides, stride = [0] * rank, self.choice([1, 1, 2, 3])
        for axis in reversed(order):
            strides[axis], stride = stride, stride * max(dims[axis], 1) + self.choice([0, 0, 1, 5])
        return md(dims, dtype=dtype, strides=strides)

    def layout_or_any(self, dims):
        return md(dims, "any") if self.random() < 0.4 else self.layout(dims)

    def output(self, dims):
        makers = [
            lambda: dnnl.post.eltwise(self.choice(["relu", "abs", "gelu_erf", "swish"])),
            lambda: dnnl.post.sum(self.choice([1, 0.5, 0])),
            lambda: dnnl.post.binary(self.choice(["add", "mul", "max"]), self.layout_or_any(self.broadcast(dims))),
        ]
        post_ops = [self.choice(makers)() for _ in range(self.choice([0, 0, 1, 2, 3]))]
        return {"dst": self.layout_or_any(dims), "post_ops": post_ops}

    def axes(self):
        rank, axes = self.choice([1, 2, 2, 3]), []
        while len(axes) < rank:
            kernel, stride, dilation = (self.choice(values) for values in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2]))
            before, after = self.choice([0, 0, 1, 2, 4]), self.choice([0, 0, 1, 2, 4, 1 - stride])
            axis = WindowAxis(self.randint(1, 24 // rank), kernel, stride, dilation, before, after)
            axes += [axis] * (axis.output > 0)
        return axes


def window(axes):
    padding = [(axis.before, axis.after) for axis in axes]
    return {"strides": [a.stride for a in axes], "dilations": [a.dilation for a in axes], "padding": padding}


def grouped_convolution(dice, groups, ic, oc):
    mb, axes = dice.randint(1, 3), dice.axes()
    return dnnl.convolution_forward, {
        "src": dice.layout_or_any([mb, groups * ic, *(axis.input for axis in axes)]),
        "weights": dice.layout_or_any([groups] * (groups > 1) + [oc, ic, *(axis.kernel for axis in axes)]),
        "bias": dice.choice([None, dice.layout_or_any([groups * oc])]),
        **dice.output([mb, groups * oc, *(axis.output for axis in axes)]),
        **window(axes),
    }


def convolution(dice):
    return grouped_convolution(dice, dice.choice([1, 1, 2, 3]), dice.size(), dice.size())


def depthwise(dice):
    return grouped_convolution(dice, dice.size() + 1, 1, 1)


def matmul(dice):
    batch = [dice.randint(1, 3) for _ in range(dice.randint(0, 3))]
    left, right = dice.broadcast(batch), dice.broadcast(batch)
    m, n, k = dice.size(), dice.size() * dice.choice([1, 3]), dice.size() * dice.choice([1, 1, 9])
    dims = [*map(max, left, right), m, n]
    sources = {"src": dice.layout_or_any([*left, m, k]), "weights": dice.layout_or_any([*right, k, n])}
    return dnnl.matmul, {**sources, "bias": dice.choice([None, dice.layout(dice.broadcast(dims))]), **dice.output(dims)}


def inner_product(dice):
    mb, oc, depth = dice.size(), dice.size(), [dice.size(), *(dice.randint(1, 4) for _ in range(dice.randint(0, 3)))]
    sources = {"src": dice.layout_or_any([mb, *depth]), "weights": dice.layout_or_any([oc, *depth])}
    return dnnl.inner_product_forward, {**sources, "bias": dice.choice([None, md([oc])]), **dice.output([mb, oc])}


def pooling(dice):
    planes, axes = [dice.randint(1, 3), dice.size()], dice.axes()
    return dnnl.pooling_forward, {
        "src": dice.layout([*planes, *(axis.input for axis in axes)]),
        "algorithm": dice.choice(["max", "avg_include_padding"]),
        "kernel": [axis.kernel for axis in axes],
        **dice.output([*planes, *(axis.output for axis in axes)]),
        **window(axes),
    }


def softmax(dice):
    dims = dice.dims()
    choices = {"axis": dice.randrange(len(dims)), "algorithm": dice.choice(["accurate", "log"])}
    return dnnl.softmax_forward, {"src": dice.layout(dims), **choices, **dice.output(dims)}


def batch_normalization(dice):
    dims = dice.dims(least_rank=2)
    flags = {name: dice.random() < 0.5 for name in ("use_global_stats", "use_scale", "use_shift")}
    problem = {"src": dice.layout(dims), "prop_kind": "forward_training", **flags, **dice.output(dims)}
    return dnnl.batch_normalization_forward, problem


def binary(dice):
    dims = dice.dims()
    sources = {"src0": dice.layout(dims), "src1": dice.layout_or_any(dice.broadcast(dims))}
    return dnnl.binary, {**sources, "algorithm": dice.choice(["sub", "min", "ge"]), **dice.output(dims)}


def reorder(dice):
    dims, src_type = dice.dims(), dice.choice(["f32", "f32", "f16", "bf16", "s8", "u8"])
    dst_type = dice.choice([src_type, "f32", "bf16", "s8", "s32"])
    return dnnl.reorder, {"src": dice.layout(dims, src_type), "dst": dice.layout(dims, dst_type), "exact": True}


FAMILIES = [convolution, depthwise, matmul, inner_product, pooling, softmax, batch_normalization, binary, reorder]


@pytest.mark.parametrize("family", FAMILIES)
def test_random_problems_match_the_reference(cpu, machine, family):
    for number in range(CASES_EACH):
        describe, problem = family(Dice(f"{family.__name__} {machine.threads} {number}"))
        print(number, problem)
        cpu.check(describe, **problem)


@pytest.mark.parametrize(
    "kind", ["attention", "layer_normalization", "matmul", "pooling_backward", "reduction", "reorder"]
)
def test_formulas_on_other_machines(machine, kind):
    outcomes = list(testing.conformance("cpu", ["cpu_numba:composed_*"], kinds=[kind], numbers=range(20, 24)))
    assert [outcome.status for outcome in outcomes] == ["passed"] * 4, outcomes
