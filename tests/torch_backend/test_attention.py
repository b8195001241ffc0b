"""Attention as PyTorch programs spell it stores neither scores nor repeated heads."""

import math

import pytest
import torch
from torch.nn import functional as F
from torch_backend.eager import runs_here


def repeated(x):
    batch, heads, length, depth = x.shape
    return x[:, :, None].expand(batch, heads, 2, length, depth).reshape(batch, 2 * heads, length, depth)


def library(q, k, v, bias):
    return F.scaled_dot_product_attention(q, repeated(k), repeated(v), bias)


def capped(q, k, v, bias):
    scores = torch.tanh(q @ repeated(k).transpose(2, 3) * 0.25 / 5) * 5 + bias
    return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ repeated(v)


def windowed(q, k, v, bias):
    k, v = (each.repeat_interleave(2, 1) for each in (k, v))
    ages = torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])
    return (q @ k.mT + bias).masked_fill((ages < 0) | (ages >= 5), -math.inf).softmax(-1) @ v


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [library, capped, windowed])
def test_it_is_one_step(function, dynamic):
    q, k, v, bias = map(torch.randn, [(3, 4, 40, 16), (3, 2, 40, 16), (3, 2, 40, 16), (1, 4, 40, 40)])
    for each in (q, k, v, bias):
        torch._dynamo.mark_static(each, [1, 3][: 1 + (each is not bias)])
    report = runs_here(function, q, k, v, bias, dynamic=dynamic)
    assert [step.kind for step in report.steps] == ["attention"]
