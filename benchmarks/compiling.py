"""Compiling a model of 5,000 nodes, in turns with ONNX Runtime's load of the same file.

    python -m benchmarks.compiling [PATTERN] [--nodes 5000]

The kernels are compiled by a first round, which does not count. "To the graph" is the part from the file to the graph
that the compiler gets. The ratio is our whole time over ONNX Runtime's, so less is better.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import dnnl_runtime.onnx
from dnnl_runtime import DataType
from dnnl_runtime.onnx.reading import read
from dnnl_runtime.onnx.staging.flow import Flow
from dnnl_runtime.onnx.tracing import trace

LENGTH, WIDTH, HEADS = 16, 32, 2
_LINK = "a# = Mul(x#, gain#)  b# = Add(a#, shift#)  c# = Tanh(b#)  NEXT = Sub(c#, shift#)"
_LAYER = """
    n# = LayerNormalization(x#, gain#, shift#)
    q# = MatMul(n#, query#)  qs# = Reshape(q#, split)  qh# = Transpose<perm = [0, 2, 1, 3]>(qs#)
    k# = MatMul(n#, key#)  ks# = Reshape(k#, split)  kh# = Transpose<perm = [0, 2, 3, 1]>(ks#)
    v# = MatMul(n#, value#)  vs# = Reshape(v#, split)  vh# = Transpose<perm = [0, 2, 1, 3]>(vs#)
    s# = MatMul(qh#, kh#)  t# = Mul(s#, scale)  p# = Softmax(t#)  m# = MatMul(p#, vh#)
    h# = Transpose<perm = [0, 2, 1, 3]>(m#)  j# = Reshape(h#, joined)  o# = MatMul(j#, out#)  r# = Add(o#, x#)
    l# = LayerNormalization(r#, gain#, shift#)  u# = MatMul(l#, up#)  b# = Add(u#, shift#)  g# = Gelu(b#)
    d# = MatMul(g#, down#)  e# = Add(d#, shift#)  NEXT = Add(e#, r#)
"""
CASES = {
    "Elementwise chain": (_LINK, LENGTH),
    "Transformer layers": (_LAYER, LENGTH),
    "Transformer layers, open length": (_LAYER, "length"),
}


def stacked(block: str, length: int | str, nodes: int) -> onnx.ModelProto:
    """The block, in ONNX's text syntax, again and again. A name with # is each repeat's own."""
    count, rng = nodes // block.count("("), np.random.default_rng(0)
    body = "\n".join(block.replace("NEXT", f"x{n + 1}").replace("#", str(n)) for n in range(count))
    ports = f"(float[1, {length}, {WIDTH}] x0) => (float[1, {length}, {WIDTH}] x{count})"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> m {ports} {{ {body} }}')
    known: dict[str, Any] = {
        "split": np.array([1, -1, HEADS, WIDTH // HEADS]),
        "joined": np.array([1, -1, WIDTH]),
        "scale": np.array(0.25, np.float32),
    }
    made = {name for node in model.graph.node for name in node.output}
    for name in sorted({name for node in model.graph.node for name in node.input} - made - {"x0"}):
        dims = (WIDTH,) if name.startswith(("gain", "shift")) else (WIDTH, WIDTH)
        array = known.get(name, rng.standard_normal(dims, np.float32) / 8)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def to_the_graph(path: Path) -> object:
    body = read(path).body
    return trace(Flow(body), "auto", {"x0": (DataType.f32, (1, LENGTH, WIDTH))}, {}, (), {"y": body.outputs[0]})


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="only the rows whose name has this text")
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["DNNL_MODEL_CACHE_CAPACITY"] = "0"  # Or the later rounds would only read the first one's program.
    inputs = {"x0": np.random.default_rng(1).standard_normal((1, LENGTH, WIDTH), np.float32)}
    print("| Model | Steps | To the graph, s | Ours, s | ONNX Runtime, s | Ratio |\n|---|---|---|---|---|---|")
    for name, (block, length) in CASES.items():
        if args.pattern not in name:
            continue
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(stacked(block, length, args.nodes), path := Path(folder, "model.onnx"))
            ours, theirs = partial(dnnl_runtime.onnx.compile, path), partial(onnxruntime.InferenceSession, path)
            model = ours()
            np.testing.assert_allclose(model(inputs)[model.output_names[0]], theirs().run(None, inputs)[0], atol=1e-3)
            rounds = [list(map(seconds, (partial(to_the_graph, path), ours, theirs))) for _ in range(args.rounds)]
        front, whole, peer = map(statistics.median, zip(*rounds, strict=True))
        share = f"{front:.2f}" if length == LENGTH else ""
        print(f"| {name} | {len(model.steps)} | {share} | {whole:.2f} | {peer:.2f} | {whole / peer:.1f} |", flush=True)


if __name__ == "__main__":
    main()
