"""Scatter, top-k, attention and their kin at the sizes of real models, in turns with ONNX Runtime.

    python -m benchmarks.growth [PATTERN] [--engine ocl]

Each row is a whole call of a small model, on NumPy arrays. ONNX Runtime always runs on the CPU. The ratio is
its time over ours.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import dnnl_runtime.onnx
from benchmarks.timing import interleaved

VOCABULARY = 128000
TOKENS = 4096
RECURRENT = (
    *(("LSTM", steps, 1, 128, 0) for steps in (1, 10, 1000, 5000, 100_000)),
    *(("LSTM", 1000, 1, width, 2) for width in (32, 128, 512)),
    *(("LSTM", 100, 16, width, open_axes) for width in (256, 512) for open_axes in (0, 2)),
    ("GRU", 1000, 1, 128, 2),
)
"""The op, the steps, the sequences, the width, and how many of these are open."""
BIASED_ATTENTION = """keys = Transpose<perm = [0, 1, 3, 2]>(k)
products = MatMul(q, keys)
scaled = Mul(products, scale)
biased = Add(scaled, bias)
scores = Add(biased, mask)
shares = Softmax<axis = -1>(scores)
y = MatMul(shares, v)"""
BRANCH = """total = ReduceSum<keepdims = 0>(x)
is_high = Greater(total, zero)
y = If(is_high)<then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Abs(x) }>"""
LOOP = (
    'y = Loop(trips, "", x)<body = b (int64 i, bool on, float[1, 64] h) => (bool still, float[1, 64] next) {'
    "still = Identity(on)  product = MatMul(h, w)  sum = Add(product, x)  next = Tanh(sum) }>"
)


class Case(NamedTuple):
    name: str
    nodes: str
    """In ONNX's text syntax, one on each line. The last gives the outputs."""
    inputs: dict[str, NDArray[Any]]
    constants: dict[str, NDArray[Any]]
    tolerance: float = 0
    """For results that are sums of floats."""
    open_axes: int = 0
    """So many leading axes of each input are left open."""

    def model(self) -> onnx.ModelProto:
        outputs = self.nodes.splitlines()[-1].partition(" = ")[0]
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": 21]> m () => ({outputs}) {{ {self.nodes} }}'
        )
        model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in self.constants.items())
        for name, array in self.inputs.items():
            code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            dims = [*(f"dim{axis}" for axis in range(self.open_axes)), *array.shape[self.open_axes :]]
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, dims))
        return model


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    floats = partial(rng.standard_normal, dtype=np.float32)
    logits, corner = {"x": floats((1, VOCABULARY))}, (1, 3, 40, 40, 2)
    yield Case(
        "y[..., :2] = u on 1x3x40x40x85",
        "y = ScatterND(x, at, u)",  # As PyTorch exports it.
        {"x": floats((1, 3, 40, 40, 85)), "u": floats(corner)},
        {"at": np.stack(list(np.indices(corner)), -1)},
    )
    updates = {"at": rng.permutation(VOCABULARY)[None, :1000], "u": floats((1, 1000))}
    yield Case("ScatterElements, 1000 into 1x128000", "y = ScatterElements<axis = 1>(x, at, u)", logits | updates, {})
    for k in (50, 500):
        yield Case(f"TopK, {k} of 1x128000", "y, at = TopK(x, k)", logits, {"k": np.array([k])})
    yield Case("Sort of 2000", "y, at = TopK(x, k)", {"x": floats(2000)}, {"k": np.array([2000])})
    yield Case("TopK, 8 of 512x64", "y, at = TopK(x, k)", {"x": floats((512, 64))}, {"k": np.array([8])})
    yield Case("ArgMax of 1x128000", "y = ArgMax<axis = 1>(x)", logits, {})
    yield Case("CumSum of 1x128000", "y = CumSum(x, axis)", logits, {"axis": np.array(1)})
    mask = np.where(np.arange(TOKENS) < 4000, 0, np.finfo(np.float32).min).astype(np.float32)
    yield Case(
        "Attention with a bias and a mask, 8 heads of 64, 4096 tokens",
        BIASED_ATTENTION,
        {name: floats((1, 8, TOKENS, 64)) for name in "qkv"} | {"bias": floats((1, 8, TOKENS, TOKENS)), "mask": mask},
        {"scale": np.array(0.125, np.float32)},
        tolerance=1e-5,
    )
    yield Case("Stages: NonZero of 1x128000", "y = NonZero(x)", {"x": logits["x"] > 0}, {}, open_axes=2)
    small = {"x": floats((1, 64))}
    yield Case("Stages: an If on 64 values", BRANCH, small, {"zero": np.array(0, np.float32)})
    looping = {"w": floats((64, 64)) / 16, "trips": np.array(10_000)}
    yield Case("Stages: 10000 trips of a 64x64 layer", LOOP, small, looping, 1e-5)
    for op, steps, batch, width, open_axes in RECURRENT:
        rows, name = {"LSTM": 4, "GRU": 3}[op] * width, f"{op}, {steps}x{batch}x{width}{', open' * bool(open_axes)}"
        weights = {name: floats((1, rows, width)) / width**0.5 for name in "wr"} | {"b": floats((1, 2 * rows))}
        node, x = f"y = {op}<hidden_size = {width}>(x, w, r, b)", {"x": floats((steps, batch, width))}
        yield Case(name, node, x, weights, 1e-4, open_axes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="only the rows whose name has this text")
    parser.add_argument("--engine", default="cpu")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    print("| Case | Steps | First call, s | Ours, ms | ONNX Runtime, ms | Ratio |\n|---|---|---|---|---|---|")
    for case in (case for case in cases() if args.pattern in case.name):
        model, start = case.model(), time.perf_counter()
        compiled = dnnl_runtime.onnx.compile(model, args.engine, fallback=False)
        results, first_call = compiled(case.inputs), time.perf_counter() - start
        peer = partial(onnxruntime.InferenceSession(model.SerializeToString()).run, None, case.inputs)
        for got, want in zip(results.values(), peer(), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=case.tolerance, err_msg=case.name)
        ours, theirs = interleaved([partial(compiled, case.inputs), peer], args.rounds)
        times = f"{first_call:.2f} | {ours * 1e3:.3f} | {theirs * 1e3:.3f} | {theirs / ours:.2f}"
        print(f"| {case.name} | {len(compiled.steps)} | {times} |", flush=True)


if __name__ == "__main__":
    main()
