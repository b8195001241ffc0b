"""Each converter against eager mode. The cases of a test share one compilation."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch_backend.eager import agrees, compiled, runs_here

import dnnl_runtime as dnnl

SPECIAL = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 0.5, -0.5, 1.5, -2.5, 3.0, 30.0, -30.0])


@pytest.fixture(autouse=True)
def meanings_alone():
    """These tests are of what ops mean, which needs no kernel compiled. Those of the models run the tuned kernels."""
    with dnnl.implementations(order=["reference:*"]):
        yield


def test_functions_with_special_values():
    names = ("abs", "ceil", "cos", "erf", "exp", "expm1", "floor", "log", "log1p", "neg", "reciprocal", "relu")
    names += ("round", "rsqrt", "sigmoid", "sign", "sin", "sqrt", "tanh", "trunc", "isnan")

    def functions(x):
        finite = x[3:]
        return {
            **{name: getattr(torch, name)(x) for name in names},
            "powers": [x**2, x**3, x**0.5, x**-0.5, x**0, x**-1, 2**x, finite.abs() ** finite],
            "clamps": [F.relu6(x), x.clamp(min=0), x.clamp(max=1), x.clamp(2, 1), x.clamp(x.flip(0), None)],
            "activations": [F.leaky_relu(x, 0.2), F.elu(x), F.selu(x), F.hardsigmoid(x), F.softplus(x, 2)],
            "gates": [F.gelu(finite), F.gelu(finite, approximate="tanh"), F.silu(x), F.mish(finite), F.glu(x)],
            "others": [F.hardswish(finite), F.prelu(x, finite[2:3])],
        }

    runs_here(functions, SPECIAL)


def test_arithmetic_with_special_values():
    def arithmetic(x, y):
        return {
            "plain": [x + y, torch.sub(x, y, alpha=2), 1 - x, x * y, x / y, x.maximum(y), x.minimum(y)],
            "whole": [x.fmod(y), x[3:].remainder(y[3:]), torch.div(x, y, rounding_mode="trunc")],
            "comparisons": [x == y, x != y, x < y, x <= y, x > 0.5, x >= 0.5],
            "choices": [torch.where(x > y, x, 2), x.masked_fill(x < 0, -math.inf), x.logical_not(), x.bool()],
            "unfit": [x.long(), (x * 1e8).int()],
        }

    runs_here(arithmetic, SPECIAL, SPECIAL[:, None])


def test_types_are_promoted_as_in_eager_mode():
    def mixed(whole, real, half, flags):
        return {
            "integers": [whole / 2, whole * 0.5, whole + real, whole.int() + whole, whole.exp(), whole == 2.5],
            "halves": [half * 1e5, half + real, half * real[0], half + whole, half == 0.1, half.bfloat16() + half],
            "flags": [flags + flags, flags * flags, flags + 1, flags & (real > 0), flags | True, ~flags ^ flags],
            "joined": [torch.cat([whole, real]), torch.where(flags, whole, half), flags.sum(), whole.sum(0)],
            "numbers": [real / np.sqrt(3.0), torch.stack([flags, ~flags]).cumsum(0), flags.cumsum(-1), -whole],
        }

    half = torch.tensor([0.1, 0.25, -0.5, 0], dtype=torch.float16)
    runs_here(mixed, torch.tensor([-3, 0, 2, 7]), torch.randn(4), half, torch.tensor([True, False, True, False]))


def test_integers_truncate_and_wrap():
    def integers(real, wide, byte):
        narrow = wide.int()
        return {
            "casts": [real.long(), real.to(torch.int8), narrow, wide.to(torch.uint8), byte.to(torch.int8), wide.bool()],
            "wraps": [narrow * narrow, byte + byte, -byte, byte.to(torch.int8).abs()],
            "exact": [(wide + 1) * 3 - wide, wide // 7, wide % 7, wide.fmod(7), wide.div(7, rounding_mode="trunc")],
        }

    wide = torch.tensor([2**55 + 1, -(2**31) - 1, 2**31 - 1, -8])
    with dnnl.implementations(order=[]):
        byte = torch.tensor([0, 128, 200, 255], dtype=torch.uint8)
        runs_here(integers, torch.tensor([2.7, -2.7, 0.5, -127.9]), wide, byte)


def test_views_and_copies():
    def moves(x):
        written = x.clone()
        written[:, 1:3] = x[:, :2] * 2
        written[0] = 7
        views = [x.permute(2, 0, 1), x[:, -3::2], x[-1], x[:, None].expand(-1, 2, -1, -1), x.flatten(1), x[0].t()]
        views += [*x.split(2, 2), *x.split([1, 3], 1), *x.unbind(0)]
        return {
            "views": [each + 1 for each in views],
            "joins": [torch.cat([x, x.new_zeros(0), x], 1), torch.stack([x, -x], -1), x.repeat(2, 1, 2, 1), written],
            "turns": [x.flip(0, 2), x.roll((1, -2), (1, 2)), x.tril(1), x.triu(-1), x.transpose(0, 1).contiguous()],
            "pads": [F.pad(x, (1, -1, 0, 2), value=3), F.pad(x, (2, 1), "reflect"), F.pad(x, (1, 2), "replicate")],
            "new": [torch.arange(3), torch.arange(9, 0, -2.0), torch.ones(2, 3), x.new_full((2,), 4), x + x.size(0)],
        }

    runs_here(moves, torch.randn(2, 4, 5))


def test_indexing():
    def lookups(x, rows, places):
        return [
            F.embedding(places, x[0]),
            x.index_select(-1, places[0].flatten()),
            x.gather(1, places),
            x[:, rows],
            x[:, rows, rows[:, None]],
            x[rows, :, rows.int()],
        ]

    runs_here(lookups, torch.randn(3, 4, 5), torch.tensor([2, -1, 0, -3]), torch.randint(4, (2, 6, 3)))


def test_norms_and_reductions():
    def statistics(x, gamma):
        return {
            "norms": [F.layer_norm(x, (5, 6)), F.layer_norm(x, (6,), gamma), F.rms_norm(x, (6,), gamma, 1e-6)],
            "channels": [F.group_norm(x, 2, gamma[:4], gamma[2:]), F.instance_norm(x), F.normalize(x)],
            "batch": F.batch_norm(x, gamma[:4], gamma[2:].abs()),
            "softmax": [x.softmax(1), x.log_softmax(-1), x.masked_fill(x < 9, -math.inf).softmax(-1)],
            "sums": [x.sum(), x.sum((0, -1), True), x.mean(), x.mean(1), x.norm(1, 2), x.var(1), x.std(correction=0)],
            "extremes": [
                x.amax((1, 2)),
                x.min(),
                x.max(1, True).values,
                (x > 1).any(-1),
                (x > -9).all(),
                x.log().max(),
            ],
        }

    runs_here(statistics, torch.randn(2, 4, 5, 6), torch.randn(6))


def test_products():
    def products(x, w, mask):
        square = w[:, :5]
        return {
            "plain": [x @ w, F.linear(x, w.t(), w[0]), x @ x.transpose(-1, -2), w @ w[0], w[0] @ w[1], x[:1] @ x.mT],
            "added": [torch.addmm(square, w, w.t(), beta=2, alpha=3), torch.addmm(square / 0, w, w.t(), beta=0)],
            "attention": [
                F.scaled_dot_product_attention(x, x + 1, x, is_causal=True),
                F.scaled_dot_product_attention(x, x, x, mask, scale=0.3),
                F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True),
                F.scaled_dot_product_attention(x[0], x[1], x[0], mask),
            ],
        }

    runs_here(products, torch.randn(2, 4, 3, 5), torch.randn(5, 6), torch.ones(3, 3, dtype=torch.bool).tril(-1))


def test_windows():
    def windows(x, w):
        return {
            "conv": [F.conv2d(x, w, w[:, 0, 0, 0], 2, (1, 2), 2, 2), F.conv1d(x[:, :2, 0], w[..., 0], padding="same")],
            "padded": F.conv2d(F.pad(x, (0, 1, 2, 0)), w, padding=1, groups=2),
            "transposed": F.conv_transpose2d(x, w, None, 2, 1, 1, 2),
            "max": [F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool2d(x[0], 2, dilation=2), F.max_pool3d(x, 2)],
            "average": [F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, ceil_mode=True), F.adaptive_avg_pool2d(x, (2, 3))],
            "resampled": [F.interpolate(x, scale_factor=3), F.interpolate(x, (5, 13), mode="bilinear")],
        }

    runs_here(windows, torch.randn(2, 4, 8, 9), torch.randn(4, 2, 3, 3))


def test_transformer_layers():
    layers = [
        nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, norm_first=first).eval() for first in (False, True)
    ]
    heads = nn.MultiheadAttention(8, 2, batch_first=True).eval()

    def transform(x, padding, causal):
        masked = layers[1](x, causal, padding), layers[1](x, src_key_padding_mask=padding)
        return (
            layers[0](x),
            masked,
            heads(x, x, x, padding),
            heads(x, x, x, attn_mask=causal, average_attn_weights=False),
        )

    padding = torch.tensor([[False, False, False], [False, True, True]])
    runs_here(transform, torch.randn(2, 3, 8), padding, torch.ones(3, 3, dtype=torch.bool).triu(1))


def test_an_average_counts_the_padding_but_not_what_ceil_mode_adds(any_engine):
    def pooled(x):
        return F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x[0], (2, 3), (2, 3), 1, ceil_mode=True)

    runs_here(pooled, torch.randn(1, 2, 5, 4), engine=any_engine)


def test_running_sums_of_integers_wrap_and_have_no_limit(any_engine):
    def running(whole, flags):
        return whole.cumsum(0), whole.cumsum(0, dtype=torch.int8), whole[0].cumsum(0), flags.cumsum(0)

    runs_here(running, torch.tensor([100, 100, 2**62, 2**62]), torch.rand(20000) > 0.5, engine=any_engine)


def test_what_would_differ_stays_in_pytorch():
    def others(x, whole):
        return [
            x.double() / 3,
            x.median(1),
            whole @ whole,
            whole & 5,
            x // 0.1,
            F.avg_pool2d(x, 3, 2, 1, divisor_override=2),
            F.interpolate(x, size=(6, 7)),
            F.softplus(x, threshold=1),
        ]

    report = agrees(compiled(others), others, torch.randn(1, 2, 4, 4), torch.full((2, 2), 2**40 + 3))
    reasons = {each.op: each.reason for each in report.fallbacks}
    assert reasons["aten.div.Tensor"] == "a tensor is torch.float64"
    assert reasons["aten.div.Tensor_mode"] == "it rounds a quotient of f32 numbers to an integer"
    assert {op.split(".")[1] for op in reasons} >= {"median", "mm", "bitwise_and", "avg_pool2d", "softplus"}


@pytest.mark.parametrize(
    "function", [F.glu, lambda x: F.prelu(x, x[0]), lambda x: F.huber_loss(x, x), lambda x: F.smooth_l1_loss(x, x)]
)
def test_a_decomposed_function_of_floats_refuses_integers(function):
    with pytest.raises(RuntimeError, match="not implemented for 'Long'"):
        compiled(function)(torch.ones(2, 2, dtype=torch.long))


@pytest.mark.parametrize("has_gradients", [False, True])
def test_prelu_is_a_post_op(has_gradients):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.PReLU(4)).requires_grad_(False)
    with torch.set_grad_enabled(has_gradients):
        report = runs_here(model, torch.randn(2, 3, 6, 6))
    assert [step.work for step in report.steps if step.ops] == ["Convolution+Greater+Multiply+Select"]


def test_the_largest_and_smallest_elements_with_their_indices(any_engine):
    def ranked(x):
        return (
            x.topk(3),
            x.topk(2, 0, largest=False),
            x.argmin(1),
            x.min(1),
            F.max_pool1d(x, 3, 2, 1, return_indices=True),
        )

    x = torch.randn(4, 9)
    x[1, 2], x[2, 5] = torch.nan, -torch.inf
    runs_here(ranked, x, engine=any_engine)


def test_a_choice_by_another_tensor_is_a_post_op_that_stores_no_mask(any_engine):
    def masked(x, weights, y):
        return torch.where((y <= 0) | (y >= 1), 0, x @ weights)

    report = runs_here(masked, torch.randn(70, 8), torch.randn(8, 20), torch.randn(70, 20), engine=any_engine)
    assert [step.work for step in report.steps if step.ops] == ["MatMul+LessEqual+GreaterEqual+Maximum+Select"]
