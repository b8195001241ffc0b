"""`as_strided` and the write through it."""

import itertools

import pytest
import torch
from torch.nn import functional as F
from torch_backend.eager import agrees, compiled, runs_here

from dnnl_runtime.torch import recording


def _pooled(x):
    """The end of Swin. Its channels are last, so the pooling restrides its result."""
    return F.adaptive_avg_pool1d(x.tanh().transpose(1, 2), 1).flatten(1).exp()


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradient_of_pooling_with_channels_last_runs_here(any_engine, dynamic):
    fast = compiled(_pooled, dynamic=dynamic, engine=any_engine, fallback=False)
    for dims in [(2, 5, 6), (3, 4, 7)][: 1 + dynamic]:
        x = torch.randn(dims, requires_grad=True)
        with torch.enable_grad(), recording() as report:
            results = fast(x), _pooled(x)
            cotangent = torch.randn(results[1].shape)
            gradients = [torch.autograd.grad(each, x, cotangent) for each in results]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*gradients)
        assert not report.fallbacks


def _through(windows):
    def function(x):
        y = x * 2
        read = [y.as_strided(*window) + 1 for window in windows]
        return read, [y.as_strided_scatter(part, *window) for part, window in zip(read, windows, strict=True)]

    return function


def test_strides_that_cover_the_memory_run_here():
    views = [torch.empty(6, 2, 4).permute(order) for order in itertools.permutations(range(3))]
    windows = [*((view.shape, view.stride(), 0) for view in views), ((48,), (1,)), ((3, 1, 16), (1, 5, 3))]
    runs_here(_through(windows), torch.randn(4, 3, 4).permute(1, 2, 0))


@pytest.mark.parametrize("window", [((3, 4), (5, 1), 0), ((2, 6), (6, 1), 0), ((2, 6), (6, 1), 12)])
def test_a_write_to_a_part_stays_in_pytorch(window):
    function = _through([window])
    report = agrees(compiled(function), function, torch.randn(4, 6))
    assert [each.op for each in report.fallbacks] == ["aten.as_strided_scatter.default"]


@pytest.mark.parametrize("offset", [0, None])
def test_an_offset_counts_from_the_start_of_the_storage(offset):
    def function(x):
        return x.as_strided((2, 2), (1, 2), offset) + 1

    fast, memory = compiled(function), torch.arange(12.0)
    for start in (0, 4):
        agrees(fast, function, memory[start : start + 4])
