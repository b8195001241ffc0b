"""The CPU table of docs/performance.md, and its plot. Each row runs in a process of its own.

python -m benchmarks.table [WORD...] [--plot FILE]

With words, only the rows whose title has one are measured again; the others come from build/table.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import dnnl_runtime as dnnl
from benchmarks import peaks, records
from benchmarks.records import Record

_FOLDER = Path(__file__).parents[1] / "build" / "table"
_BEYOND_CACHES = 48 << 20


class Row(NamedTuple):
    title: str
    command: str
    """A module of `benchmarks`, and its arguments."""
    target: float
    peer: str = "oneDNN"
    bound: str = ""
    """The peak to compare with: "FMA" or "copy"."""
    cap: str = ""
    """On the instruction set, of both sides."""
    only: str = ""
    """A word in the names of the records that count."""
    floor: float = 0
    """The target of the worst case."""
    cores: int = 1
    """A machine with fewer does not measure the row."""

    @property
    def path(self) -> Path:
        return _FOLDER / f"{hashlib.sha256(repr((self.command, self.cap)).encode()).hexdigest()[:12]}.jsonl"


_INT8_CONVOLUTIONS, _MODEL_PEERS = "cpu resnet50-1-int8 resnet50-8-int8", "ONNX Runtime, OpenVINO"
_OF_ANY_SIZE = {
    "ocr-detector": "RapidOCR's detector",
    "ocr-recogniser": "RapidOCR's recogniser",
    "silero-vad": "Silero VAD",
    "wav2vec2": "wav2vec2",
    "resnet50-open": "ResNet-50",
}
_SHIPPED = {
    "piper": "Piper",
    "kokoro": "Kokoro",
    "whisper-encoder": "Whisper's encoder",
    "whisper-decoder": "Whisper's decoder",
    "yolo-head": "a YOLO head with NMS",
    "minilm-optimised": "optimised MiniLM",
    "resnet18-qoperator": "ResNet-18 in QOperator form",
    "resnet18-dynamic": "dynamically quantized ResNet-18",
}


def _networks(dtype: str, cores: int, target: float, floor: float) -> Row:
    title, command = f"Twelve networks, {dtype}, {cores} cores", f"models speed --types {dtype} --threads {cores}"
    has_peak = dtype == "f32" and cores == dnnl.get_num_threads()  # The peak is that of all threads in f32.
    return Row(title, command, target, _MODEL_PEERS, "FMA" * has_peak, floor=floor, cores=cores)


ROWS = [
    Row("ResNet-50 convolutions, batch 1, direct", "cpu resnet50-1", 1.0, bound="FMA"),
    Row("ResNet-50 convolutions, batch 8, direct", "cpu resnet50-8", 1.0, bound="FMA"),
    Row("ResNet-50 convolutions, batch 1, auto", "cpu resnet50-1-auto", 1.15, bound="FMA"),
    Row("ResNet-50 convolutions, batch 8, auto", "cpu resnet50-8-auto", 1.15, bound="FMA"),
    Row("ResNet-50 convolutions, direct, AVX2", "cpu resnet50-1 resnet50-8", 0.9, cap="AVX2"),
    Row("VGG-19 convolutions, batch 8, auto", "cpu vgg19-8-auto", 1.8, bound="FMA"),
    Row("U-Net convolutions, auto", "cpu unet-1-auto", 1.8, bound="FMA"),
    Row("MobileNet convolutions", "cpu mobilenet-1", 1.0, bound="FMA"),
    Row("Grouped and depthwise convolutions", "cpu grouped depthwise", 1.1, bound="FMA", floor=0.85),
    Row("Matmul, BERT", "cpu bert-attention bert-large-attention bert-dense", 1.0, bound="FMA"),
    Row("Matmul, 2048³", "cpu square", 1.0, bound="FMA"),
    Row("Matmul, one row", "cpu one-row", 1.0, bound="copy"),
    Row("Convolution, backward to the data", "cpu backward-data", 0.9, bound="FMA"),
    Row("Convolution, backward to the weights", "cpu backward-weights", 0.9, bound="FMA"),
    Row("LSTM", "cpu lstm", 0.9, bound="FMA"),
    *(
        Row(name, f"cpu {name.lower()}", 1.0, bound="copy")
        for name in ("Softmax", "Norms", "Eltwise", "Pooling", "Reorder")
    ),
    Row("int8 convolutions", _INT8_CONVOLUTIONS, 0.9),
    Row("int8 matmul", "cpu dense-int8", 0.9),
    Row("int8 convolutions, no VNNI", _INT8_CONVOLUTIONS, 0.7, cap="AVX512_CORE"),
    Row("int8 matmul, no VNNI", "cpu dense-int8", 0.7, cap="AVX512_CORE"),
    Row("Attention, 12 heads of 64, 2048 tokens", "eager attention", 1.1, "PyTorch", "FMA"),
    Row("Matmul, one row by 4-bit weights", "eager narrow", 1.0, "PyTorch"),
    Row("execute of a tiny convolution", "eager tiny", 1.0, "PyTorch"),
    _networks("f32", 2, 1.5, 1.2),
    _networks("int8", 2, 1.3, 1.0),
    _networks("f32", 16, 1.3, 1.0),
    _networks("bf16", 16, 1.3, 1.0),
    *(Row(f"New sizes, {title}", f"models sizes {name}", 1.2, _MODEL_PEERS) for name, title in _OF_ANY_SIZE.items()),
    *(Row(f"New sizes, {title}", f"models sizes {name}", 1.1, _MODEL_PEERS) for name, title in _SHIPPED.items()),
    *(
        Row(f"First result, {start}", "models footprint", target, "ONNX Runtime", only=start)
        for start, target in (("saved file", 1.0), ("warm cache", 0.8), ("empty cache", 0.3))
    ),
]


def measure(row: Row) -> None:
    module, *arguments = row.command.split()
    _FOLDER.mkdir(parents=True, exist_ok=True)
    (partial := row.path.with_suffix(".part")).write_text("")
    settings = {records.VARIABLE: str(partial)} | ({"ONEDNN_MAX_CPU_ISA": row.cap} if row.cap else {})
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    subprocess.run(command, env=os.environ | settings, stdout=sys.stderr, check=True)
    partial.replace(row.path)


def line(row: Row, measured: Sequence[Record], best: Mapping[str, float]) -> str:
    """The share of the FMA peak counts a direct sum's products; that of the copy only cases beyond the caches."""
    rates = {
        "FMA": [each.flops / each.ours for each in measured],
        "copy": [each.nbytes / each.ours for each in measured if each.nbytes > _BEYOND_CACHES],
    }.get(row.bound)
    share = f"{statistics.geometric_mean(rates) / best[row.bound]:.0%} {row.bound}" if rates else ""
    worst = _shown(min(each.ratio for each in measured), row.floor) * (len(measured) > 1)
    target = f"{row.target:g}" + f"; none below {row.floor:g}" * bool(row.floor)
    return f"| {row.title} | {row.peer} | {target} | {_shown(_ratio(measured), row.target)} | {worst} | {share} |"


def _shown(ratio: float, target: float) -> str:
    return f"{ratio:.2f}" if round(ratio, 2) >= target else f"**{ratio:.2f}**"


def plot(results: Mapping[Row, Sequence[Record]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.26 * len(results) + 0.8), layout="constrained")
    axes = figure.subplots()
    for y, (row, measured) in enumerate(results.items()):
        colour = "seagreen" if round(_ratio(measured), 2) >= row.target else "firebrick"
        axes.plot([each.ratio for each in measured], [y] * len(measured), ".", color="silver", markersize=4)
        axes.plot(row.target, y, "|", color="black", markersize=10)
        axes.plot(_ratio(measured), y, "o", color=colour)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.125, 0.25, 0.5, 1, 2, 4], map(str, ticks))
    axes.set_yticks(range(len(results)), [row.title for row in results], fontsize=8)
    axes.set(ylim=(len(results), -1), xlabel="peer's time over ours: cases, their mean, and the target (|)")
    axes.axvline(1, color="grey", linewidth=0.5)
    axes.minorticks_off()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))


def _ratio(measured: Sequence[Record]) -> float:
    return statistics.geometric_mean(each.ratio for each in measured)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    chosen = [row for row in ROWS if not options.words or any(word in row.title for word in options.words)]
    before = peaks.flops(), peaks.bandwidth()
    for row in {row.path: row for row in chosen if row.cores <= dnnl.get_num_threads()}.values():
        measure(row)

    best = {"FMA": max(before[0], peaks.flops()), "copy": max(before[1], peaks.bandwidth())}
    results = {row: [r for r in records.load(row.path) if row.only in r.name] for row in ROWS if row.path.exists()}
    print(f"Peaks: {best['FMA'] / 1e9:.0f} GFLOP/s, and a copy of {best['copy'] / 1e9:.1f} GB/s.\n")
    print("| Work | Peer | Target | Ratio | Worst | Share of peak |\n|---|---|---|---|---|---|")
    print(*(line(row, measured, best) for row, measured in results.items()), sep="\n")
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
