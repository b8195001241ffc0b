"""Which graphs are traced call by call, and that their equal layers are traced once."""

import pytest
import torch
from torch import nn
from torch_backend.eager import agrees, compiled

from dnnl_runtime.torch import compiler, partitioning
from dnnl_runtime.torch.tracing import stitching
from dnnl_runtime.torch.translation import Translation


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or function(*args))
    return calls


def test_more_layers_take_no_more_traces_or_trials(monkeypatch):
    expansions, trials = counted(monkeypatch, stitching, "expansion"), counted(monkeypatch, partitioning, "objection")
    counts = []
    for depth in (2, 6):
        torch._dynamo.reset()
        model = nn.Sequential(*(each for _ in range(depth) for each in (nn.Linear(4, 4), nn.ReLU(inplace=True))))
        agrees(compiled(model, fallback=False), model, torch.randn(3, 4))
        counts.append((len(expansions), len(trials)))
        expansions.clear(), trials.clear()
    assert counts[0] == counts[1] > (0, 0)


def test_calls_that_only_look_alike_stay_apart():
    def function(x, y):
        a, b = x * 2, y * 2
        return a - a, a - b, 1 / (a * 0.0), 1 / (a * -0.0), a.int() * 1, a.int() * 1.0, a.t() * 2, a[1:], a[:1]

    agrees(compiled(function), function, torch.rand(2, 2), torch.rand(2, 2))


def _written_then_viewed(x):
    y = x * 2
    y += 1
    return y.t(), y.relu_()


def _viewed_then_written(x):
    y = x * 2
    row = y[0]
    y += 1
    return row * 2


def _written_through_a_view(x):
    y = x * 2
    y[0] += 1
    return y


def _returns_a_view_of_a_written_input(x):
    return x.mul_(2)[0]


def _transposes_in_place(x):
    y = x * 2
    return y @ x.new_ones(3, 1), y.t_() + 1


def _gives_the_result_another_layout(x):
    return (x + 1).t().clone(memory_format=torch.contiguous_format).add_(x.t().double())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("function", "needs_aot_autograd"),
    [
        (lambda x: x.add_(1).mul_(x.sum()), False),
        (lambda x: x.clamp_min_(-1).clamp_max_(2).addcmul_(x + 1, x - 1), False),
        (lambda x: x[0].clamp_min_(0), True),
        (_written_then_viewed, True),
        (_viewed_then_written, True),
        (_written_through_a_view, True),
        (_returns_a_view_of_a_written_input, True),
        (_transposes_in_place, True),
        (_gives_the_result_another_layout, True),
    ],
)
def test_every_view_sees_a_write(function, needs_aot_autograd, mode, monkeypatch):
    calls, results = counted(monkeypatch, compiler, "_through_aot_autograd"), []
    for each in (function, compiled(function)):
        with mode():
            x = torch.arange(6.0).view(2, 3).clone() - 2
            first = each(x)
            x += 1
        results.append((x, first))
    torch.testing.assert_close(*results)
    assert bool(calls) == needs_aot_autograd


def test_the_lengths_of_a_cache_are_taken_for_one(monkeypatch):
    def extend(cache, new):
        longer = [torch.cat([each, new]) for each in cache]
        return longer, [keys.t() @ values for keys, values in zip(longer[::2], longer[1::2], strict=True)]

    def cache(*lengths):
        tensors = [torch.randn(length, 4) for length in lengths for _ in range(2)]
        for each in tensors:
            torch._dynamo.maybe_mark_dynamic(each, 0)
        return tensors

    traces, fast = counted(monkeypatch, Translation, "graph"), compiled(extend, fallback=False)
    for length in (5, 6, 9):
        agrees(fast, extend, cache(length, length, length), torch.randn(1, 4))
    assert len(traces) == 1
    agrees(fast, extend, cache(3, 7, 5), torch.randn(1, 4))
