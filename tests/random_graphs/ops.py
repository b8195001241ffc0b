"""The ops of random graphs. Each is drawn for an operand, and says what it is in PyTorch and in ONNX.

Nothing in an op may depend on an open dim. An op that does not suit its operand raises, and another is drawn.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from onnx import TensorProto
from torch.nn import functional as F

_END = 2**62


class Op(NamedTuple):
    operands: list
    in_torch: Callable
    in_onnx: Callable
    """Gets a function that adds a node, and then the names of the operands."""


def _node(op_type, *constants, **attrs):
    return lambda node, *names: node(op_type, *names, *constants, **attrs)


def _divide(node, a, b):
    return node("Div", a, node("Add", node("Abs", b), np.float32(1)))


_UNARY = [
    (torch.relu, _node("Relu")),
    (torch.tanh, _node("Tanh")),
    (torch.sigmoid, _node("Sigmoid")),
    (torch.exp, _node("Exp")),
    (torch.abs, _node("Abs")),
    (torch.neg, _node("Neg")),
    (torch.erf, _node("Erf")),
    (torch.sin, _node("Sin")),
    (F.gelu, _node("Gelu")),
    (F.silu, lambda node, x: node("Mul", x, node("Sigmoid", x))),
    (lambda x: x.clamp(-0.5, 1), _node("Clip", np.float32(-0.5), np.float32(1))),
    (lambda x: x * 0.375, _node("Mul", np.float32(0.375))),
    (lambda x: 2 - x, lambda node, x: node("Sub", np.float32(2), x)),
    (lambda x: x * x, lambda node, x: node("Mul", x, x)),
]
_BINARY = [
    (torch.add, _node("Add")),
    (torch.add, _node("Add")),
    (torch.sub, _node("Sub")),
    (torch.mul, _node("Mul")),
    (torch.maximum, _node("Max")),
    (torch.minimum, _node("Min")),
    (lambda a, b: a / (b.abs() + 1), _divide),
]
_REDUCTIONS = [(torch.sum, "ReduceSum"), (torch.mean, "ReduceMean"), (torch.amax, "ReduceMax")]


def unary(draw, x):
    return Op([x], *draw.choice(_UNARY))


def binary(draw, x):
    return Op(draw.sample([x, draw.partner(x)], 2), *draw.choice(_BINARY))


def where(draw, x):
    test, other = draw.partner(x), draw.partner(x)
    draw.require(all((each - 0.25).abs().min() > 1e-3 for each in test.samples))  # Rounding must not decide.
    return Op(
        [test, x, other],
        lambda test, a, b: torch.where(test > 0.25, a, b),
        lambda node, test, a, b: node("Where", node("Greater", test, np.float32(0.25)), a, b),
    )


def truncation(draw, x):
    draw.require(all((each - each.round()).abs().min() > 1e-3 for each in x.samples))

    def in_onnx(node, x):
        return node("Cast", node("Mul", node("Cast", x, to=TensorProto.INT64), np.int64(3)), to=TensorProto.FLOAT)

    return Op([x], lambda x: (x.long() * 3).to(x.dtype), in_onnx)


def reduction(draw, x):
    (function, op_type), keep = draw.choice(_REDUCTIONS), draw.random() < 0.7
    axes = sorted({draw.axis(x), draw.axis(x)} if draw.random() < 0.3 else {draw.axis(x)})
    return Op([x], lambda x: function(x, axes, keep), _node(op_type, np.int64(axes), keepdims=keep))


def softmax(draw, x):
    axis, (function, op_type) = draw.axis(x), draw.choice([(F.softmax, "Softmax"), (F.log_softmax, "LogSoftmax")])
    return Op([x], lambda x: function(x, axis), _node(op_type, axis=axis))


def running_sum(draw, x):
    axis = draw.axis(x)
    return Op([x], lambda x: x.cumsum(axis), _node("CumSum", np.int64(axis)))


def layer_norm(draw, x):
    dims = [draw.extent(x, -1)]
    operands = [x, draw.constant(dims), draw.constant(dims)]
    return Op(operands, lambda x, *rest: F.layer_norm(x, dims, *rest, 0.01), _node("LayerNormalization", epsilon=0.01))


def linear(draw, x):
    weights = draw.constant([draw.extent(x, -1), draw.choice((1, 4, 8, 19))])
    return Op([x, weights], torch.matmul, _node("MatMul"))


def product(draw, x):
    other = draw.value()
    draw.require(min(x.rank, other.rank) >= 2 and x.dims[-1] == other.dims[-1])
    order = [*range(other.rank - 2), other.rank - 1, other.rank - 2]
    return Op([x, other], lambda a, b: a @ b.mT, lambda node, a, b: node("MatMul", a, node("Transpose", b, perm=order)))


def attention(draw, x):
    keys = draw.partner(x)
    draw.require(x.rank == keys.rank >= 2 and x.dims[-1] == keys.dims[-1])
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]

    def in_onnx(node, query, keys):
        scores = node("Mul", node("MatMul", query, node("Transpose", keys, perm=order)), np.float32(0.25))
        return node("MatMul", node("Softmax", scores), keys)

    return Op([x, keys], lambda query, keys: (query @ keys.mT * 0.25).softmax(-1) @ keys, in_onnx)


def convolution(draw, x):
    draw.require(x.rank in (3, 4))
    channels, taps, stride, axes = draw.extent(x, 1), draw.choice((1, 3)), draw.choice((1, 1, 2)), x.rank - 2
    groups = draw.choice((1, 1, channels))
    outputs = channels if groups > 1 else draw.choice((channels, 5))
    operands = [x, draw.constant([outputs, channels // groups, *[taps] * axes]), draw.constant([outputs])]
    function = F.conv1d if axes == 1 else F.conv2d
    in_onnx = _node("Conv", strides=[stride] * axes, pads=[taps // 2] * 2 * axes, group=groups)
    return Op(operands, lambda *operands: function(*operands, stride, taps // 2, 1, groups), in_onnx)


def pooling(draw, x):
    draw.require(x.rank == 4)
    function, op_type = draw.choice([(F.max_pool2d, "MaxPool"), (F.avg_pool2d, "AveragePool")])
    return Op([x], lambda x: function(x, 2, 1), _node(op_type, kernel_shape=[2, 2]))


def transpose(draw, x):
    order = draw.sample(range(x.rank), x.rank)
    draw.require(order)
    return Op([x], lambda x: x.permute(order), _node("Transpose", perm=order))


def merge(draw, x):
    draw.require(x.rank >= 2)
    axis = draw.randrange(x.rank - 1)
    kept = [draw.extent(x, later) for later in range(axis + 2, x.rank)]
    return Op([x], lambda x: x.flatten(axis, axis + 1), _node("Reshape", np.int64([*[0] * axis, -1, *kept])))


def split(draw, x):
    extent = draw.extent(x, -1)
    draw.require(x.rank < 5 and extent % 2 == 0)
    dims = draw.sample([2, extent // 2], 2)
    return Op([x], lambda x: x.unflatten(-1, dims), _node("Reshape", np.int64([*[0] * (x.rank - 1), *dims])))


def new_axis(draw, x):
    draw.require(x.rank < 5)
    axis = draw.randrange(x.rank + 1)
    return Op([x], lambda x: x.unsqueeze(axis), _node("Unsqueeze", np.int64([axis])))


def expansion(draw, x):
    return Op(
        [x, draw.partner(x)],
        lambda x, like: x.expand(torch.broadcast_shapes(x.shape, like.shape)),
        lambda node, x, like: node("Expand", x, node("Shape", like)),
    )


def slicing(draw, x):
    axis, start, stop, step = draw.axis(x), draw.choice((0, 1, -2)), draw.choice((_END, -1, 2)), draw.choice((1, 1, 2))
    index = (*[slice(None)] * axis, slice(start, None if stop == _END else stop, step))
    return Op([x], lambda x: x[index], _node("Slice", *(np.int64([n]) for n in (start, stop, axis, step))))


def flip(draw, x):
    axis = draw.axis(x)
    return Op([x], lambda x: x.flip(axis), _node("Slice", *(np.int64([n]) for n in (-1, -_END, axis, -1))))


def concat(draw, x):
    axis = draw.axis(x)
    return Op(
        [x, draw.partner(x), x][: draw.choice((2, 3))], lambda *xs: torch.cat(xs, axis), _node("Concat", axis=axis)
    )


def pad(draw, x):
    axis, ends = draw.axis(x), (draw.randrange(3), draw.randrange(2))
    padding = [*[0, 0] * (x.rank - 1 - axis), *ends]
    in_onnx = _node("Pad", np.int64(ends), np.float32(0.5), np.int64([axis]))
    return Op([x], lambda x: F.pad(x, padding, value=0.5), in_onnx)


def gather(draw, x):
    axis = draw.axis(x)
    indices = draw.choices(range(min(x.dims[axis])), k=draw.choice((1, 4)))
    return Op([x], lambda x: x.index_select(axis, torch.tensor(indices)), _node("Gather", np.int64(indices), axis=axis))


OPS = {
    unary: 6,
    binary: 9,
    where: 2,
    truncation: 1,
    reduction: 3,
    softmax: 1,
    running_sum: 1,
    layer_norm: 1,
    linear: 3,
    product: 2,
    attention: 2,
    convolution: 3,
    pooling: 1,
    transpose: 3,
    merge: 2,
    split: 2,
    new_axis: 1,
    expansion: 1,
    slicing: 2,
    flip: 1,
    concat: 3,
    pad: 1,
    gather: 1,
}
"""Each with how often it is drawn."""
