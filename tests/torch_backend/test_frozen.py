"""Frozen weights are packed once for all graphs of a module, and go with it."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch_backend.eager import agrees, compiled

import dnnl_runtime as dnnl
from dnnl_runtime.torch.sharing import resources_of

X = torch.linspace(-1, 1, 128).reshape(2, 64)


def is_frozen(report):
    (product,) = (step for step in report.steps if step.kind == "matmul")
    return product.ops[0].inputs[1].is_constant


def packed_weights(engine):
    """Weak references to all that is kept of the size of a weight."""
    gc.collect()
    kept = resources_of(dnnl.Engine.of(engine)).derived.values()
    return {weakref.ref(memory) for memory in kept if memory.desc.size == 64 * 64}


@pytest.mark.parametrize(
    ("flag", "options", "expected"),
    [
        (False, {}, False),
        (False, {"frozen": True}, True),
        (False, {"freezing": True}, True),
        (True, {}, True),
        (True, {"frozen": False}, False),
    ],
)
def test_the_ways_to_ask(flag, options, expected):
    layer = nn.Linear(64, 64)
    with torch._inductor.config.patch(freezing=flag):
        assert is_frozen(agrees(compiled(layer, **options), layer, X)) == expected


@pytest.mark.parametrize("flag", [False, True], ids=["option", "Inductor's flag"])
def test_all_graphs_share_the_packed_weights_until_the_module_goes(any_engine, flag):
    layer, options = nn.Sequential(nn.Linear(64, 64)), {} if flag else {"frozen": True}
    fast, others = compiled(layer, engine=any_engine, **options), packed_weights(any_engine)
    with torch._inductor.config.patch(freezing=flag):
        for x in (X, X[:1], X.repeat(3, 1), X.view(2, 1, 64)):
            assert is_frozen(agrees(fast, layer, x))
    (packed,) = packed_weights(any_engine) - others
    storage = weakref.ref(layer[0].weight.untyped_storage())
    del layer, fast
    gc.collect()
    assert packed() is None
    assert flag or storage() is None  # Under the flag, Dynamo keeps the parameters whatever the backend.


@pytest.mark.parametrize("flag", [False, True], ids=["option", "Inductor's flag"])
def test_instances_keep_their_own_weights(any_engine, flag):
    apply = compiled(lambda layer, x: layer(x), engine=any_engine, **({} if flag else {"frozen": True}))
    with torch._inductor.config.patch(freezing=flag):
        layers = [nn.Linear(64, 64) for _ in range(2)]
        steps = [agrees(lambda x, layer=layer: apply(layer, x), layer, X).steps[0] for layer in layers * 2]
        assert [id(step) for step in steps[:2]] == [id(step) for step in steps[2:]]
        for _ in range(3):  # A new instance may get the addresses of the one before.
            layer = nn.Linear(64, 64)
            assert is_frozen(agrees(lambda x, layer=layer: apply(layer, x), layer, X))
            del layer


def test_changes_that_pytorch_counts_are_packed_again(any_engine):
    layer = nn.Linear(64, 64)
    fast, others = compiled(layer, engine=any_engine, frozen=True), packed_weights(any_engine)
    for change in (
        lambda: layer.load_state_dict(nn.Linear(64, 64).state_dict()),
        lambda: setattr(layer.weight, "data", torch.randn(64, 64) / 8),
        layer.share_memory,
    ):
        fast(X)
        change()
        assert is_frozen(agrees(fast, layer, X))
    assert len(packed_weights(any_engine) - others) == 1


def test_a_reset_reads_the_weights_anew():
    layer = nn.Linear(64, 64)
    fast = compiled(layer, frozen=True)
    fast(X)
    layer.weight.data.neg_()
    torch.compiler.reset()
    agrees(fast, layer, X)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("change", ["in place", "replaced"])
def test_state_that_changes_between_calls_becomes_an_input(any_engine, mode, change):
    class Shifted(nn.Linear):
        def forward(self, x):
            return super().forward(x) + self.state

    with mode():
        layer, steps = Shifted(64, 64), []
        layer.state = nn.Buffer(torch.zeros(64))
        fast = compiled(layer, engine=any_engine, frozen=True)
        for _ in range(4):
            report = agrees(fast, layer, X)
            steps.append(report.steps[-1])
            layer.state = layer.state.add_(1) if change == "in place" else layer.state + 1
    assert is_frozen(report)
    assert steps[1] is steps[3]
