"""A seeded slice of PyTorch's OpInfo samples. `make test-opinfo` runs them all."""

import itertools
import math
import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch_backend.opinfo.catalogue import OPINFOS, SUMMING, UNREACHED
from torch_backend.opinfo.judging import fault
from torch_backend.opinfo.samples import TYPES, Sample, samples
from torch_backend.opinfo.trials import gradient_trials, trials

from dnnl_runtime.torch.aten.table import _CONVERTERS

PARTS = 4
DEVICE_STEP = 11  # A device takes much longer to compile a kernel, so it gets fewer of the ops.


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.thinned
def test_a_slice_of_the_samples_agrees_with_eager_mode(any_engine, part):
    found = []
    for name in list(OPINFOS)[:: 1 if any_engine.kind == "cpu" else DEVICE_STEP][part::PARTS]:
        chooser = random.Random(f"{name} {any_engine.kind}")
        dtype = chooser.choice([each for each in TYPES.values() if each in OPINFOS[name].supported_dtypes("cpu")])
        sample = chooser.choice(samples(name, dtype, most=1))
        found += [(name, each) for each in trials(name, sample, any_engine)]
    assert not [f"{name} {each.description}" for name, each in found if each.status == "wrong"]
    assert sum(each.status == "agreed" for _, each in found) > len(found) / 2


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.thinned
def test_a_slice_of_the_gradients_agrees_with_eager_mode(any_engine, part):
    names = [name for name in OPINFOS if name in SUMMING and OPINFOS[name].supports_autograd]
    found = []
    for name in names[:: 1 if any_engine.kind == "cpu" else DEVICE_STEP // 2][part::PARTS]:
        found += [(name, each) for each in gradient_trials(name, samples(name, torch.float32, most=1)[0], any_engine)]
    assert not [f"{name} {each.description}" for name, each in found if each.status == "wrong"]
    assert any(each.status == "agreed" for _, each in found)


class Watching(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = str(op).removeprefix("aten.")
        self.names.add(name if name in _CONVERTERS else name.rpartition(".")[0])
        return op(*args, **kwargs or {})


@pytest.mark.filterwarnings("ignore")
def test_every_claimed_op_is_reached_or_listed_with_a_reason():
    watching = Watching()
    for info in OPINFOS.values():
        dtype = torch.float32 if torch.float32 in info.supported_dtypes("cpu") else torch.bool
        for each in itertools.islice(info.sample_inputs("cpu", dtype, set_seed=False), 24):
            with watching:
                torch.func.functionalize(info.op)(each.input, *each.args, **each.kwargs)
            if info.name.startswith("nn.functional") and not each.kwargs.get("sparse"):
                with torch.enable_grad():
                    result = tree_leaves(info.op(each.input.detach().requires_grad_(), *each.args, **each.kwargs))[0]
                    with watching:
                        result.sum().backward()
    assert _CONVERTERS.keys() - watching.names == UNREACHED.keys()


def test_the_judge_finds_each_kind_of_fault():
    x = torch.tensor([1.0, 1e-30, 3.0])
    sample, right = Sample("", torch.sin, (x,), {}), [x.sin()]
    wrong = [x.sin() * (1 + 1e-5), x.sin() * torch.tensor([1, 0, 1]), x * math.nan, x.sin().double(), x.sin()[None]]
    assert not fault(right, right, sample, torch.sin)
    assert all(fault([each], right, sample, torch.sin) for each in wrong)
    assert fault(RuntimeError(), right, sample, torch.sin)
    assert fault(right, RuntimeError(), sample, torch.sin)
    # To be nearer to the truth than eager mode is right for a function, but not for arithmetic.
    assert not fault(right, [x.sin() * 1.001], sample, torch.sin)
    assert fault(right, [x.sin() * 1.001], sample, None)
