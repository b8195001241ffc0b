"""The backward ops against PyTorch's autograd."""

import numpy as np
import pytest
import torch
from graph.functions import FUNCTIONS
from graph.oracle import NCX, OIX
from support import assert_close, random_array

import dnnl_runtime as dnnl
from dnnl_runtime.graph.definition.schemas import SCHEMAS

IMAGE, WINDOW = (2, 5, 4), {"kernel": 3, "strides": 2, "pads_begin": 1, "pads_end": 1}
GROUPED = {"groups": 2, "strides": 2}
IOX = {"weights_format": "IOX", **NCX, **GROUPED}
FROM_SRC = {
    "Abs": {},
    "GELU": {},
    "HardSigmoid": {"alpha": 0.5, "beta": 0.5},
    "HardSwish": {},
    "Mish": {},
    "SoftPlus": {},
}
FROM_EITHER = {
    "Clamp": {"min": -0.5, "max": 0.5},
    "Elu": {"alpha": 0.5},
    "ReLU": {},
    "Sigmoid": {},
    "Sqrt": {},
    "Tanh": {},
}

# The backward kind, the dims of the forward inputs, shared attributes, its own, its inputs, and what it derives.
# Among its inputs, a digit is a forward input, "y" the result, "d" its gradient, and "m" and "v" the statistics.
CASES = [
    *[(f"{kind}Backward", [IMAGE], attrs, {}, "0d", [0]) for kind, attrs in FROM_SRC.items()],
    *[(f"{kind}Backward", [IMAGE], attrs, {}, "yd", [0]) for kind, attrs in FROM_EITHER.items()],
    ("ClampBackward", [IMAGE], FROM_EITHER["Clamp"], {"use_dst": False}, "0d", [0]),
    ("BiasAddBackward", [IMAGE, (4,)], {}, {}, "d", [1]),
    ("PReLUBackward", [IMAGE, (5,)], NCX, {}, "01d", [0, 1]),
    ("SoftMaxBackward", [IMAGE], {}, {}, "dy", [0]),
    ("LogSoftmaxBackward", [IMAGE], {}, {}, "dy", [0]),
    ("MaxPoolBackward", [IMAGE], WINDOW, {}, "0d", [0]),
    ("AvgPoolBackward", [IMAGE], {**WINDOW, "exclude_pad": True}, {"src_shape": IMAGE}, "d", [0]),
    ("InterpolateBackward", [IMAGE], {"mode": "linear", "sizes": (7,)}, {}, "0d", [0]),
    ("ConvolutionBackwardData", [IMAGE, (3, 2, 6)], GROUPED, {}, "d1", [0]),
    ("ConvolutionBackwardData", [IMAGE, (3, 5, 3)], {**OIX, "strides": 2}, {"dst_shape": IMAGE}, "d1", [0]),
    ("ConvolutionBackwardWeights", [IMAGE, (3, 2, 6)], GROUPED, {"weights_shape": (3, 2, 6)}, "0d", [1]),
    ("ConvTransposeBackwardData", [(2, 4, 5), (4, 3, 2)], IOX, {}, "d1", [0]),
    ("ConvTransposeBackwardWeights", [(2, 4, 5), (4, 3, 2)], IOX, {"weights_shape": (4, 3, 2)}, "0d", [1]),
    ("LayerNormBackward", [IMAGE, (4,), (4,)], {}, {}, "0dmv12", [0, 1, 2]),
    ("BatchNormTrainingBackward", [IMAGE, *[(4,)] * 4], {}, {}, "0dmv3", [0, 3, 4]),
]


def test_every_backward_kind_has_a_case():
    """That of attention is in test_attention_gradients.py."""
    assert {"AttentionBackward", "GRUBackward", "LSTMBackward", "RNNBackward", *(case[0] for case in CASES)} == {
        kind for kind in dnnl.graph.OP_KINDS if "Backward" in kind
    }


@pytest.mark.parametrize("batch", [2, "batch"])
@pytest.mark.parametrize(("kind", "shapes", "attrs", "own", "reads", "gives"), CASES, ids=[case[0] for case in CASES])
@pytest.mark.thinned
def test_gradient(any_engine, kind, shapes, attrs, own, reads, gives, batch):
    forward = kind.partition("Backward")[0].replace("Training", "ForwardTraining")
    arrays = [random_array(dims, seed=seed) for seed, dims in enumerate(shapes)]
    sources = [torch.tensor(np.abs(a) + 1 if forward == "Sqrt" else a).double().requires_grad_() for a in arrays]
    completed = SCHEMAS[forward].complete(attrs)
    results = FUNCTIONS[forward](completed, *sources)
    y, *others = results if isinstance(results, tuple) else [results]
    known = {
        "y": y,
        "d": torch.tensor(random_array(y.shape, seed=9)).double(),
        **dict(zip("vm", others[::-1], strict=False)),
    }
    known |= {str(position): source for position, source in enumerate(sources)}
    wanted = torch.autograd.grad(y, [sources[position] for position in gives], known["d"])

    graph, feeds = dnnl.graph.Graph(), {name: known[name].detach().float().numpy() for name in reads}
    open_dims = {name: (batch, *array.shape[1:]) for name, array in feeds.items() if len(array) == 2}
    inputs = [graph.input(name, open_dims.get(name, array.shape)) for name, array in feeds.items()]
    for number, tensor in enumerate(graph.op_with_outputs(len(gives), kind, *inputs, **attrs, **own)):
        graph.output(f"gradient{number}", tensor)
    for got, want in zip(dnnl.graph.compile(graph, any_engine, fallback=False)(feeds).values(), wanted, strict=True):
        assert_close(got, want.numpy())


@pytest.mark.filterwarnings("error")  # Compiling for a fourth size would warn.
def test_a_changing_batch_compiles_no_gradient_again():
    graph, window = dnnl.graph.Graph(), {"strides": 2, "pads_begin": 1, "pads_end": 1, **NCX}
    x, w = graph.input("x", ("batch", 8, 9, 9)), graph.input("w", (8, 8, 3, 3))
    dy, statistics = graph.input("dy", ("batch", 8, 5, 5)), [graph.constant(np.ones(8, np.float32))] * 2
    graph.output("dw", graph.op("ConvolutionBackwardWeights", x, dy, weights_shape=(8, 8, 3, 3), **window | OIX))
    graph.output("dx", dx := graph.op("ConvolutionBackwardData", dy, w, **window | OIX))
    graph.output("pooled", graph.op("MaxPoolBackward", x, dy, kernel=3, **window))
    graph.output("normalized", graph.op_with_outputs(1, "BatchNormTrainingBackward", x, dx, *statistics, **NCX)[0])
    model = dnnl.graph.compile(graph, "cpu", fallback=False)
    for batch in range(2, 8):
        feeds = {"x": random_array((batch, 8, 9, 9)), "w": random_array((8, 8, 3, 3))}
        got = model(feeds := feeds | {"dy": random_array((batch, 8, 5, 5))})
        sources = [torch.tensor(feeds[name]).requires_grad_() for name in "xw"]
        y = torch.nn.functional.conv2d(*sources, stride=2, padding=1)
        for name, want in zip(("dx", "dw"), torch.autograd.grad(y, sources, torch.tensor(feeds["dy"])), strict=True):
            assert_close(got[name], want.numpy())
