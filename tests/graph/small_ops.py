"""Seeded graphs of the ops that formulas hold, beside the same ops run one by one on the reference.

python -m graph.small_ops FIRST_SEED COUNT [ENGINE], with tests/ on the path, runs many.
"""

import math
import random
import sys
import traceback

import numpy as np
from support import random_array

import dnnl_runtime as dnnl
from dnnl_runtime.graph.building.outline import outline_of
from dnnl_runtime.graph.running.compiled_graph import CompiledGraph, Port
from dnnl_runtime.graph.running.executable import Settings
from dnnl_runtime.graph.sizes.symbols import Sizes, hint, is_symbolic, same

MOST_ELEMENTS = 20_000


class Drawing:
    """Every op keeps its values near 1, so that one tolerance serves a graph of any depth."""

    def __init__(self, seed, dims):
        self.rng, self.graph = random.Random(seed), dnnl.graph.Graph()
        self.tensors = [self.graph.input(name, each) for name, each in dims.items()]
        self.op = self.graph.op
        steps = [name for name in dir(self) if name.startswith("step_")] + ["step_unary", "step_binary"] * 3
        for _ in range(self.rng.randint(3, 14)):
            x = self.pick()
            y = getattr(self, self.rng.choice(steps))(x)
            self.tensors += [y] if y and y.shape and math.prod(map(hint, y.shape)) < MOST_ELEMENTS else []
        for number, tensor in enumerate([self.tensors[-1], *(self.pick() for _ in range(self.rng.randint(0, 2)))]):
            self.graph.output(f"y{number}", tensor)

    def pick(self):
        return self.rng.choice(self.tensors[-2:] if self.rng.random() < 0.7 else self.tensors)

    def axis(self, x):
        return self.rng.randrange(len(x.shape))

    def constant(self, dims, dtype=np.float32):
        return self.graph.constant(np.random.default_rng(self.rng.randrange(99)).normal(size=dims).astype(dtype))

    def partner(self, x):
        alike = [each for each in self.tensors if same(each.shape, x.shape)]
        dims = [dim if not is_symbolic(dim) and self.rng.random() < 0.5 else 1 for dim in x.shape]
        return self.rng.choice(alike) if alike and self.rng.random() < 0.75 else self.constant(dims[self.axis(x) :])

    def slice(self, x, axis, start, count, step=1):
        def changed(items, item):
            return (*items[:axis], item, *items[axis + 1 :])

        zeros, ones = (0,) * len(x.shape), (1,) * len(x.shape)
        return self.op(
            "Slice", x, shape=changed(x.shape, count), starts=changed(zeros, start), steps=changed(ones, step)
        )

    def step_unary(self, x):
        return self.op(self.rng.choice(["Tanh", "ReLU", "Abs", "Sigmoid", "Sin", "GELU", "Reorder"]), x)

    def step_binary(self, x):
        y = self.op(
            self.rng.choice(["Add", "Subtract", "Multiply", "Maximum"]), *self.rng.sample([x, self.partner(x)], 2)
        )
        return self.op("Tanh", y) if self.rng.random() < 0.3 else y

    def step_masked(self, x):
        rows, columns = (self.op("GenIndex", x, axis=self.axis(x)) for _ in range(2))
        return self.op("Select", self.op("GreaterEqual", rows, columns), x, self.partner(x))

    def step_size(self, x):
        return self.op("Divide", x, self.op("TypeCast", self.op("Size", value=x.shape[self.axis(x)] + 1), dtype="f32"))

    def step_transpose(self, x):
        return self.op("StaticTranspose", x, order=self.rng.sample(range(len(x.shape)), len(x.shape)))

    def step_reshape(self, x):
        axis, dims = self.axis(x), list(x.shape)
        if not is_symbolic(dims[axis]) and not dims[axis] % 2 and len(dims) < 5:
            dims[axis : axis + 1] = self.rng.sample([2, dims[axis] // 2], 2)
        else:
            dims[axis : axis + 2] = [math.prod(dims[axis : axis + 2])]
        return self.op("StaticReshape", x, shape=dims)

    def step_shuffle(self, x):
        return self.step_reshape(self.step_transpose(self.step_binary(x)))

    def step_slice(self, x):
        axis = self.axis(x)
        extent = x.shape[axis]
        if self.rng.random() < 0.3:
            return self.slice(x, axis, extent - 1, extent, -1)
        return self.slice(x, axis, 1, extent // 2, self.rng.choice([1, 2])) if extent > 1 else None

    def step_rotate(self, x):
        axis = self.axis(x)
        if (extent := x.shape[axis]) > 1:
            cut = self.rng.choice([1, extent // 2])
            parts = self.op("Abs", self.slice(x, axis, cut, extent - cut)), self.slice(x, axis, 0, cut)
            return self.op("Add", self.op("Concat", *parts, axis=axis), x)

    def step_concat(self, x):
        alike = [each for each in self.tensors if same(each.shape, x.shape)]
        return self.op("Concat", x, *self.rng.choices(alike, k=self.rng.choice([1, 1, 2, 5])), axis=self.axis(x))

    def step_pad(self, x):
        begins, ends = ([self.rng.choice([0, 0, 1, 2]) for _ in x.shape] for _ in range(2))
        mode = self.rng.choice(["constant", "edge"] + ["reflect", "wrap"] * (not is_symbolic(*x.shape)))
        return self.op("Pad", x, pads_begin=begins, pads_end=ends, mode=mode, value=0.5)

    def step_expand(self, x):
        return self.op("Expand", x, shape=(2, *x.shape)) if len(x.shape) < 4 else None

    def step_gather(self, x):
        axis = self.axis(x)
        counted = self.op("GenIndex", self.constant((3,)), axis=0)
        indices = self.op("Subtract", counted, self.op("Size", value=x.shape[axis]), dtype="s64")
        return self.op("Gather", x, indices, axis=axis)

    def step_reduce(self, x):
        axes, keeps = (
            self.rng.sample(range(len(x.shape)), min(self.rng.randint(1, 2), len(x.shape))),
            self.rng.random() < 0.7,
        )
        y = self.op(self.rng.choice(["ReduceMean", "ReduceMax", "ReduceMin"]), x, axes=axes, keep_dims=keeps)
        if keeps and self.rng.random() < 0.7:
            self.tensors.append(y)
            return self.op("Subtract", self.partner(x) if self.rng.random() < 0.2 else x, self.op("Tanh", y))
        return y

    def step_softmax(self, x):
        return self.op(self.rng.choice(["SoftMax", "LogSoftmax"]), x, axis=self.axis(x))

    def step_norm(self, x):
        gamma = [] if is_symbolic(x.shape[-1]) else [self.constant(x.shape[-1:])]
        if self.rng.random() < 0.5:
            return self.op("RMSNorm", x, *gamma, epsilon=0.5)
        return self.op("LayerNorm", x, *gamma * 2, epsilon=0.5, keep_stats=False, use_affine=bool(gamma))

    def step_product(self, x):
        if not is_symbolic(x.shape[-1]):
            return self.op("Tanh", self.op("MatMul", self.op("Tanh", x), self.constant((x.shape[-1], 6))))


def at_sizes(graph, sizes):
    """The same graph with numbers for its symbols."""
    known = dnnl.graph.Graph()
    tensors = {t.id: known.input(name, sizes.of(t.shape)) for name, t in graph.inputs.items()}
    tensors |= {id: known.constant(array) for id, array in graph.constants.items()}
    for op in graph.ops:
        if op.kind != "End":
            attrs = {name: sizes.of(n) if isinstance(n, tuple) else sizes[n] for name, n in op.attrs.items()}
            sources = (tensors[each.id] for each in op.inputs)
            tensors[op.outputs[0].id] = known.op(op.kind, *sources, dtype=op.outputs[0].dtype, **attrs)
    for name, tensor in graph.outputs.items():
        known.output(name, tensors[tensor.id])
    return known


def check(seed, engine):
    """Odd seeds have open dims, and run at two sizes."""
    rng, graphs = random.Random(seed), []
    pattern = [rng.choice([1, 2, 4, 6, 16, 33, "n", "m"][: 8 if seed % 2 else 6]) for _ in range(rng.randint(1, 3))]

    def outline(dims):
        graphs.append(Drawing(seed, dims).graph)
        return outline_of(graphs[-1])

    ports = dict.fromkeys("ab", Port(dnnl.DataType.f32, pattern))
    model = CompiledGraph(ports, outline, Settings(dnnl.Engine.of(engine), fallback=False))
    for sizes in ({"n": 20, "m": 35}, {"n": 22, "m": 7})[: 1 + seed % 2]:
        dims = [sizes.get(dim, dim) for dim in pattern]
        inputs = {name: random_array(dims, seed=ord(name)) for name in ports}
        results, values = model(inputs), Sizes([sizes[dim] for dim in pattern * 2 if dim in sizes])
        with dnnl.implementations(order=["reference:*"]):
            expected = dnnl.graph.compile(at_sizes(graphs[-1], values), "cpu", policy="debug")(inputs)
        for name, actual in results.items():
            np.testing.assert_allclose(actual, expected[name], rtol=1e-4, atol=1e-4, err_msg=model.explain())
    return model


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    for seed in range(first, first + count):
        try:
            check(seed, sys.argv[3] if sys.argv[3:] else "cpu")
        except Exception:
            print(f"seed {seed}:", traceback.format_exc(limit=-3), flush=True)
