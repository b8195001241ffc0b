"""Graphs beside what PyTorch makes of the same ops in f64."""

import numpy as np
import torch
from graph.functions import FUNCTIONS
from support import assert_close, random_array

import dnnl_runtime as dnnl

NCX = {"data_format": "NCX"}
OIX = {"data_format": "NCX", "weights_format": "OIX"}


class Twin:
    """Builds a graph, and keeps the right value of each of its tensors."""

    def __init__(self):
        self.graph, self.feeds, self._values = dnnl.graph.Graph(), {}, {}

    def input(self, dims=None, values=None, declared=None):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array = self._array(dims, values)
        return self._note(self.graph.input(name, declared or array.shape, array.dtype), array)

    def constant(self, dims=None, values=None):
        array = self._array(dims, values)
        return self._note(self.graph.constant(array), array)

    def op(self, kind, *inputs, **attrs):
        return self.ops(1, kind, *inputs, **attrs)[0]

    def ops(self, count, kind, *inputs, **attrs):
        tensors = self.graph.op_with_outputs(count, kind, *inputs, **attrs)
        results = FUNCTIONS[kind](self.graph.ops[-1].attrs, *(self._values[each.id] for each in inputs))
        for tensor, result in zip(tensors, results if isinstance(results, tuple) else [results], strict=False):
            assert tensor.admits(tuple(result.shape))
            self._values[tensor.id] = result.detach().double()
        return tensors

    def conv(self, x, channels=None, kernel=3, **attrs):
        """Channels first, keeping the size and the magnitude of `x`."""
        dims = (channels or x.dims[1], x.dims[1], kernel, kernel)
        weights = self.constant(values=self._array(dims, None) / np.float32(kernel * x.dims[1] ** 0.5))
        return self.op("Convolution", x, weights, pads_begin=kernel // 2, pads_end=kernel // 2, **OIX, **attrs)

    def norm(self, x, data_format="NCX", epsilon=1e-5, **given):
        dims = (x.dims[1 if data_format == "NCX" else -1],)
        given.setdefault("variance", np.abs(self._array(dims, None)) + 0.5)
        vectors = [self.constant(dims, given.get(name)) for name in ("gamma", "beta", "mean", "variance")]
        return self.op("BatchNormInference", x, *vectors, data_format=data_format, epsilon=epsilon)

    def value(self, tensor):
        return self._values[tensor.id].numpy()

    def check(self, engine, *outputs, **options):
        """The compiled graph, once two calls have given the right values and left their inputs alone."""
        for number, tensor in enumerate(outputs):
            self.graph.output(f"y{number}", tensor)
        model = dnnl.graph.compile(self.graph, engine, **{"fallback": False, **options})
        for _ in range(2):
            results = model(self.feeds)
            for number, tensor in enumerate(outputs):
                assert results[f"y{number}"].dtype == tensor.dtype.numpy
                assert_close(results[f"y{number}"], self.value(tensor), what=f"y{number} of\n{model.explain()}")
        return model

    def agrees(self, model, outputs):
        """Whether a model that another twin compiled gives this one's values."""
        for result, tensor in zip(model(self.feeds).values(), outputs, strict=True):
            assert_close(result, self.value(tensor), what=model.explain())

    def _array(self, dims, values):
        if values is None:
            return random_array(dims, seed=len(self._values))
        return values if isinstance(values, np.ndarray) else np.array(values, np.float32)

    def _note(self, tensor, array):
        self._values[tensor.id] = torch.from_numpy(array.astype(np.float64))
        return tensor


def work(model):
    """The op kinds of each step that computes."""
    return ["+".join(op.kind for op in step.ops) for step in model.steps if step.ops]
