"""The GPU table of docs/performance.md. A ratio is the peer's time over ours, so above 1 we are faster.

python -m benchmarks.gpu [WORD...] [--rounds N]

With words, only the rows whose title has one are measured. `benchmarks.gpu.networks` has the whole networks.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import torch

import dnnl_runtime as dnnl
from benchmarks import layers
from benchmarks.gpu import cases, measuring
from benchmarks.gpu.cases import Case, convolutions, cubes, products
from benchmarks.records import Record


class Row(NamedTuple):
    title: str
    peer: str
    target: float | None
    cases: Sequence[Case]


def _row(title: str, peer: str, target: float | None, cases: Iterable[Case]) -> Row:
    return Row(title, peer, target, list(cases))


_ARITHMETIC_PER_BYTE = 10
"""Work with less is shown as a bandwidth."""
_RESNET, _DEPTHWISE = layers.resnet50(), [layer for layer in layers.mobilenet() if layer.groups > 1]
_OTHERS = [*cubes(1024, 2048, 3001), *layers.bert_dense(512), layers.Product(1, 64, 16384, 256)]
ROWS = [
    _row("Matmul 4096³ and 8192³, f16 and bf16", "cuBLAS", 0.9, products(cubes(4096, 8192), "f16", "bf16")),
    _row("Matmul + bias + GELU, BERT-large, f16", "PyTorch", 1, cases.dense_layers(layers.bert_dense(8192, 1024))),
    _row("Matmul 4096³, f32, portable kernel", "cuBLAS", 0.85, products(cubes(4096), "f32")),
    _row("ResNet-50 convolutions, batch 64, f16", "cuDNN", 0.7, convolutions(_RESNET, 64, "f16")),
    _row("ResNet-50 convolutions, batch 64, f32", "cuDNN", 0.8, convolutions(_RESNET, 64, "f32")),
    _row("Attention, heads of 64 and 128, 4096 tokens, f16", "PyTorch", 0.95, cases.attention(causal=False)),
    _row("Eltwise on 1 GiB", "a copy", 0.85, cases.eltwise()),
    _row("Binary on 1 GiB", "a copy", 0.85, cases.binary()),
    _row("Softmax on 1 GiB", "a copy", 0.85, cases.softmax()),
    _row("Layer norm on 1 GiB", "a copy", 0.85, cases.layer_norm()),
    _row("Reorder on 1 GiB", "a copy", 0.85, cases.reorder()),
    _row("Other matmuls, f16", "cuBLAS", 0.95, products(_OTHERS, "f16")),
    _row("Other matmuls, f32", "cuBLAS", None, products(_OTHERS, "f32")),
    _row("Matmul 4096³, int8", "cuBLAS", None, products(cubes(4096), "s8")),
    _row("Matmul 4096³, TF32 on both sides", "cuBLAS", None, products(cubes(4096), "f32", fpmath="tf32")),
    _row("One row by f16, int8 and int4 weights", "a copy", None, cases.one_row("f16", "s8", "s4")),
    _row("Causal attention, f16", "PyTorch", None, cases.attention(causal=True)),
    _row("MobileNet's depthwise layers, batch 64, f16", "cuDNN", None, convolutions(_DEPTHWISE, 64, "f16")),
    _row("ResNet-50 backward to the data, f16", "cuDNN", None, convolutions(_RESNET[1:], 64, "f16", "src")),
    _row("ResNet-50 backward to the weights, f16", "cuDNN", 0.9, convolutions(_RESNET[1:], 64, "f16", "weights")),
    _row("Attention backward, f16", "PyTorch", None, cases.attention_gradients("strict")),
    _row("Attention backward with `fpmath` f16", "PyTorch", None, cases.attention_gradients("f16")),
]


def configure() -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    torch.manual_seed(0)


def measure(row: Row, rounds: int) -> Iterator[Record]:
    print(f"\n{row.title:50}{'ours µs':>9}{'peer µs':>9}{'ratio':>7}{'error':>7}")
    for case in row.cases:
        record, distance, tolerance, details = measuring.primitive(case, rounds)
        times = f"{record.ours * 1e6:9.1f}{record.peer * 1e6:9.1f}{record.ratio:7.2f}"
        print(f"{record.name:50}{times}{distance:7.0e}  {details}", flush=True)
        if not distance <= tolerance:
            raise SystemExit(f"{record.name}: the results differ by more than {tolerance}")
        yield record


def line(row: Row, records: Sequence[Record]) -> str:
    ratio = statistics.geometric_mean(each.ratio for each in records)
    shown = f"{ratio:.2f}" if round(ratio, 2) >= (row.target or 0) else f"**{ratio:.2f}**"
    worst = f"{min(each.ratio for each in records):.2f}" * (len(records) > 1)
    if any(each.flops > _ARITHMETIC_PER_BYTE * each.nbytes for each in records):
        ours = f"{statistics.geometric_mean(each.flops / each.ours for each in records) / 1e12:.0f} TFLOP/s"
    else:
        ours = f"{statistics.geometric_mean(each.nbytes / each.ours for each in records) / 1e12:.2f} TB/s"
    return f"| {row.title} | {row.peer} | {row.target or ''} | {shown} | {worst} | {ours} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    chosen = [row for row in ROWS if not options.words or any(word in row.title for word in options.words)]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:  # It fills the disk cache.
        list(pool.map(cases.compile, [case.describe for row in chosen for case in row.cases]))

    configure()
    lines = [line(row, list(measure(row, options.rounds))) for row in chosen]
    engine, peer = dnnl.Engine("gpu"), f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"\n{engine.name}, driver {engine.capabilities['driver']}; {peer}\n")
    print("| Work | Peer | Target | Ratio | Worst | Ours |\n|---|---|---|---|---|---|", *lines, sep="\n")


if __name__ == "__main__":
    main()
