"""Attention and its gradients as ops of a graph, for any batch and length."""

import numpy as np
import pytest
from support import assert_close

import dnnl_runtime as dnnl

torch = pytest.importorskip("torch")


def test_gradients_agree_with_autograd(any_engine):
    graph, masking = dnnl.graph.Graph(), {"scale": 0.3, "causal": "top_left"}
    heads = {"q": 4, "k": 2, "v": 2, "g": 4}
    q, k, v, g = (graph.input(name, (None, count, None, 8), "f32") for name, count in heads.items())
    y, statistics = graph.op_with_outputs(2, "Attention", q, k, v, **masking)
    gradients = graph.op_with_outputs(3, "AttentionBackward", q, k, v, y, statistics, g, **masking)
    for name, gradient in zip("qkv", gradients, strict=True):
        graph.output(f"d{name}", gradient)
    model = dnnl.graph.compile(graph, any_engine, fallback=False)
    for batch, length in ((2, 130), (1, 7)):
        tensors = {name: torch.randn(batch, count, length, 8, requires_grad=True) for name, count in heads.items()}
        *inputs, gradient = tensors.values()
        result = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True, scale=0.3, enable_gqa=True)
        got = model({name: each.detach().numpy() for name, each in tensors.items()})
        for ours, theirs in zip(got.values(), torch.autograd.grad(result, inputs, gradient), strict=True):
            assert_close(ours, np.asarray(theirs), atol=1e-5)
