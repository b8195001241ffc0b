"""Where our part meets PyTorch's: memory, errors, gradients and options."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch_backend.eager import agrees, compiled, runs_here

import dnnl_runtime as dnnl
from dnnl_runtime.graph.running.addressed_graph import AddressedGraph


def test_an_unsupported_op_stays_in_pytorch_and_is_reported():
    def mixed(x):
        return (x * 2).t().logcumsumexp(0).t().view(-1)[::2].relu()

    report = agrees(compiled(mixed), mixed, torch.randn(1, 6))
    assert report.fallbacks == [("aten.logcumsumexp.default", "the graph has no such op")]
    assert "in PyTorch  aten.logcumsumexp.default" in str(report)
    assert {"Multiply", "ReLU"} <= {op.kind for step in report.steps for op in step.ops}
    with pytest.raises(BackendCompilerFailed, match=r"fallback is False(.|\n)*aten.logcumsumexp"):
        compiled(mixed, fallback=False)(torch.randn(1, 6))


def test_inputs_of_any_strides():
    def doubled(*tensors):
        return [each * 2 for each in tensors]

    x = torch.randn(2, 3, 4, 5)
    layouts = (
        x.to(memory_format=torch.channels_last),
        x.clone()[1, :, ::2],
        torch.randn(5).expand(3, 5),
        torch.randn(()),
    )
    runs_here(doubled, *layouts)


def test_nothing_is_copied_on_the_way_in_or_out(monkeypatch):
    seen, call = [], AddressedGraph.run_at
    monkeypatch.setattr(AddressedGraph, "run_at", lambda *args: seen.extend(args[2:]) or call(*args))
    x = torch.randn(2, 8, 32, 32).to(memory_format=torch.channels_last)
    y = compiled(torch.relu)(x)
    assert [list(side.values()) for side in seen] == [[x.data_ptr()], [y.data_ptr()]]
    assert x.untyped_storage().resizable()


def test_aliases_and_mutations_are_those_of_eager_mode():
    def aliasing(x, y):
        x[0].mul_(2)
        z = x + y
        return z, z[1], z.clone(), x.t(), y.clone()

    x, y = torch.randn(2, 3), torch.randn(2, 3)
    results = []
    for function in (aliasing, compiled(aliasing, fallback=False)):
        inputs = x.clone(), y.clone()
        outputs = function(*inputs)
        function(x.clone() + 1, y + 1)  # It must not write over the first results.
        for each in outputs:
            each.add_(1)
        results.append((inputs, outputs))
    torch.testing.assert_close(*results)


def test_random_numbers_are_drawn_in_order():
    def noisy(x):
        return torch.rand_like(x + 1) * 2, torch.rand(3) + x

    fast, x = compiled(noisy), torch.ones(3)
    fast(x)
    results = [torch.manual_seed(1) and function(x) for function in (noisy, fast)]
    torch.testing.assert_close(*results)


def test_bad_indices_and_divisors_raise_what_they_do_in_eager_mode():
    table = torch.randn(4, 2)
    fast = compiled(lambda rows, places, divisor: (F.embedding(rows + 1, table), table[places], rows // divisor))
    good = torch.tensor([-1, 2]), torch.tensor([-4, 3]), torch.tensor([1, 2])
    assert torch.equal(fast(*good)[0], table[[0, 3]])
    for at, value, error in [(0, 3, IndexError), (0, -2, IndexError), (1, 4, IndexError), (1, -5, IndexError)]:
        with pytest.raises(error):
            fast(*good[:at], torch.tensor([0, value]), *good[at + 1 :])
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        fast(*good[:2], torch.tensor([1, 0]))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_forward_mode_gradients_are_kept():
    fast = compiled(torch.exp)
    with forward_ad.dual_level(), pytest.warns(RuntimeWarning, match="forward-mode"):
        tangent = forward_ad.unpack_dual(fast(forward_ad.make_dual(torch.zeros(2), torch.full((2,), 3.0)))).tangent
    assert tangent.tolist() == [3, 3]


def test_inference_mode_and_threads():
    with torch.inference_mode():
        layer, xs = nn.Linear(8, 8), [torch.randn(2, 8) for _ in range(32)]
        fast = compiled(layer)
        agrees(fast, layer, xs[0])
        layer.weight.neg_()
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(torch.inference_mode(fast), xs)), [layer(x) for x in xs])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"engin": "cpu"}}, "unknown option 'engin'.*did you mean 'engine'"),
        ({"options": {"engine": "abacus"}}, "abacus"),
        ({"options": {"algorithm": "fft"}}, "algorithm is 'fft'"),
        ({"options": {"fallback": "no"}}, "fallback is 'no'"),
        ({"options": {"frozen": 1}}, "frozen is 1"),
        ({"options": {"frozen": True, "freezing": False}}, "one option"),
        ({"options": {"precision": "half"}}, "precision is 'half'"),
        ({"mode": "max-autotune"}, "has no modes"),
    ],
)
def test_bad_options(keywords, message):
    with pytest.raises(BackendCompilerFailed, match=message) as caught:
        torch.compile(torch.relu, backend="dnnl", **keywords)(torch.ones(2))
    assert isinstance(caught.value.inner_exception, dnnl.Error)


def test_the_algorithm_reaches_convolutions():
    report = runs_here(nn.Conv2d(2, 2, 3), torch.randn(1, 2, 4, 4), algorithm="direct")
    assert [op.attrs["algorithm"] for step in report.steps for op in step.ops if op.kind == "Convolution"] == ["direct"]


@pytest.mark.parametrize(("dtype", "options"), [(torch.float32, {"precision": "f16"}), (torch.float16, {})])
def test_a_model_in_f16_folds_its_batch_norm(dtype, options):
    model = nn.Sequential(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2, eps=3), nn.ReLU()).eval().to(dtype)
    for parameter in model.parameters():
        nn.init.ones_(parameter)  # So that f16 is exact.
    report = runs_here(model, torch.ones(1, 2, 4, 4, dtype=dtype), frozen=True, **options)
    (step,) = (step for step in report.steps if step.ops)
    assert (step.work, step.pd.desc("weights").dtype) == ("Convolution+BatchNormInference+ReLU", "f16")


def test_a_subgraph_that_nothing_implements_runs_in_pytorch():
    def product(x):
        return x @ x

    with dnnl.implementations(order=["reference:softmax"], strict=True), pytest.warns(RuntimeWarning, match="subgraph"):
        report = agrees(compiled(product), product, torch.randn(3, 3))
    assert [each.op for each in report.fallbacks] == ["aten.mm.default"]


def test_a_negated_view_does_not_lose_its_sign():
    with pytest.raises(dnnl.InvalidArguments, match="resolve_neg"):
        dnnl.asmemory(torch.tensor([1 + 2j]).conj().imag)
