"""By default, each call reads the weights as they are, and leaves the tensors as they were."""

import copy
import ctypes
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch_backend.eager import agrees, compiled

import dnnl_runtime as dnnl
from dnnl_runtime.graph.program.instructions import PrimitiveCall
from dnnl_runtime.plugin import TableKernel
from dnnl_runtime.torch import geometry

X = torch.linspace(-1, 1, 16).reshape(2, 8)


def step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.SGD([layer.weight], lr=0.5).step()


def misalign(model):
    """As the weights of many safetensors files lie."""
    for each in model.parameters():
        each.data = torch.frombuffer(bytearray(each.nbytes + 1), dtype=each.dtype, offset=1).view_as(each).normal_()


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
    "misaligned memory": misalign,
    "once it is misaligned": lambda layer: layer.weight.data.add_(1),
}


def test_every_kind_of_change(any_engine):
    layer = nn.Linear(8, 8)
    fast = compiled(layer, engine=any_engine, fallback=False)
    for name, change in CHANGES.items():
        before = fast(X)
        change(layer)
        assert not torch.allclose(layer(X), before), name
        agrees(fast, layer, X)


def test_writes_that_pytorch_never_hears_of(any_engine, tmp_path):
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(4))).requires_grad_(False)
    mapped = np.memmap(tmp_path / "weight", np.float32, "w+", shape=(8, 8))  # As another process would map it.
    model[3].weight.data = torch.from_file(str(tmp_path / "weight"), shared=True, size=64).view(8, 8).normal_()
    pointer = ctypes.cast(model[0].weight.data_ptr(), ctypes.POINTER(ctypes.c_float))
    views = np.ctypeslib.as_array(pointer, (8, 8)), model[1].weight.numpy(), np.from_dlpack(model[2].weight), mapped
    fast = compiled(model, engine=any_engine, fallback=False)
    for view in views:
        before = fast(X)
        view[:, 1::2] *= -1
        assert not torch.allclose(model(X), before)
        agrees(fast, model, X)


@pytest.mark.parametrize("frozen", [False, True])
def test_the_tensors_are_left_as_they_were(any_engine, frozen):
    model = nn.Sequential(nn.Conv1d(2, 8, 1), nn.BatchNorm1d(8)).eval()
    lazy = torch._lazy_clone(model[0].bias.data)
    x, tensors = X[None].clone(), [model[0].weight, *model[1].state_dict().values()]
    facts = [(each.data_ptr(), each._version) for each in (x, *tensors)]
    compiled(model, engine=any_engine, frozen=frozen, fallback=False)(x)
    for each in (x, *tensors):
        assert not torch._C._is_cow_tensor(each)
        assert each.untyped_storage().resizable()
    assert [(each.data_ptr(), each._version) for each in (x, *tensors)] == facts
    assert torch._C._data_address(lazy) == torch._C._data_address(model[0].bias)
    assert model[1].running_mean.resize_(16).zero_().add_(1).tolist() == [1] * 16


def test_a_batch_norm_follows_its_statistics(any_engine):
    model, x = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU()), torch.randn(3, 2, 8)
    fast = compiled(model, engine=any_engine, fallback=False)
    for _ in range(2):
        model.train()(x * 3 + 1)
        report = agrees(fast.eval(), model, x)
    assert len([step for step in report.steps if step.ops]) == 2


def test_instances_share_one_compilation_and_keep_their_own_weights(any_engine):
    layers, apply = [nn.Linear(8, 8) for _ in range(3)], compiled(lambda layer, x: layer(x), engine=any_engine)
    steps = [agrees(lambda x, layer=layer: apply(layer, x), layer, X).steps[0] for layer in layers * 2]
    assert all(step is steps[0] for step in steps)


def test_no_copy_of_the_weights_is_kept(any_engine, monkeypatch):
    """The CPU packs one layer at a time, and a device needs one set of weights. All graphs share either."""
    model, x = nn.Sequential(*(nn.Linear(256, 256) for _ in range(8))), torch.randn(2, 256)
    storages, allocate = weakref.WeakSet(), any_engine.device.allocate
    monkeypatch.setattr(any_engine.device, "allocate", lambda size: storages.add(new := allocate(size)) or new)
    for function in (model, lambda x: model(x) * 2, lambda x: model(x) + 2):
        agrees(compiled(function, engine=any_engine), function, x)
    layers = sum(storage.nbytes for storage in storages) / model[0].weight.nbytes
    assert layers < (1.5 if any_engine.is_host else 9.5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_large_weights_get_no_whole_copy(dynamic):
    layer, x = nn.Linear(64, 70_000), torch.randn(1100, 64)
    report = agrees(
        compiled(lambda x: layer(x).amax(1), dynamic=dynamic, fallback=False), lambda x: layer(x).amax(1), x
    )
    (product,) = (step for step in report.steps if step.kind == "matmul")
    assert product.pd.scratchpad_size < layer.weight.nbytes / 16


@pytest.mark.parametrize("frozen", [False, True])
def test_misaligned_weights_are_not_copied_on_each_call(any_engine, monkeypatch, frozen):
    model = nn.Sequential(nn.Embedding(5, 20), nn.Conv1d(3, 17, 3), nn.Linear(18, 33), nn.LayerNorm(33))
    misalign(model)
    monkeypatch.delattr(geometry, "row_major")
    agrees(compiled(model, engine=any_engine, frozen=frozen, fallback=False), model, torch.randint(5, (2, 3)))


def test_a_weight_that_has_moved_is_found_without_binding_a_kernel_again(monkeypatch):
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(3)))
    fast = compiled(model)
    fast(X)
    monkeypatch.delattr(TableKernel, "bind")
    monkeypatch.delattr(PrimitiveCall, "bind")
    agrees(fast, model, X + 1)
    model[1].weight.data = torch.randn(8, 8)
    agrees(fast, model, X)


def test_weights_too_large_for_the_precision_stay_f32(any_engine):
    layer = nn.Linear(8, 8)
    layer.weight.fill_(1e6)
    agrees(compiled(layer, engine=any_engine, precision="f16", fallback=False), layer, X.abs().round())


def test_a_weight_whose_storage_was_freed_is_an_error():
    layer = nn.Linear(8, 8)
    fast, storage = compiled(layer, fallback=False), layer.weight.untyped_storage()
    fast(X)
    storage.resize_(0)
    with pytest.raises((RuntimeError, dnnl.Error), match="storage"):
        fast(X)
    storage.resize_(layer.weight.nbytes)
    layer.weight.normal_()
    agrees(fast, layer, X)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_buffer_that_the_model_updates(any_engine, frozen):
    class Running(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(2, 8))

        def forward(self, x):
            return self.total.add_(x) * 2

    model = Running()
    twin, fast = copy.deepcopy(model), compiled(model, engine=any_engine, frozen=frozen)
    for _ in range(3):
        agrees(fast, twin, X)
    assert torch.equal(model.total, twin.total)
