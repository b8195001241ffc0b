"""Small seeded networks on the tuned kernels, with fixed and with changing sizes."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch_backend.eager import agrees, compiled, runs_here

import dnnl_runtime as dnnl
from dnnl_runtime.torch.translation import Translation


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 8, 3, 2), nn.ReLU6(), nn.MaxPool2d(2))
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 5))
        for tensor in (self.branch[1].running_mean, *self.branch[1].parameters()):
            tensor.normal_()
        self.branch[1].running_var.uniform_(0.5, 2)

    def forward(self, x):
        x = self.stem(x)
        return self.head(F.relu(self.branch(x) + x))


class Decoder(nn.Module):
    """As GPT-2: its GELU is spelled out, and its head shares the embedding."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8), nn.Embedding(64, 8)
        self.norm, self.qkv, self.dense = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, ids):
        batch, length = ids.shape
        x = self.norm(self.words(ids) + self.places(torch.arange(length)))
        q, k, v = (each.view(batch, length, 2, 4).transpose(1, 2) for each in self.qkv(x).split(8, 2))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        y = self.dense(mixed.transpose(1, 2).reshape(batch, length, 8))
        y = 0.5 * y * (1 + torch.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)))
        return F.linear(x + y, self.words.weight)


@pytest.fixture
def traces(monkeypatch):
    """An entry for each graph that gets compiled."""
    made, graph = [], Translation.graph
    monkeypatch.setattr(Translation, "graph", lambda *args: made.append(args) or graph(*args))
    return made


def is_tuned(report, engine):
    return all(step.engine is engine and not step.impl.startswith("reference:") for step in report.steps)


@pytest.mark.parametrize(("frozen", "norm"), [(True, "BatchNormInference"), (False, "Subtract+Multiply+Add")])
def test_a_residual_network(any_engine, frozen, norm):
    report = runs_here(Residual().eval(), torch.randn(2, 3, 12, 12), engine=any_engine, frozen=frozen)
    assert is_tuned(report, any_engine)
    chains = [step.work for step in report.steps if step.kind == "convolution"]
    assert chains == ["Convolution+Clamp", f"Convolution+{norm}+Add+ReLU"]


def test_a_decoder_compiles_once_for_all_sizes(any_engine, traces):
    model = Decoder().eval()
    fast = compiled(model, dynamic=True, engine=any_engine, fallback=False)
    for dims in [(3, 7), (2, 5), (4, 64), (5, 5), (2, 33)]:
        report = agrees(fast, model, torch.randint(20, dims))
    assert len(traces) == 1
    assert is_tuned(report, any_engine)
    assert "eltwise" not in {step.kind for step in report.steps}
    with pytest.raises(IndexError):
        fast(torch.zeros(2, 65, dtype=torch.int64))


def test_sizes_as_numbers_and_across_subgraphs(traces):
    def sized(x, shift):
        rows, columns = x.shape
        running = (x.flatten() / columns).logcumsumexp(0)
        return running.view(columns, rows)[1:] + shift, torch.arange(shift, shift + rows), x[:, : columns // 2] * 2

    fast = compiled(sized, dynamic=True)
    with dnnl.implementations(order=["reference:*"]):
        for dims, shift in [((5, 8), 3), ((7, 9), 4), ((4, 12), 20)]:
            agrees(fast, sized, torch.randn(dims), shift)
        assert len(traces) == 2
        for shift in (0, -6):
            agrees(fast, sized, torch.randn(5, 8), shift)


def test_floats_and_image_sizes_may_change():
    conv = nn.Conv2d(2, 3, 3, 2)

    def scaled(x, factor):
        return conv(x).mean((2, 3)) * factor * x.shape[2] ** -0.5

    fast = compiled(scaled, dynamic=True)
    with dnnl.implementations(order=["reference:*"]):
        for extent, factor in [(7, 0.5), (7, 1.5), (10, 2.5), (7, 0.5)]:
            agrees(fast, scaled, torch.randn(3, 2, extent, extent + 2), factor)


RESAMPLINGS = {
    "doubled": lambda x, y: F.interpolate(x, scale_factor=2),
    "halved": lambda x, y: F.interpolate(x, scale_factor=0.5, mode="bilinear"),
    "one and a half": lambda x, y: F.interpolate(x, scale_factor=1.5, mode="nearest-exact"),
    "to another's size": lambda x, y: F.interpolate(x, size=y.shape[2:]),
    "linearly to another's size": lambda x, y: F.interpolate(y, size=x.shape[2:], mode="bilinear", align_corners=True),
    "cubic": lambda x, y: F.interpolate(y, scale_factor=2, mode="bicubic"),
    "pooled": lambda x, y: F.adaptive_avg_pool2d(F.max_pool2d(y, 3, 2, 1), 1),
}


@pytest.mark.parametrize("name", RESAMPLINGS)
def test_images_of_any_size_compile_once(name, traces):
    conv = nn.Conv2d(2, 3, 3, 2, 1)

    def layers(x):
        return RESAMPLINGS[name](x, conv(x))

    fast = compiled(layers, dynamic=True, fallback=False)
    for dims in [(20, 26), (23, 30), (32, 18), (17, 41)]:
        agrees(fast, layers, torch.randn(1, 2, *dims))
    assert len(traces) == 1
