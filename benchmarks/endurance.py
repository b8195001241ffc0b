"""Whether long use costs more than short use: memory over executions and shapes, and compile time over ops.

python -m benchmarks.endurance [executions] [shapes] [ops] [--engine ocl]
"""

from __future__ import annotations

import argparse
import gc
import mmap
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import dnnl_runtime as dnnl
from dnnl_runtime.graph import Graph, LogicalTensor

WIDTH = 64


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def watch(title: str, work: Callable[[int], object], count: int) -> None:
    readings = []
    for number in range(1, count + 1):
        work(number)
        if number % (count // 5) == 0:
            readings.append(f"{resident_megabytes():7.1f}")
    print(f"{title:44} {' '.join(readings)}  MB after each fifth", flush=True)


def residual_blocks(graph: Graph, x: LogicalTensor, count: int) -> LogicalTensor:
    for _ in range(count // 4):
        branch = graph.op("ReLU", graph.op("MatMul", x, graph.constant(np.eye(WIDTH, dtype=np.float32))))
        x = graph.op("SoftMax", graph.op("Add", branch, x), axis=1)
    return x


def nested_skips(graph: Graph, x: LogicalTensor, count: int) -> LogicalTensor:
    """As in a U-Net, half of the tensors are alive at once."""
    kept = [x := graph.op("SoftMax", x, axis=1) for _ in range(count // 2)]
    for each in reversed(kept):
        x = graph.op("Add", x, each)
    return x


Network = Callable[[Graph, LogicalTensor, int], LogicalTensor]


def compiled(network: Network, count: int, rows: int | None, engine: str) -> dnnl.graph.CompiledGraph:
    graph = Graph()
    graph.output("y", network(graph, graph.input("x", (rows, WIDTH)), count))
    return dnnl.graph.compile(graph, engine)


def executions(engine: str) -> None:
    x, stream, model = np.ones((256, WIDTH), np.float32), dnnl.Stream(engine), compiled(residual_blocks, 4, 256, engine)
    src, weights = dnnl.asmemory(x, engine), dnnl.asmemory(x[:WIDTH], engine)
    primitive = dnnl.Primitive(dnnl.matmul(engine, src.desc, weights.desc, src.desc))

    def execute(_: int) -> None:
        primitive.execute(stream, src=src, weights=weights, dst=dnnl.Memory(src.desc, engine)).wait()

    watch("100,000 executions of a primitive", execute, 100_000)
    watch("100,000 calls of a function", lambda _: dnnl.ops.matmul(x, x[:WIDTH], engine=engine), 100_000)
    watch("100,000 calls of a graph", lambda _: model({"x": x}), 100_000)


def shapes(engine: str) -> None:
    x, model = np.ones((5000, WIDTH), np.float32), compiled(residual_blocks, 4, None, engine)
    watch("5,000 shapes of a graph with open dims", lambda n: model({"x": x[: 5001 - n]}), 5000)
    watch(
        "5,000 shapes, each with its own kernel", lambda n: dnnl.ops.eltwise(x.ravel()[:n], "relu", engine=engine), 5000
    )


def ops(engine: str) -> None:
    for network in (residual_blocks, nested_skips):
        seconds = []
        for count in (8, 1000, 10_000):  # The first compiles the kernels.
            start = time.process_time()
            compiled(network, count, 4, engine)
            seconds.append(time.process_time() - start)
        print(f"{network.__name__:44} 10,000 ops take {seconds[2] / seconds[1]:.1f} times the CPU time of 1,000")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (executions, shapes, ops)}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    parser.add_argument("--engine", default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["DNNL_CACHE_DIR"]:
        for name in options.parts:
            parts[name](options.engine)
