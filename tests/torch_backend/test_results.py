"""Results are ordinary tensors, with eager mode's strides."""

import pytest
import torch
from torch.nn import functional as F
from torch_backend.eager import compiled

import dnnl_runtime as dnnl


def laid_out(dims, order):
    """With its axes in this order in memory."""
    return torch.rand([dims[axis] for axis in order]).permute([order.index(axis) for axis in range(len(dims))])


def assert_same(got, wanted):
    """Even the strides of axes of extent 1, which Dynamo's guards compare."""
    torch.testing.assert_close(got, wanted)
    assert {name: each.stride() for name, each in got.items()} == {n: each.stride() for n, each in wanted.items()}


def misleading(x):
    """The strides of fake tensors are not eager's for these, in one layout or another."""
    ones, rows = torch.ones(x.shape[1]), torch.zeros(2, dtype=torch.int64)
    return {
        "roll": x.roll(1, 1),
        "after a roll": x.roll(1, 3) * 2,
        "contiguous after a roll": x.roll(2, 3).contiguous(),
        "reshape after a roll": x.roll(3, 3).flatten(1),
        "batch norm": F.batch_norm(x, ones, ones),
        "power of a number": 2**x,
        "log sigmoid": F.logsigmoid(x) + 1,
        "1-D pooling": F.max_pool1d(x[:, :, 0], 2),
        "indexing": x[:, rows],
        "relu": x.relu(),
        "flip": x.flip(3),
        "stack": torch.stack([x, x], 2),
        "layer norm": F.layer_norm(x, x.shape[-1:]),
    }


@pytest.mark.parametrize(
    ("dims", "order", "dynamic"),
    [
        ((2, 4, 3, 6), (0, 2, 3, 1), True),
        ((2, 1, 3, 6), (0, 2, 3, 1), False),
        ((2, 4, 1, 6), (0, 2, 1, 3), False),
        ((1, 4, 3, 6), (3, 2, 1, 0), False),
    ],
)
def test_strides_where_the_trace_would_mislead(dims, order, dynamic):
    x = laid_out(dims, order)
    with dnnl.implementations(order=["reference:*"]):
        assert_same(compiled(misleading, dynamic=dynamic)(x), misleading(x))


def test_a_roll_keeps_channels_last(any_engine):
    def rolled(x):
        y = x.roll((1, 2), (2, 3))
        return {"rolled": y, "contiguous": y.contiguous(), "same": y.contiguous(memory_format=torch.channels_last)}

    x = laid_out((2, 4, 3, 6), (0, 2, 3, 1))
    got = compiled(rolled, engine=any_engine, fallback=False)(x)
    assert_same(got, rolled(x))
    assert got["same"].data_ptr() == got["rolled"].data_ptr() != got["contiguous"].data_ptr()


def test_keys_that_are_fed_back_need_no_further_graph(any_engine):
    def appended(keys, new):
        return {"keys": torch.cat([keys, new.view(1, 1, 3, 64).transpose(1, 2)], 2)}

    fast, new = compiled(appended, dynamic=True, engine=any_engine, fallback=False), torch.randn(1, 1, 192)
    keys = fast(torch.randn(1, 3, 6, 64), new)["keys"]
    assert keys.stride() == (1344, 448, 64, 1)
    with torch.compiler.set_stance("fail_on_recompile"):
        for _ in range(3):
            assert_same(got := fast(keys, new), appended(keys, new))
            keys = got["keys"]


@pytest.mark.parametrize("rows", [2, 4096], ids=["copied", "written in place"])
def test_a_result_owns_its_storage(any_engine, rows):
    def several(x):
        return x + 1, x.sum(), x > 0, x.bfloat16(), x.t() * 2

    x = torch.randn(rows, 8).round()
    for ours, theirs in zip(compiled(several, engine=any_engine, fallback=False)(x), several(x), strict=True):
        assert (ours.untyped_storage().nbytes(), ours.storage_offset(), ours._base) == (theirs.nbytes, 0, None)
        for each in (ours, theirs):
            each.resize_(x.numel() * 2)[each.numel() // 2 :] = 1
        assert torch.equal(ours[0], theirs[0])
        assert ours.untyped_storage().nbytes() == theirs.untyped_storage().nbytes()


def test_a_part_that_pytorch_writes_back_with_a_step(any_engine):
    def striped(x):
        y = x + 1
        y[:, ::2] = x[:, 1::2] * 2
        return {"y": y}

    x = torch.randn(3, 8)
    assert_same(compiled(striped, engine=any_engine)(x), striped(x))


def test_results_stay_on_the_cpu_whatever_the_default_device():
    x = torch.ones(2)
    with torch.device("meta"):
        assert compiled(torch.neg)(x).tolist() == [-1, -1]
