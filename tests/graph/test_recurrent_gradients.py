"""The gradients of recurrent layers, against finite differences of the forward ops."""

import numpy as np
import pytest

import dnnl_runtime as dnnl

CASES = {
    "RNN": (1, [], {"activations": "logistic"}, {"activation": "logistic"}),
    "GRU": (3, [], {}, {}),
    "LSTM": (4, [(2, 2, 5), (2, 3, 5)], {"use_peephole": True}, {"use_peephole": True}),
}


def run(kind, count, arrays, attrs):
    named = {f"x{number}": each for number, each in enumerate(arrays)}
    graph = dnnl.graph.Graph()
    inputs = [graph.input(name, each.shape, "f32") for name, each in named.items()]
    for number, result in enumerate(
        graph.op_with_outputs(count, kind, *inputs, direction="bidirectional_sum", **attrs)
    ):
        graph.output(f"y{number}", result)
    return list(dnnl.graph.compile(graph)(named).values())


@pytest.mark.parametrize("kind", CASES)
def test_each_input_gets_its_slope(kind):
    (gates, others, attrs, backward_attrs), rng = CASES[kind], np.random.default_rng(0)
    shapes = [(3, 2, 4), (2, 4, gates, 5), (2, 5, gates, 5), (2, gates, 5), (2, 2, 5), *others]
    inputs, count = [rng.standard_normal(dims, np.float32) / 2 for dims in shapes], 2 + (kind == "LSTM")
    cotangents = [rng.standard_normal(each.shape, np.float32) for each in run(kind, count, inputs, attrs)]
    gradients = run(f"{kind}Backward", len(inputs), [*cotangents, *inputs], backward_attrs)
    for number, gradient in enumerate(gradients):
        step = rng.standard_normal(gradient.shape, np.float32) / 300
        after, before = (
            run(kind, count, [*inputs[:number], inputs[number] + each, *inputs[number + 1 :]], attrs)
            for each in (step, -step)
        )
        change = sum(np.vdot(a - b, weights) for a, b, weights in zip(after, before, cotangents, strict=True))
        assert np.vdot(gradient, 2 * step) == pytest.approx(change, rel=1e-2, abs=2e-6)
