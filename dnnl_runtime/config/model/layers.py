"""The graph ops for each `op` of a [model]. Activations are channels-first, and weights have PyTorch's names."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from dnnl_runtime import post
from dnnl_runtime.config.keys import read_axis
from dnnl_runtime.config.model.blocks import COMMON_KEYS, Layer
from dnnl_runtime.config.notation import Dims
from dnnl_runtime.config.values import ConfigValue, check_size
from dnnl_runtime.graph import Graph, LogicalTensor
from dnnl_runtime.problems.pooling import POOLING_ALGORITHMS
from dnnl_runtime.problems.softmax import SOFTMAX_ALGORITHMS


class LayerBuilder:
    """Adds layers to a graph. `parameter(name, dims, op)` supplies a weight tensor; `op` is for error messages."""

    def __init__(self, graph: Graph, parameter: Callable[[str, Dims, ConfigValue], LogicalTensor]) -> None:
        self._graph, self._parameter = graph, parameter
        self._parameters: dict[str, LogicalTensor] = {}
        self.flops = 0
        """The floating-point operations of the convolutions and matmuls added so far."""

    def add(self, layer: Layer, inputs: Sequence[LogicalTensor]) -> LogicalTensor:
        table = layer.table
        name = table["op"].choice(KINDS)
        build, keys, arity = KINDS[name]
        table.table(("op", *keys, *COMMON_KEYS))
        if len(inputs) != arity:
            raise table["inputs"].expected(f"{arity} name{'s' * (arity > 1)} for {name}")
        with table.blamed():
            result = build(self, layer, *inputs)
        check_size(table, "the result", result.shape)
        return result

    def op(self, layer: Layer, kind: str, *inputs: LogicalTensor, **attrs: Any) -> LogicalTensor:
        return self._graph.op(kind, *inputs, name=layer.path or None, **attrs)

    def parameter(self, layer: Layer, name: str, dims: Dims) -> LogicalTensor:
        if not layer.path:
            raise layer.table["name"].expected("a name, by which this op finds its weights")
        name = f"{layer.path}.{name}"
        check_size(layer.table, name, dims)
        if name not in self._parameters:
            self._parameters[name] = self._parameter(name, dims, layer.table)
        if (known := self._parameters[name].shape) != dims:
            raise layer.table.error(f"expected {name!r} with dims {dims}, but an earlier op has it with {known}")
        return self._parameters[name]

    def weights_and_bias(self, layer: Layer, dims: Dims) -> list[LogicalTensor]:
        weights = self.parameter(layer, "weight", dims)
        has_bias = layer.table["bias"].default(False).boolean()
        return [weights, self.parameter(layer, "bias", dims[:1])] if has_bias else [weights]

    def counted(self, result: LogicalTensor, terms: int) -> LogicalTensor:
        self.flops += 2 * terms * math.prod(result.shape)
        return result


def _convolution(net: LayerBuilder, layer: Layer, x: LogicalTensor) -> LogicalTensor:
    table, rank = layer.table, _spatial_rank(layer, x)
    channels, groups = table["channels"].integer(1), table["groups"].default(1).integer(1)
    if x.shape[1] % groups:
        raise table["groups"].expected(f"a divisor of the {x.shape[1]} input channels")
    dims = (channels, x.shape[1] // groups, *_per_axis(table["kernel"], rank))
    attrs = {"groups": groups, "weights_format": "OIX", "dilations": _per_axis(table["dilations"].default(1), rank)}
    y = net.op(layer, "Convolution", x, *net.weights_and_bias(layer, dims), **attrs, **_window(table, rank))
    return net.counted(y, math.prod(dims[1:]))


def _pooling(net: LayerBuilder, layer: Layer, x: LogicalTensor) -> LogicalTensor:
    table, rank = layer.table, _spatial_rank(layer, x)
    algorithm = table["algorithm"].default("max").choice(POOLING_ALGORITHMS)
    is_global = isinstance(table["kernel"].raw, str) and table["kernel"].choice(["global"])
    attrs = {"kernel": x.shape[2:] if is_global else _per_axis(table["kernel"], rank), **_window(table, rank)}
    if algorithm == "max":
        return net.op(layer, "MaxPool", x, **attrs)
    return net.op(layer, "AvgPool", x, exclude_pad=algorithm == "avg_exclude_padding", **attrs)


def _batch_normalization(net: LayerBuilder, layer: Layer, x: LogicalTensor) -> LogicalTensor:
    vectors = (net.parameter(layer, name, x.shape[1:2]) for name in ("weight", "bias", "running_mean", "running_var"))
    epsilon = layer.table["epsilon"].default(1e-5).number()
    return net.op(layer, "BatchNormInference", x, *vectors, epsilon=epsilon, data_format="NCX")


def _inner_product(net: LayerBuilder, layer: Layer, x: LogicalTensor) -> LogicalTensor:
    features = math.prod(x.shape[1:])
    if len(x.shape) != 2:
        x = net.op(layer, "StaticReshape", x, shape=(-1, features))
    operands = net.weights_and_bias(layer, (layer.table["channels"].integer(1), features))
    return net.counted(net.op(layer, "MatMul", x, *operands, transpose_b=True), features)


def _matmul(net: LayerBuilder, layer: Layer, a: LogicalTensor, b: LogicalTensor) -> LogicalTensor:
    y = net.op(layer, "MatMul", a, b)
    return net.counted(y, a.shape[-1])


def _softmax(net: LayerBuilder, layer: Layer, x: LogicalTensor) -> LogicalTensor:
    is_log = layer.table["algorithm"].default("accurate").choice(SOFTMAX_ALGORITHMS) == "log"
    return net.op(layer, "LogSoftmax" if is_log else "SoftMax", x, axis=read_axis(layer.table["axis"].default(-1)))


def _reshape(net: LayerBuilder, layer: Layer, x: LogicalTensor) -> LogicalTensor:
    shape = [extent.integer(-1) for extent in _list(layer.table["shape"])]
    return net.op(layer, "StaticReshape", x, shape=shape, special_zero=True)


def _transpose(net: LayerBuilder, layer: Layer, x: LogicalTensor) -> LogicalTensor:
    return net.op(layer, "StaticTranspose", x, order=list(map(read_axis, _list(layer.table["axes"]))))


def _eltwise(algorithm: str, net: LayerBuilder, layer: Layer, x: LogicalTensor) -> LogicalTensor:
    given = {key: layer.table[key].number() for key in ("alpha", "beta") if layer.table[key].is_given}
    function = post.eltwise(algorithm, **given)
    apply = partial(net.op, layer)
    match algorithm:
        case "relu":
            return apply("LeakyReLU", x, alpha=function.alpha) if function.alpha else apply("ReLU", x)
        case "clip":
            return apply("Clamp", x, min=function.alpha, max=function.beta)
        case "elu":
            return apply("Elu", x, alpha=function.alpha)
        case "hardsigmoid":
            return apply("HardSigmoid", x, alpha=function.alpha, beta=function.beta)
        case "soft_relu":
            return apply("SoftPlus", x, beta=function.alpha)
        case "swish":
            return apply("Multiply", x, apply("Sigmoid", x))
    return apply("GELU", x, mode=algorithm)


def _plain(kind: str, net: LayerBuilder, layer: Layer, *inputs: LogicalTensor) -> LogicalTensor:
    return net.op(layer, kind, *inputs)


def _spatial_rank(layer: Layer, x: LogicalTensor) -> int:
    if not 3 <= len(x.shape) <= 5:
        raise layer.table.error(f"its input has dims {x.shape}, expected batch, channels and 1 to 3 spatial axes")
    return len(x.shape) - 2


def _window(table: ConfigValue, rank: int) -> dict[str, Any]:
    ends = [_per_axis(padding, 2, low=0) for padding in _repeated(table["padding"].default(0), rank)]
    before, after = zip(*ends, strict=True)
    strides = _per_axis(table["strides"].default(1), rank)
    return {"strides": strides, "pads_begin": before, "pads_end": after, "data_format": "NCX"}


def _per_axis(value: ConfigValue, rank: int, low: int = 1) -> Dims:
    return tuple(item.integer(low) for item in _repeated(value, rank))


def _repeated(value: ConfigValue, count: int) -> list[ConfigValue]:
    items = value.items() if isinstance(value.raw, list) else [value] * count
    if len(items) != count:
        raise value.expected(f"one number, or a list of {count}")
    return items


def _list(value: ConfigValue) -> list[ConfigValue]:
    if not isinstance(value.raw, list):
        raise value.expected("a list of whole numbers")
    return value.items()


class Kind(NamedTuple):
    build: Callable[..., LogicalTensor]
    keys: tuple[str, ...] = ()
    arity: int = 1


_WINDOW_KEYS = ("kernel", "strides", "padding")
_ELTWISE_KEYS = {
    "clip": ("alpha", "beta"),
    "elu": ("alpha",),
    "gelu_erf": (),
    "gelu_tanh": (),
    "hardsigmoid": ("alpha", "beta"),
    "relu": ("alpha",),
    "soft_relu": ("alpha",),
    "swish": (),
}
_UNARY = {kind.lower(): kind for kind in ("Abs", "Exp", "HardSwish", "Log", "Mish", "Round", "Sqrt", "Square", "Tanh")}
_BINARY = {"add": "Add", "sub": "Subtract", "mul": "Multiply", "div": "Divide", "min": "Minimum", "max": "Maximum"}

KINDS = {
    "convolution": Kind(_convolution, ("channels", *_WINDOW_KEYS, "dilations", "groups", "bias")),
    "batch_normalization": Kind(_batch_normalization, ("epsilon",)),
    "pooling": Kind(_pooling, ("algorithm", *_WINDOW_KEYS)),
    "inner_product": Kind(_inner_product, ("channels", "bias")),
    "matmul": Kind(_matmul, arity=2),
    "softmax": Kind(_softmax, ("algorithm", "axis")),
    "reshape": Kind(_reshape, ("shape",)),
    "transpose": Kind(_transpose, ("axes",)),
    "logistic": Kind(partial(_plain, "Sigmoid")),
    **{name: Kind(partial(_eltwise, name), keys) for name, keys in _ELTWISE_KEYS.items()},
    **{name: Kind(partial(_plain, kind)) for name, kind in _UNARY.items()},
    **{name: Kind(partial(_plain, kind), arity=2) for name, kind in _BINARY.items()},
}
