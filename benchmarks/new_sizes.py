"""What a length that a model has not seen costs, beside a repeated one.

    python -m benchmarks.new_sizes [--engine ocl] [--layers 12]

The model is a small seeded decoder in the manner of Llama, with a key-value cache as inputs and outputs. Its kernels
have little to do, so that the time of binding them shows. Each length is called twice in a row: the first call is the
new one, and the second the repeated one. ONNX Runtime always runs on the CPU.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import dnnl_runtime.onnx

Arrays: TypeAlias = dict[str, NDArray[Any]]

HEADS, HEAD, HIDDEN, VOCABULARY = 4, 16, 128, 256
WIDTH = HEADS * HEAD

NORM = """
    {y}_squares = Mul({x}, {x})
    {y}_mean = ReduceMean({y}_squares, last)
    {y}_shifted = Add({y}_mean, epsilon)
    {y}_root = Sqrt({y}_shifted)
    {y}_unit = Div({x}, {y}_root)
    {y} = Mul({y}_unit, gain)"""
PROJECTION = """
    {y}_rows = MatMul(normed{n}, {y}_weights)
    {y}_split = Reshape({y}_rows, split)
    {y} = Transpose<perm = [0, 2, 1, 3]>({y}_split)"""
ROTATION = """
    {x}_low, {x}_high = Split<axis = 3, num_outputs = 2>({x})
    {x}_minus = Neg({x}_high)
    {x}_swapped = Concat<axis = 3>({x}_minus, {x}_low)
    {x}_cos = Mul({x}, cos)
    {x}_sin = Mul({x}_swapped, sin)
    {x}_turned = Add({x}_cos, {x}_sin)"""
ATTENTION = """
    keys{n} = Concat<axis = 2>(past_keys{n}, k{n}_turned)
    values{n} = Concat<axis = 2>(past_values{n}, v{n})
    columns{n} = Transpose<perm = [0, 1, 3, 2]>(keys{n})
    scores{n} = MatMul(q{n}_turned, columns{n})
    scaled{n} = Mul(scores{n}, scale)
    masked{n} = Add(scaled{n}, mask)
    shares{n} = Softmax(masked{n})
    heads{n} = MatMul(shares{n}, values{n})
    tokens{n} = Transpose<perm = [0, 2, 1, 3]>(heads{n})
    joined{n} = Reshape(tokens{n}, join)
    attended{n} = MatMul(joined{n}, out{n}_weights)
    middle{n} = Add(x{n}, attended{n})"""
MLP = """
    gate{n} = MatMul(again{n}, gate{n}_weights)
    open{n} = Sigmoid(gate{n})
    swish{n} = Mul(gate{n}, open{n})
    up{n} = MatMul(again{n}, up{n}_weights)
    hidden{n} = Mul(swish{n}, up{n})
    down{n} = MatMul(hidden{n}, down{n}_weights)
    x{next} = Add(middle{n}, down{n})"""


def decoder(layers: int) -> onnx.ModelProto:
    nodes, shapes = "", {"head_weights": (WIDTH, VOCABULARY)}
    inputs = [f"float[1, new, {WIDTH}] x0", "float[1, 1, new, total] mask"]
    inputs += [f"float[new, {HEAD}] {name}" for name in ("cos", "sin")]
    outputs = [f"float[1, new, {VOCABULARY}] logits"]
    for n in range(layers):
        nodes += NORM.format(x=f"x{n}", y=f"normed{n}")
        nodes += "".join(PROJECTION.format(y=f"{name}{n}", n=n) for name in "qkv")
        nodes += "".join(ROTATION.format(x=f"{name}{n}") for name in "qk")
        nodes += ATTENTION.format(n=n) + NORM.format(x=f"middle{n}", y=f"again{n}") + MLP.format(n=n, next=n + 1)
        shapes |= {f"{name}{n}_weights": (WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
        shapes |= {f"{name}{n}_weights": (WIDTH, HIDDEN) for name in ("gate", "up")}
        shapes[f"down{n}_weights"] = (HIDDEN, WIDTH)
        inputs += [f"float[1, {HEADS}, past, {HEAD}] past_{name}{n}" for name in ("keys", "values")]
        outputs += [f"float[1, {HEADS}, total, {HEAD}] {name}{n}" for name in ("keys", "values")]
    nodes += f"\n logits = MatMul(x{layers}, head_weights)"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> m ({", ".join(inputs)}) => ({", ".join(outputs)}) {{ {nodes} }}'
    )
    rng = np.random.default_rng(0)
    constants: dict[str, Any] = {name: rng.standard_normal(shape, np.float32) / 16 for name, shape in shapes.items()}
    constants |= {"gain": rng.uniform(0.5, 1, WIDTH).astype(np.float32), "last": [-1]}
    constants |= {"epsilon": np.float32(1e-5), "scale": np.float32(HEAD**-0.5)}
    constants |= {"split": [0, 0, HEADS, HEAD], "join": [0, 0, WIDTH]}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    return model


def inputs_for(layers: int, past: int, new: int) -> Arrays:
    floats = partial(np.random.default_rng(past).standard_normal, dtype=np.float32)
    mask = np.triu(np.full((1, 1, new, past + new), -1e9, np.float32), past + 1)
    caches = {f"past_{name}{n}": floats((1, HEADS, past, HEAD)) for n in range(layers) for name in ("keys", "values")}
    return {
        "x0": floats((1, new, WIDTH)),
        "mask": mask,
        "cos": floats((new, HEAD)),
        "sin": floats((new, HEAD)),
    } | caches


def new_and_repeated(call: Callable[[Arrays], object], feeds: Sequence[Arrays]) -> tuple[float, float]:
    """The median seconds of the first and of the second call with each feed."""
    times: tuple[list[float], list[float]] = [], []
    for feed in feeds:
        for each in times:
            fresh = {name: array.copy() for name, array in feed.items()}  # So that both find the caches alike.
            start = time.perf_counter()
            call(fresh)
            each.append(time.perf_counter() - start)
    return statistics.median(times[0]), statistics.median(times[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine", default="cpu")
    parser.add_argument("--layers", type=int, help="by default, as many as make 240 steps")
    parser.add_argument("--lengths", type=int, default=100)
    args = parser.parse_args()
    layers = args.layers or _layers_for(240, args.engine)
    model = decoder(layers)
    ours = dnnl_runtime.onnx.compile(model, args.engine, fallback=False)
    theirs = partial(onnxruntime.InferenceSession(model.SerializeToString()).run, None)
    first = inputs_for(layers, 2, 1)
    for got, want in zip(ours(first).values(), theirs(first), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)
    feeds = [inputs_for(layers, past, 1) for past in range(3, 3 + args.lengths)]
    print(f"{layers} layers, {len(ours.steps)} steps")
    print("| Runtime | New length, ms | Repeated, ms | New over repeated |\n|---|---|---|---|")
    for name, call in (("dnnl_runtime", ours), ("ONNX Runtime", theirs)):
        new, repeated = new_and_repeated(call, feeds)
        print(f"| {name} | {new * 1e3:.3f} | {repeated * 1e3:.3f} | {new / repeated:.2f} |", flush=True)


def _layers_for(steps: int, engine: str) -> int:
    counts = []
    for layers in (1, 2):
        model = dnnl_runtime.onnx.compile(decoder(layers), engine)
        model.prepare(inputs_for(layers, 2, 1))
        counts.append(len(model.steps))
    return -(-steps // (counts[1] - counts[0]))


if __name__ == "__main__":
    main()
