"""cpu_numba beside oneDNN. A ratio is oneDNN's time over ours, so above 1 we are faster.

LD_LIBRARY_PATH=<oneDNN's lib folder> python -m benchmarks.cpu [SUITE...] [--threads N]
"""

from __future__ import annotations

import argparse
import functools
import os
import statistics
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import dnnl_runtime as dnnl
from benchmarks import layers
from benchmarks.timing import interleaved
from dnnl_runtime.testing.reference import problem_of

if TYPE_CHECKING:
    from benchmarks.onednn import Peer

_TOLERANCE = 1e-5
_OURS_ONLY = {"order": ["cpu_numba:*"], "strict": True}


class Case(NamedTuple):
    name: str
    pd: dnnl.PrimitiveDesc
    inputs: dict[str, np.ndarray]
    peers: list[Peer]
    """Where oneDNN can be asked in several ways, the fastest counts."""
    flops: int


def _random(**shapes: tuple[int, ...]) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(0)
    return {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def _open_layouts(inputs: dict[str, np.ndarray]) -> dict[str, dnnl.MemoryDesc]:
    return {name: dnnl.MemoryDesc(array.shape, "f32", "any") for name, array in inputs.items()}


def convolutions(network: list[layers.Conv], batch: int) -> Iterator[Case]:
    from benchmarks import onednn

    for layer in network:
        groups = (layer.groups,) if layer.groups > 1 else ()
        filters = (*groups, layer.oc // layer.groups, layer.ic // layer.groups, layer.kernel, layer.kernel)
        inputs = _random(src=(batch, layer.ic, layer.size, layer.size), weights=filters, bias=(layer.oc,))
        window = {"strides": layer.stride, "padding": layer.padding}
        pd = dnnl.convolution_forward("cpu", **_open_layouts(inputs), **window, **_OURS_ONLY)
        dst = pd.desc("dst")
        peer = onednn.Peer(problem_of(pd), inputs)
        yield Case(f"mb{batch}{layer}", pd, inputs, [peer], 2 * dst.size * inputs["weights"].size // layer.oc)


def products(shapes: list[layers.Product]) -> Iterator[Case]:
    from benchmarks import onednn

    for shape in shapes:
        batch = (shape.batch,) if shape.batch > 1 else ()
        inputs = _random(src=(*batch, shape.m, shape.k), weights=(*batch, shape.k, shape.n))
        pd = dnnl.matmul("cpu", **_open_layouts(inputs), **_OURS_ONLY)
        dst = pd.desc("dst")
        problem = problem_of(pd)
        peers = [
            onednn.Peer(each, inputs) for each in (problem, problem.replace(weights=problem.weights.resolve("abx")))
        ]
        yield Case(str(shape), pd, inputs, peers, 2 * dst.size * shape.k)


SUITES: dict[str, Callable[[], Iterator[Case]]] = {
    "resnet50-1": lambda: convolutions(layers.resnet50(), 1),
    "resnet50-8": lambda: convolutions(layers.resnet50(), 8),
    "bert-attention": lambda: products([*layers.bert_attention(128, 1), *layers.bert_attention(128, 128)]),
    "bert-large-attention": lambda: products([*layers.bert_attention(384, 1), *layers.bert_attention(384, 128)]),
    "bert-dense": lambda: products([*layers.bert_dense(128), *layers.bert_dense(1024)]),
    "mobilenet-1": lambda: convolutions(layers.mobilenet(), 1),
}


def measure(case: Case, rounds: int) -> float:
    pd = case.pd
    memories = {name: dnnl.Memory(desc, pd.engine) for name, desc in pd.arguments.items()}
    for name, array in case.inputs.items():
        memories[name].write(array)
    ours = functools.partial(dnnl.Primitive(pd).execute, dnnl.Stream(pd.engine), **memories)
    ours()
    for peer in case.peers:
        expected = peer.results()["dst"]
        error = np.linalg.norm(memories["dst"].numpy() - expected) / np.linalg.norm(expected)
        if not error <= _TOLERANCE:
            raise SystemExit(f"{case.name}: {pd.impl} differs from {peer.impl} by {error:.1e} in relative norm")

    our_time, *peer_times = interleaved([ours, *(peer.run for peer in case.peers)], rounds)
    peer_time, peer_impl = min(zip(peer_times, (peer.impl for peer in case.peers), strict=True))
    for peer in case.peers:
        peer.close()
    speeds = f"{case.flops / our_time / 1e9:7.0f} {case.flops / peer_time / 1e9:7.0f}"
    print(f"{case.name:38} {our_time * 1e3:8.3f} {speeds} {peer_time / our_time:6.2f}  {peer_impl}", flush=True)
    return peer_time / our_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; all by default")
    parser.add_argument("--threads", type=int, default=dnnl.get_num_threads())
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if unknown := set(options.suites) - SUITES.keys():
        parser.error(f"no such suite: {', '.join(unknown)}")

    dnnl.set_num_threads(options.threads)
    os.environ["OMP_NUM_THREADS"] = str(options.threads)  # OpenMP reads it once, as oneDNN loads.
    from benchmarks import onednn

    print(f"oneDNN {onednn.VERSION}, {options.threads} threads")
    print(f"{'':38} {'ms':>8} {'GFLOP/s':>7} {'oneDNN':>7} {'ratio':>6}")
    for suite in options.suites or SUITES:
        ratios = [measure(case, options.rounds) for case in SUITES[suite]()]
        spread = f"median {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{suite}: geometric mean {statistics.geometric_mean(ratios):.3f}, {spread}\n", flush=True)


if __name__ == "__main__":
    main()
