"""Packed weights follow every change to a parameter."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch_backend.eager import agrees, compiled

from dnnl_runtime.torch.packing import RESTLESS_CALLS

X = torch.linspace(-1, 1, 16).reshape(2, 8)


def step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.SGD([layer.weight], lr=0.5).step()


CHANGES = {
    "in place": lambda layer: layer.weight.add_(1),
    "one element": lambda layer: layer.weight[3].__setitem__(2, 9.0),
    "optimizer": step,
    "state dict": lambda layer: layer.load_state_dict(nn.Linear(8, 8).state_dict()),
    "assigned state dict": lambda layer: layer.load_state_dict(nn.Linear(8, 8).state_dict(), assign=True),
    "new data": lambda layer: setattr(layer.weight, "data", torch.randn(8, 8)),
    "through data": lambda layer: layer.weight.data.mul_(-2),
    "through the storage": lambda layer: layer.weight.untyped_storage().fill_(0),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn(8, 8))),
    "through NumPy": lambda layer: layer.weight.detach().numpy().fill(2),
    "shared memory": lambda layer: layer.share_memory().weight.data.neg_(),
    "once it is shared": lambda layer: layer.weight.data.add_(1),
}


def is_packed(report):
    (product,) = (step for step in report.steps if step.kind == "matmul")
    return product.ops[0].inputs[1].is_constant


def test_every_kind_of_change(any_engine):
    layer = nn.Linear(8, 8)
    fast = compiled(layer, engine=any_engine)
    for name, change in CHANGES.items():
        before = fast(X)
        change(layer)
        assert not torch.allclose(layer(X), before), name
        assert is_packed(agrees(fast, layer, X)), name


@pytest.mark.parametrize("export", [lambda p: p.detach().numpy(), lambda p: np.from_dlpack(p.detach()), np.from_dlpack])
def test_a_view_that_was_taken_earlier(export):
    layer = nn.Linear(8, 8).requires_grad_(False)
    view, fast = export(layer.weight), compiled(layer)
    fast(X)
    assert agrees(fast, layer, X).compared_bytes == view.nbytes
    view[:, 1::2] *= -1
    assert np.array_equal(view, layer.weight)
    agrees(fast, layer, X)


def test_parameters_in_foreign_memory_are_compared_until_they_are_cloned():
    layer, array = nn.Linear(8, 8), np.ones((8, 8), np.float32)
    layer.weight.data, fast = torch.from_numpy(array), compiled(layer)
    fast(X)
    array[0, 0] = 5
    assert agrees(fast, layer, X).compared_bytes == array.nbytes
    layer.weight.data = layer.weight.data.clone()
    fast(X)
    assert agrees(fast, layer, X).compared_bytes == 0


def test_looking_at_a_parameter_packs_nothing_again():
    layer = nn.Linear(8, 8)
    fast = compiled(layer)
    (first,) = agrees(fast, layer, X).steps
    layer.weight.data_ptr()
    assert agrees(fast, layer, X).steps[0] is first
    assert agrees(fast, layer, X).compared_bytes == 0


def test_two_graphs_with_one_parameter():
    layer = nn.Linear(8, 8)
    functions = [layer, lambda x: layer(x).relu()]
    pairs = [(compiled(function), function) for function in functions]
    for _ in range(2):
        for fast, function in pairs:
            agrees(fast, function, X)
        layer.weight.data.neg_()


def test_instances_share_code_and_keep_their_own_weights():
    layers = [nn.Linear(8, 8) for _ in range(5)]
    apply = compiled(lambda layer, x: layer(x))
    firsts = [agrees(lambda x, layer=layer: apply(layer, x), layer, X).steps[0] for layer in layers]
    with torch.compiler.set_stance("fail_on_recompile"):
        for layer, first in zip(layers, firsts, strict=True):
            assert agrees(lambda x, layer=layer: apply(layer, x), layer, X).steps[0] is first
    storage, packed = weakref.ref(layers[-1].weight.untyped_storage()), weakref.ref(firsts[-1])
    del layers[-1], firsts[-1], layer, first
    gc.collect()
    assert storage() is None
    assert packed() is None


@pytest.mark.parametrize("change", ["in place", "new parameter"])
def test_a_parameter_that_keeps_changing_becomes_an_input(change):
    layer = nn.Linear(8, 8)
    fast, packed = compiled(layer), []
    for _ in range(RESTLESS_CALLS + 2):
        packed.append(is_packed(agrees(fast, layer, X)))
        CHANGES[change](layer)
    assert packed == [True] * RESTLESS_CALLS + [False] * 2


def test_a_buffer_that_the_model_updates():
    class Running(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(2, 8))

        def forward(self, x):
            return self.total.add_(x) * 2

    model = Running()
    twin, fast = copy.deepcopy(model), compiled(model)
    for _ in range(RESTLESS_CALLS + 2):
        agrees(fast, twin, X)
    assert torch.equal(model.total, twin.total)
