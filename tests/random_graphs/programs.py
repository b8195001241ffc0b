"""Seeded random graphs with shared intermediates, several outputs, views and open dims.

A graph is evaluated while it is drawn, at each of the sizes that it will be called with. An op stays only if it suits
all of them, and if f32 gives nearly what f64 does, so that a difference between runtimes is a fault and not rounding.
"""

import contextlib
import math
import random
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from random_graphs.ops import OPS, Op

_MOST_ELEMENTS, _MOST_ROUNDING = 20_000, 3e-6


class _Unsuitable(Exception):
    pass


@dataclass(eq=False)
class Value:
    samples: list
    """In f64, for each call."""
    singles: list
    """The same as f32 computes them."""
    op: Op | None = None

    @property
    def rank(self):
        return self.samples[0].ndim

    @property
    def dims(self):
        """For each axis, its extent in each call."""
        return list(zip(*(each.shape for each in self.samples), strict=True))


class Program(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self._generator = np.random.default_rng(seed)
        self.is_open = self.random() < 0.5
        self._sizes = [{"n": n, "t": t} for n, t in ((2, 7), (3, 11), (1, 6))] if self.is_open else [{}]
        extents = (1, 2, 4, 6, 8, 17, *["n", "t"] * 2 * self.is_open)
        first = self.choices(extents, k=self.choice((1, 2, 3, 3, 4, 4)))
        self.patterns = [first, *(self._broadcastable(first) for _ in range(self.randrange(3)))]
        self.inputs, self.constants = list(map(self._filled, self.patterns)), []
        self.values, count = list(self.inputs), self.randrange(4, 22)
        while len(self.values) < len(self.inputs) + count:
            with contextlib.suppress(_Unsuitable):
                self.values.append(self._evaluated(self.choices(list(OPS), OPS.values())[0](self, self.value())))
        self.computed = self.values[len(self.inputs) :]
        read = {operand for value in self.computed for operand in value.op.operands}
        self.outputs = [value for value in self.computed if value not in read or self.random() < 0.1]
        self.constants = [each for each in self.constants if each in read]

    @property
    def calls(self):
        """The inputs of each."""
        return list(zip(*(value.singles for value in self.inputs), strict=True))

    # What ops draw

    def require(self, condition):
        if not condition:
            raise _Unsuitable

    def value(self):
        """Mostly a recent one, which makes chains."""
        return self.values[-1] if self.random() < 0.5 else self.choice(self.values)

    def partner(self, x):
        """A value that broadcasts with x, or else a new constant."""
        if self.random() < 0.25:
            return self.constant(self._broadcastable([dim[0] if len(set(dim)) == 1 else 1 for dim in x.dims]))
        ones = (1,) * len(self._sizes)
        pairs = ((each, zip(x.dims[::-1], each.dims[::-1], strict=False)) for each in self.values)
        return self.choice([each for each, dims in pairs if all(a == b or ones in (a, b) for a, b in dims)])

    def constant(self, dims):
        (sample,) = self._filled(dims, [{}]).singles
        sample /= math.sqrt(max(dims, default=1))
        self.constants.append(Value([sample.double()] * len(self._sizes), [sample] * len(self._sizes)))
        return self.constants[-1]

    def axis(self, x):
        self.require(x.rank)
        return self.randrange(x.rank)

    def extent(self, x, axis):
        """Of an axis that is not open."""
        self.require(x.rank and len(set(x.dims[axis])) == 1)
        return x.dims[axis][0]

    def _broadcastable(self, pattern):
        return [dim if self.random() < 0.8 else 1 for dim in pattern[self.choice((0, 0, 1, 2)) :]]

    def _filled(self, pattern, calls=None):
        shapes = ([sizes.get(dim, dim) for dim in pattern] for sizes in calls or self._sizes)
        singles = [torch.tensor(self._generator.standard_normal(shape, np.float32)) for shape in shapes]
        return Value([each.double() for each in singles], singles)

    def _evaluated(self, op):
        try:
            samples, singles = (
                list(map(op.in_torch, *(getattr(each, field) for each in op.operands)))
                for field in ("samples", "singles")
            )
        except RuntimeError:
            raise _Unsuitable from None
        for exact, single in zip(samples, singles, strict=True):
            self.require(0 < exact.numel() <= _MOST_ELEMENTS and exact.abs().max() < 100)
            self.require((single - exact).abs().max() <= _MOST_ROUNDING * scale_of(exact))
        return Value(samples, singles, op)

    # The graph in each framework

    def as_module(self):
        place = {value: number for number, value in enumerate((*self.inputs, *self.constants, *self.computed))}
        steps = [(each.op.in_torch, [place[operand] for operand in each.op.operands]) for each in self.computed]
        return _Module([each.singles[0] for each in self.constants], steps, [place[each] for each in self.outputs])

    def as_onnx(self):
        """Its inputs are x0, x1 and so on."""
        nodes, initializers = [], []

        def named(operand):
            if isinstance(operand, str):
                return operand
            initializers.append(onnx.numpy_helper.from_array(np.asarray(operand), f"c{len(initializers)}"))
            return initializers[-1].name

        def node(op_type, *operands, **attrs):
            nodes.append(onnx.helper.make_node(op_type, list(map(named, operands)), [f"t{len(nodes)}"], **attrs))
            return nodes[-1].output[0]

        def declared(value, dims):
            return onnx.helper.make_tensor_value_info(names[value], onnx.TensorProto.FLOAT, dims)

        names = {value: f"x{number}" for number, value in enumerate(self.inputs)}
        names |= {value: named(value.singles[0]) for value in self.constants}
        for value in self.computed:
            names[value] = value.op.in_onnx(node, *map(names.get, value.op.operands))
        inputs, outputs = map(declared, self.inputs, self.patterns), (declared(each, None) for each in self.outputs)
        graph = onnx.helper.make_graph(nodes, "random", list(inputs), list(outputs), initializers)
        return onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)])


class _Module(torch.nn.Module):
    def __init__(self, constants, steps, outputs):
        super().__init__()
        self.constants, self.steps, self.outputs = torch.nn.ParameterList(constants), steps, outputs

    def forward(self, *inputs):
        values = [*inputs, *(self.constants[number] for number in range(len(self.constants)))]
        for function, operands in self.steps:
            values.append(function(*[values[each] for each in operands]))
        return [values[each] for each in self.outputs]


def scale_of(values):
    """What an error is measured against."""
    return max(float(abs(values).max()), 1)
