"""Writes by index and into slices, and the inputs that they change."""

import pytest
import torch
from torch_backend.eager import compiled

from dnnl_runtime.graph.running.addressed_graph import AddressedGraph
from dnnl_runtime.torch import recording


def _assign(x, where, values):
    x[where] = values


WRITES = {
    "index_copy": lambda x, i, y: x.index_copy_(2, i, y[:, :, :2]),
    "index_put": lambda x, i, y: _assign(x, (slice(None), slice(None), i - 6), y[:, :, :2]),
    "indices apart": lambda x, i, y: _assign(x, (slice(None), i % 3, slice(None), i % 4), y[0, :2, :, 0][:, None]),
    "indices side by side": lambda x, i, y: _assign(x, (slice(None), i[:, None] % 3, i), y[0, 0, 0]),
    "scatter": lambda x, i, y: x.scatter_(2, i.view(1, 1, 2, 1).expand(1, 2, 2, 3), y),
    "scatter of a number": lambda x, i, y: x.scatter_(2, i.view(1, 1, 2, 1), -2),
    "index_fill": lambda x, i, y: x.index_fill_(2, i, 1.5),
    "slice": lambda x, i, y: _assign(x, (..., slice(1, 6, 2), slice(None)), y[:, :, :3]),
    "slice of a slice of a row": lambda x, i, y: _assign(x, (1, slice(1, 3), slice(2, 4)), y[0, :2, :2]),
    "index in a row": lambda x, i, y: x[1].index_copy_(1, i, y[0, :, :2]),
    "through a view": lambda x, i, y: x.view(6, 6, 4).index_copy_(1, i, y.view(6, 6, 4)[:, :2]),
}


def arguments():
    return torch.randn(2, 3, 6, 4), torch.tensor([4, 2]), torch.randn(2, 3, 6, 4)


def with_reading(write):
    def function(x, i, y):
        write(x, i, y)
        return x.amax(2)

    return function


def changes_alike(fast, function, *args, copy=torch.clone):
    """The report on a call that leaves its inputs and its results as eager mode does."""
    theirs = [copy(each) for each in args]
    with recording() as report:
        result = fast(*args)
    torch.testing.assert_close((result, args), (function(*theirs), tuple(theirs)), rtol=0, atol=0)
    return report


@pytest.fixture
def outputs(monkeypatch):
    """The addresses to which the kernels have written."""
    seen, call = [], AddressedGraph.run_at
    monkeypatch.setattr(AddressedGraph, "run_at", lambda *args: seen.extend(args[3].values()) or call(*args))
    return seen


@pytest.mark.parametrize("name", WRITES)
def test_an_input_is_written_in_place(name, outputs):
    function, (x, i, y) = with_reading(WRITES[name]), arguments()
    report = changes_alike(compiled(function, fallback=False), function, x, i, y)
    assert x.data_ptr() in outputs
    assert x._version
    assert "Overwrite" in {step.work for step in report.steps}


def test_every_size_and_position_shares_one_compilation(outputs):
    def append(cache, start, new):
        cache[:, start : start + new.shape[1]] = new
        return cache.amax(1)

    fast = compiled(append, dynamic=True, fallback=False)
    fast(torch.zeros(2, 9, 4), 3, torch.zeros(2, 5, 4))
    with torch.compiler.set_stance("fail_on_recompile"):
        for room, start, count in [(12, 2, 3), (20, 7, 6)]:
            cache, new = torch.randn(2, room, 4), torch.randn(2, count, 4)
            expected = append(changed := cache.clone(), start, new)
            torch.testing.assert_close((fast(cache, start, new), cache), (expected, changed))
            assert cache.data_ptr() in outputs


@pytest.mark.parametrize("options", [{}, {"precision": "bf16"}], ids=str)
def test_an_engine_and_a_precision_keep_the_rest_of_the_input(any_engine, options):
    function, (x, i, y) = with_reading(WRITES["index_copy"]), arguments()
    y, expected = y.bfloat16().float(), x.clone()
    function(expected, i, y)
    compiled(function, engine=any_engine, fallback=False, **options)(x, i, y)
    assert torch.equal(x, expected)


def test_the_old_values_are_read_before_they_go():
    def shifted(x, i, y):
        old = x.logcumsumexp(0) + x.index_select(2, i).amax()  # PyTorch computes the running sum.
        x.index_copy_(2, i, x[:, :, 3:5] * 2)
        y.index_copy_(2, i, old[:, :, :2].logcumsumexp(1))
        return old, y.logcumsumexp(2) + 1, y

    changes_alike(compiled(shifted), shifted, *arguments())


def test_a_bad_index_changes_nothing():
    def write(x, i, y, count):
        count.add_(1)
        y.index_fill_(2, i % 2, 0)
        x.index_copy_(2, i, y[:, :, :2])

    (x, i, y), count, fast = arguments(), torch.tensor(0), compiled(write)
    changes_alike(fast, write, x, i, y, count)
    before = x.clone(), y.add_(1).clone(), count.clone()
    for bad in (6, -1):
        with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
            fast(x, torch.tensor([1, bad]), y, count)
        torch.testing.assert_close((x, y, count), before, rtol=0, atol=0)


def test_inputs_with_gaps_and_other_orders():
    function, (_, i, y) = with_reading(WRITES["index_copy"]), arguments()
    whole = torch.randn(2, 3, 6, 8)
    rest = whole[..., 4:].clone()
    for x in (whole[..., :4], torch.randn(2, 6, 3, 4).transpose(1, 2)):
        changes_alike(compiled(function, fallback=False), function, x, i, y)
    assert torch.equal(whole[..., 4:], rest)


def test_a_later_call_may_read_from_the_input_that_it_writes():
    def write(x, i, y):
        x.index_copy_(0, i, y)

    fast, x, i = compiled(write, fallback=False), torch.arange(8.0).view(4, 2), torch.tensor([1, 2])
    fast(x.clone(), i, torch.zeros(2, 2))
    expected = x.index_copy(0, i, x[:2])
    fast(x, i, x[:2])
    assert torch.equal(x, expected)


def test_a_copy_on_write_twin_keeps_its_values():
    function, (x, i, y) = with_reading(WRITES["index_copy"]), arguments()
    fast, before = compiled(function, fallback=False), x.clone()
    fast(x.clone(), i, y)
    changes_alike(fast, function, x._lazy_clone(), i, y, copy=lambda each: each + 0)
    assert torch.equal(x, before)
