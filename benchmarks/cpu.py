"""cpu_numba beside oneDNN. A ratio is oneDNN's time over ours, so above 1 we are faster.

LD_LIBRARY_PATH=<oneDNN's lib folder> python -m benchmarks.cpu [SUITE...] [--threads N]
python -m benchmarks.cpu --peer torch dense-bf16 dense-int8
"""

from __future__ import annotations

import argparse
import functools
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

import dnnl_runtime as dnnl
from benchmarks import cpu_passes, layers
from benchmarks.cpu_cases import BF16, INT8, INT8_SUMS, INT8_TO_F32, INT8_ZERO_POINTS, Case, convolutions, products
from benchmarks.records import Record
from benchmarks.timing import interleaved
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.plugin import Matmul

# In relative norm, by the bits of dst. Where it is narrow, a few results near a tie round the other way.
_TOLERANCES = {32: 1e-5, 16: 5e-4, 8: 5e-4}
_DENSE = [*layers.bert_dense(128), *layers.bert_dense(1024), layers.Product(1, 2048, 2048, 2048)]

SUITES: dict[str, Callable[[], Iterator[Case]]] = {
    "resnet50-1": lambda: convolutions(layers.resnet50(), 1),
    "resnet50-8": lambda: convolutions(layers.resnet50(), 8),
    "bert-attention": lambda: products([*layers.bert_attention(128, 1), *layers.bert_attention(128, 128)]),
    "bert-large-attention": lambda: products([*layers.bert_attention(384, 1), *layers.bert_attention(384, 128)]),
    "bert-dense": lambda: products([*layers.bert_dense(128), *layers.bert_dense(1024)]),
    "resnet50-1-auto": lambda: convolutions(layers.resnet50(), 1, algorithm="auto"),
    "resnet50-8-auto": lambda: convolutions(layers.resnet50(), 8, algorithm="auto"),
    "vgg19-8-auto": lambda: convolutions(layers.vgg19(), 8, algorithm="auto"),
    "unet-1-auto": lambda: convolutions(layers.unet(), 1, algorithm="auto"),
    "square": lambda: products([layers.Product(1, 2048, 2048, 2048)]),
    "one-row": lambda: products([*layers.bert_dense(1), layers.Product(1, 1, 4096, 4096)]),
    "backward-data": lambda: cpu_passes.gradients(layers.resnet50()[1:], 8, "data"),
    "backward-data-auto": lambda: cpu_passes.gradients(layers.resnet50()[1:], 8, "data", algorithm="auto"),
    "backward-weights": lambda: cpu_passes.gradients(layers.resnet50(), 8, "weights"),
    "depthwise-backward-data": lambda: cpu_passes.gradients(cpu_passes.DEPTHWISE, 8, "data"),
    "depthwise-backward-weights": lambda: cpu_passes.gradients(cpu_passes.DEPTHWISE, 8, "weights"),
    "training-passes": cpu_passes.training_passes,
    "lstm": cpu_passes.lstms,
    "softmax": cpu_passes.softmaxes,
    "norms": cpu_passes.norms,
    "eltwise": cpu_passes.eltwises,
    "pooling": cpu_passes.poolings,
    "reorder": cpu_passes.reorders,
    "mobilenet-1": lambda: convolutions(layers.mobilenet(), 1),
    "grouped": lambda: convolutions(layers.grouped(), 1),
    "depthwise": lambda: convolutions(layers.depthwise(), 1),
    "resnet50-1-int8": lambda: convolutions(layers.resnet50(), 1, INT8),
    "resnet50-8-int8": lambda: convolutions(layers.resnet50(), 8, INT8),
    "resnet50-1-int8-zero-points": lambda: convolutions(layers.resnet50(), 1, INT8_ZERO_POINTS),
    "mobilenet-1-int8": lambda: convolutions(layers.mobilenet(), 1, INT8),
    "dense-int8": lambda: products(_DENSE, INT8_TO_F32),
    "minilm-int8-sums": lambda: products(layers.bert_dense(128, 384), INT8_SUMS),
    "resnet50-8-bf16": lambda: convolutions(layers.resnet50(), 8, BF16),
    "dense-bf16": lambda: products(_DENSE, BF16),
}


class Peer(Protocol):
    impl: str

    def run(self) -> object: ...

    def results(self) -> dict[str, np.ndarray]: ...

    def close(self) -> None: ...


def onednn_peers(case: Case) -> Sequence[Peer]:
    from benchmarks import onednn

    problems = [problem_of(case.pd)]
    if isinstance(packed := problems[0], Matmul):
        problems.append(packed.replace(weights=packed.weights.resolve("abx")))
    if getattr(problems[0], "algorithm", None) == "auto":
        problems.append(problems[0].replace(algorithm="direct"))
    hint = case.forward and onednn.Peer(problem_of(case.forward.pd), case.forward.inputs)
    peers = [onednn.Peer(each, case.inputs, hint) for each in problems]
    if hint and "workspace" in case.inputs:  # The peers read the one that it writes, so it must stay open.
        hint.run()
    elif hint:
        hint.close()
    return peers


def torch_peers(case: Case) -> Sequence[Peer]:
    from benchmarks.torch_matmul import peers

    return peers(problem_of(case.pd), case.inputs)


def measure(case: Case, peers: Sequence[Peer], rounds: int) -> float:
    """Where the peer can be asked in several ways, the fastest counts."""
    pd, result = case.pd, case.pd.outputs[0]
    memories = {name: dnnl.Memory(desc, pd.engine) for name, desc in pd.arguments.items()}
    for name, array in case.inputs.items():
        memories[name].write(array)
    ours = functools.partial(dnnl.Stream(pd.engine).submit, dnnl.Primitive(pd).bind(memories))
    ours()
    for peer in peers:
        expected = peer.results()[result].astype(np.float32)
        error = np.linalg.norm(memories[result].numpy().astype(np.float32) - expected) / np.linalg.norm(expected)
        if not error <= _TOLERANCES[pd.desc(result).dtype.bits]:
            raise SystemExit(f"{case.name}: {pd.impl} differs from {peer.impl} by {error:.1e} in relative norm")

    our_time, *peer_times = interleaved([ours, *(peer.run for peer in peers)], rounds)
    peer_time, peer_impl = min(zip(peer_times, (peer.impl for peer in peers), strict=True))
    for peer in peers:
        peer.close()
    flops = problem_of(pd).flops
    Record(case.name, our_time, peer_time, flops, sum(desc.nbytes for desc in pd.arguments.values())).save()
    speeds = f"{flops / our_time / 1e9:7.0f} {flops / peer_time / 1e9:7.0f}"
    print(f"{case.name:38} {our_time * 1e3:8.3f} {speeds} {peer_time / our_time:6.2f}  {peer_impl}", flush=True)
    return peer_time / our_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; all by default")
    parser.add_argument("--threads", type=int, default=dnnl.get_num_threads())
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--peer", choices=("onednn", "torch"), default="onednn", help="the library, or PyTorch's copy")
    options = parser.parse_args()
    if unknown := set(options.suites) - SUITES.keys():
        parser.error(f"no such suite: {', '.join(unknown)}")

    dnnl.set_num_threads(options.threads)
    os.environ["OMP_NUM_THREADS"] = str(options.threads)  # OpenMP reads it once, as the peer loads.
    if options.peer == "torch":
        import torch

        title, peers_of = f"PyTorch {torch.__version__}", torch_peers
    else:
        from benchmarks import onednn

        title, peers_of = f"oneDNN {onednn.VERSION}", onednn_peers

    print(f"{title}, {options.threads} threads")
    print(f"{'':38} {'ms':>8} {'GFLOP/s':>7} {'peer':>7} {'ratio':>6}")
    for suite in options.suites or SUITES:
        ratios = [measure(case, peers_of(case), options.rounds) for case in SUITES[suite]()]
        spread = f"median {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{suite}: geometric mean {statistics.geometric_mean(ratios):.3f}, {spread}\n", flush=True)


if __name__ == "__main__":
    main()
