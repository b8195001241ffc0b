"""Recurrent layers are one op in a trace, whatever their number of steps."""

import pytest
import torch
from torch import nn
from torch_backend.eager import agrees, compiled, runs_here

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
    assert [each.op for each in report.fallbacks if "zeros" not in each.op] == ["dnnl.recurrent.default"]


def test_gradients_still_flow():
    module, x = LAYERS["tanh"](), torch.randn(2, 1, 4)
    with torch.enable_grad(), pytest.warns(RuntimeWarning, match="gradients are needed"):
        got, want = (torch.autograd.grad(f(x)[0].sum(), module.weight_hh_l0) for f in (compiled(module), module))
    torch.testing.assert_close(got, want)


def test_other_backends_get_pytorch_s_own_ops():
    module, seen = LAYERS["tanh"](), []
    lower = torch._dynamo.backends.common.aot_autograd(fw_compiler=lambda graph, _: seen.append(graph.code) or graph)
    torch.compile(lambda x: module(x), backend=lower, fullgraph=True)(torch.randn(2, 1, 4))
    assert "tanh" in seen[0]
    assert "dnnl" not in seen[0]
