"""Recurrent layers are one op in a trace, whatever their number of steps."""

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves
from torch_backend.eager import agrees, compiled, runs_here

from dnnl_runtime.torch import recording

LAYERS = {
    "lstm": lambda: nn.LSTM(4, 5, batch_first=True),
    "stacked lstm with a projection": lambda: nn.LSTM(4, 5, 2, bidirectional=True, proj_size=3, dropout=0.5).eval(),
    "gru": lambda: nn.GRU(4, 5, 2, bidirectional=True, batch_first=True),
    "relu": lambda: nn.RNN(4, 5, nonlinearity="relu", bias=False),
    "tanh": lambda: nn.RNN(4, 5),
}
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported")


@pytest.fixture(autouse=True)
def dynamo_takes_them():
    with torch._dynamo.config.patch(allow_rnn=True):
        yield


def layer_calls(report):
    return [step for step in report.steps if step.kind == "rnn"]


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_is_one_primitive(name, any_engine):
    module = LAYERS[name]()
    report = runs_here(lambda x: module(x), torch.randn(6, 3, 4), engine=any_engine, frozen=name == "gru")
    assert len(layer_calls(report)) == module.num_layers


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_one_trace_serves_every_length(name, mode):
    module = LAYERS[name]()

    def twice(x):
        return module(x, module(x)[1])

    fast = compiled(twice, dynamic=True, fallback=False)
    with mode():
        agrees(fast, twice, torch.randn(2, 7, 4))
        with torch.compiler.set_stance("fail_on_recompile"):
            assert len(layer_calls(agrees(fast, twice, torch.randn(3, 5000, 4)))) == 2 * module.num_layers


def test_a_type_that_stays_in_pytorch_is_not_unrolled_either():
    module = LAYERS["gru"]().double()
    report = agrees(compiled(lambda x: module(x)), module, torch.randn(2, 6, 4, dtype=torch.float64))
    assert [each.op for each in report.fallbacks] == [
        "aten.full.default",
        *["dnnl.recurrent.default"] * 2,
        "aten.cat.default",
    ]


def gradients(run, module, x):
    with torch.enable_grad():
        loss = sum(each.sin().sum() for each in tree_leaves(run(x)))
        return torch.autograd.grad(loss, [x, *module.parameters()])


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.thinned
def test_the_gradients_of_each_layer_are_one_primitive(name, any_engine):
    module, x = LAYERS[name](), torch.randn(6, 3, 4, requires_grad=True)
    with recording() as report:
        ours = gradients(compiled(lambda x: module(x), engine=any_engine, fallback=False), module, x)
    torch.testing.assert_close(ours, gradients(module, module, x))
    assert sum("diff_src_layer" in step.pd.arguments for step in report.steps) == module.num_layers


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_pytorch_gives_the_gradients_in_a_type_that_stays_there(name):
    module, x = LAYERS[name]().double(), torch.randn(6, 3, 4, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(gradients(compiled(lambda x: module(x)), module, x), gradients(module, module, x))


def test_dropout_between_layers_runs_here():
    module, x = nn.GRU(4, 5, 2, dropout=0.5), torch.randn(6, 3, 4)
    fast = compiled(lambda x: module(x)[1], fallback=False)
    (first, second), (kept, _) = fast(x), module.eval()(x)[1]
    torch.testing.assert_close(first, kept)
    assert not torch.allclose(second, module(x)[1][1])


def test_other_backends_get_pytorch_s_own_ops():
    module, seen = LAYERS["tanh"](), []
    lower = torch._dynamo.backends.common.aot_autograd(fw_compiler=lambda graph, _: seen.append(graph.code) or graph)
    torch.compile(lambda x: module(x), backend=lower, fullgraph=True)(torch.randn(2, 1, 4))
    assert "tanh" in seen[0]
    assert "dnnl" not in seen[0]
