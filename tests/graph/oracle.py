"""Graphs beside what PyTorch makes of the same ops in f64."""

import numpy as np
import torch
import torch.nn.functional as F
from support import assert_close, random_array

import dnnl_runtime as dnnl

NCX = {"data_format": "NCX"}
OIX = {"data_format": "NCX", "weights_format": "OIX"}


class Twin:
    """Builds a graph, and keeps the right value of each of its tensors."""

    def __init__(self):
        self.graph, self.feeds, self._values = dnnl.graph.Graph(), {}, {}

    def input(self, dims=None, values=None):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array = self._array(dims, values)
        return self._note(self.graph.input(name, array.shape, array.dtype), array)

    def constant(self, dims=None, values=None):
        array = self._array(dims, values)
        return self._note(self.graph.constant(array), array)

    def op(self, kind, *inputs, **attrs):
        tensor = self.graph.op(kind, *inputs, **attrs)
        arguments = [self._values[each.id] for each in inputs]
        self._values[tensor.id] = result = FUNCTIONS[kind](self.graph.ops[-1].attrs, *arguments).double()
        assert tensor.dims == tuple(result.shape)
        return tensor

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


def _channels_first(function):
    def apply(attrs, x, *others):
        if attrs["data_format"] == "NCX":
            return function(attrs, x, *others)
        return function(attrs, x.movedim(-1, 1), *others).movedim(1, -1)

    return apply


def _per_channel(vector, x):
    return vector.reshape(-1, *(1,) * (x.ndim - 2))


def _padded(attrs, x):
    begins, ends = (np.broadcast_to(attrs[name], x.ndim - 2).tolist() for name in ("pads_begin", "pads_end"))
    return F.pad(x, [pad for pair in zip(begins[::-1], ends[::-1], strict=True) for pad in pair])


def _convolution(attrs, x, weights, bias=None):
    if attrs["weights_format"] == "XIO":
        weights = weights.movedim((-1, -2), (0, 1))
    convolve = getattr(F, f"conv{x.ndim - 2}d")
    return convolve(_padded(attrs, x), weights, bias, attrs["strides"], 0, attrs["dilations"], attrs["groups"])


def _pool(name, attrs, x, **options):
    assert attrs["pads_begin"] == attrs["pads_end"]
    pool, ceil = getattr(F, f"{name}_pool{x.ndim - 2}d"), attrs["rounding_type"] == "ceil"
    return pool(x, attrs["kernel"], attrs["strides"], attrs["pads_begin"], ceil_mode=ceil, **options)


def _batch_norm(attrs, x, *vectors):
    gamma, beta, mean, variance = (_per_channel(vector, x) for vector in vectors)
    return (x - mean) * (gamma / (variance + attrs["epsilon"]).sqrt()) + beta


def _matmul(attrs, a, b, bias=0):
    a = a.mT if attrs["transpose_a"] and a.ndim > 1 else a
    b = b.mT if attrs["transpose_b"] and b.ndim > 1 else b
    return a @ b + bias


def _reshape(attrs, x):
    copies = attrs["special_zero"]
    return x.reshape([x.shape[axis] if copies and not dim else dim for axis, dim in enumerate(attrs["shape"])])


def _softmax(attrs, x):
    return x.softmax(attrs["axis"]).nan_to_num() if attrs["mode"] == "inf_as_zero" else x.softmax(attrs["axis"])


_WITHOUT_ATTRIBUTES = {
    "Abs": torch.abs,
    "Add": torch.add,
    "Divide": torch.div,
    "Exp": torch.exp,
    "GreaterEqual": torch.ge,
    "HardSwish": F.hardswish,
    "Log": torch.log,
    "Maximum": torch.maximum,
    "Minimum": torch.minimum,
    "Mish": F.mish,
    "Multiply": torch.mul,
    "Reciprocal": torch.reciprocal,
    "ReLU": torch.relu,
    "Reorder": torch.clone,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Sqrt": torch.sqrt,
    "Square": torch.square,
    "SquaredDifference": lambda a, b: (a - b) ** 2,
    "Subtract": torch.sub,
    "Tanh": torch.tanh,
    "TypeCast": torch.clone,
}

FUNCTIONS = {
    **{kind: lambda attrs, *inputs, f=function: f(*inputs) for kind, function in _WITHOUT_ATTRIBUTES.items()},
    "AvgPool": _channels_first(lambda attrs, x: _pool("avg", attrs, x, count_include_pad=not attrs["exclude_pad"])),
    "BatchNormInference": _channels_first(_batch_norm),
    "BiasAdd": _channels_first(lambda attrs, x, bias: x + _per_channel(bias, x)),
    "Clamp": lambda attrs, x: x.clamp(attrs["min"], attrs["max"]),
    "Convolution": _channels_first(_convolution),
    "Elu": lambda attrs, x: F.elu(x, attrs["alpha"]),
    "GELU": lambda attrs, x: F.gelu(x, approximate="tanh" if attrs["mode"] == "gelu_tanh" else "none"),
    "HardSigmoid": lambda attrs, x: (attrs["alpha"] * x + attrs["beta"]).clamp(0, 1),
    "LeakyReLU": lambda attrs, x: F.leaky_relu(x, attrs["alpha"]),
    "LogSoftmax": lambda attrs, x: x.log_softmax(attrs["axis"]),
    "MatMul": _matmul,
    "MaxPool": _channels_first(lambda attrs, x: _pool("max", attrs, x, dilation=attrs["dilations"])),
    "Pow": lambda attrs, x: x ** attrs["beta"],
    "ReduceMax": lambda attrs, x: x.amax(attrs["axes"], attrs["keep_dims"]) if attrs["axes"] else x,
    "ReduceMean": lambda attrs, x: x.mean(attrs["axes"], attrs["keep_dims"]) if attrs["axes"] else x,
    "SoftMax": _softmax,
    "SoftPlus": lambda attrs, x: F.softplus(x, attrs["beta"]),
    "StaticReshape": _reshape,
    "StaticTranspose": lambda attrs, x: x.permute(attrs["order"]),
}
