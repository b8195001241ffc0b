"""Primitives whose batch and extents are runtime dims, beside the same made for fixed sizes, on an OpenCL device.

    python -m benchmarks.ocl_open_dims [WORD...] [--engine gpu] [--batches 1,64] [--every N]

A ratio is the time with fixed sizes over that with open ones, by the device's clock. Both must give the same values.
With words, only the rows whose title has one are measured.
"""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import dnnl_runtime as dnnl
from benchmarks import layers
from dnnl_runtime import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.plugin import Launch

_TOLERANCES = {"f32": 1e-5, "f16": 2e-3}
_HEAD_START_FLOATS, _HEAD_START_CALLS = 2**28, 8


class Case(NamedTuple):
    name: str
    function: Callable[..., dnnl.PrimitiveDesc]
    dims: tuple[int, ...]
    """Of src, after the batch. The first is the channels, and any others are open."""
    dtype: str
    keywords: dict[str, Any]

    def describe(self, engine: str, batch: int | None) -> dnnl.PrimitiveDesc:
        """Without a batch, for all sizes."""
        dims = (batch, *self.dims) if batch else (RUNTIME_DIM, self.dims[0], *[RUNTIME_DIM] * len(self.dims[1:]))
        if self.function is dnnl.matmul and batch:
            dims = (batch * 128, *self.dims)
        src = MemoryDesc(dims, self.dtype, "axb")
        dst = {"dst": src} if self.function is dnnl.group_normalization_forward else {}
        return self.function(engine, src=src, **dst, **self.keywords)


def convolutions(network: Sequence[layers.Conv], dtype: str, *, transposed: bool = False) -> Iterator[Case]:
    for each in network:
        dims = (*[each.groups] * (each.groups > 1), each.oc // each.groups, each.ic // each.groups, *[each.kernel] * 2)
        keywords = {"weights": MemoryDesc(dims, dtype, "any"), "strides": each.stride, "padding": each.padding}
        function = dnnl.deconvolution_forward if transposed else dnnl.convolution_forward
        if dtype == "s8":
            keywords |= {"scales": {"weights": dnnl.Quant()}}
        yield Case(str(each), function, (each.ic, each.size, each.size), dtype, keywords)


def passes(dtype: str) -> Iterator[Case]:
    for name, function, keywords in (
        ("max pooling", dnnl.pooling_forward, {"kernel": 3, "strides": 2, "padding": 1}),
        ("nearest", dnnl.resampling_forward, {"factors": 2, "algorithm": "nearest"}),
        ("linear", dnnl.resampling_forward, {"factors": 2, "algorithm": "linear"}),
        ("pad", dnnl.pad, {"padding": [0, 0, 1, 1], "mode": "edge"}),
        ("group norm", dnnl.group_normalization_forward, {"groups": 8}),
    ):
        yield Case(name, function, (64, 56, 56), dtype, keywords)


def rows() -> dict[str, list[Case]]:
    resnet, depthwise = layers.resnet50(), [each for each in layers.mobilenet() if each.groups > 1]
    upward = [layers.Conv(256, 128, 28, 2, 2, is_padded=False), layers.Conv(64, 64, 56, 3, 2)]
    dense = [(768, 768), (768, 3072), (3072, 768)]
    return {
        "ResNet-50 convolutions, f16": [*convolutions(resnet, "f16")],
        "ResNet-50 convolutions, f32": [*convolutions(resnet, "f32")],
        "ResNet-50 convolutions, int8": [*convolutions(resnet[3::6], "s8")],
        "MobileNet's depthwise layers, f16": [*convolutions(depthwise, "f16")],
        "Deconvolutions, f16": [*convolutions(upward, "f16", transposed=True)],
        "BERT's matmuls, 128 rows a batch, f16": [
            Case(f"{k}x{n}", dnnl.matmul, (k,), "f16", {"weights": MemoryDesc((k, n), "f16", "any")}) for k, n in dense
        ],
        "Pooling, resampling, pad and group norm, f32": [*passes("f32")],
    }


def build(case: Case, engine: str, batch: int | None) -> None:
    dnnl.Primitive(case.describe(engine, batch))


def measure(case: Case, engine: str, batch: int, rounds: int) -> tuple[float, float]:
    """The seconds with fixed sizes and with open ones."""
    fixed, rng = case.describe(engine, batch), np.random.default_rng(0)
    inputs = {
        name: np.full(desc.dims, 2**-8, np.float32) if "scales" in name else rng.integers(-4, 5, desc.dims, np.int8)
        for name, desc in fixed.arguments.items()
        if name not in fixed.outputs
    }
    bound, results = [], []
    for pd in (fixed, case.describe(engine, None)):
        descs = {name: fixed.desc(name) if desc.is_runtime else desc for name, desc in pd.arguments.items()}
        memories = {name: dnnl.Memory(desc, engine) for name, desc in descs.items()}
        for name, values in inputs.items():
            memories[name].write(values.astype(descs[name].dtype.numpy))
        bound.append(dnnl.Primitive(pd).bind(memories))
        seconds_of_a_call(bound[-1], engine, 1)
        results.append(memories["dst"].numpy().astype(np.float32))
    if not np.linalg.norm(results[0] - results[1]) <= _TOLERANCES.get(case.dtype, 0) * np.linalg.norm(results[0]):
        raise SystemExit(f"{case.name}, batch {batch}: the results differ")
    calls = max(1, min(round(0.002 / seconds_of_a_call(bound[0], engine, 1)), 20))
    times = zip(
        *([seconds_of_a_call(launches, engine, calls) for launches in bound] for _ in range(rounds)), strict=True
    )
    with_fixed, with_open = map(statistics.median, times)
    return with_fixed, with_open


def seconds_of_a_call(launches: Sequence[Launch], engine: str, calls: int) -> float:
    stream, head_start = _stream(engine)
    if head_start:
        stream.submit(head_start * _HEAD_START_CALLS)
    return stream.submit([*launches] * calls).seconds / calls


@functools.cache
def _stream(engine: str) -> tuple[dnnl.Stream, list[Launch]]:
    """On a GPU long kernels go first, so that the calls queue up behind them and do not wait for the host."""
    pd = dnnl.eltwise_forward(engine, MemoryDesc((_HEAD_START_FLOATS,)), algorithm="abs")
    stream = dnnl.Stream(pd.engine, profiling=True)
    if pd.engine.capabilities["type"] == "cpu":
        return stream, []
    return stream, dnnl.Primitive(pd).bind(dict.fromkeys(("src", "dst"), dnnl.Memory(pd.desc("src"), pd.engine)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--engine", default="gpu")
    parser.add_argument("--batches", default="1,64")
    parser.add_argument("--every", type=int, default=1, help="of a network's layers, take only every so many")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    batches = [int(each) for each in args.batches.split(",")]
    chosen = {
        title: cases[:: args.every if len(cases) > 5 else 1]
        for title, cases in rows().items()
        if not args.words or any(word in title for word in args.words)
    }
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:  # It fills the disk cache.
        every = [(case, args.engine, n) for n in (None, *batches) for cases in chosen.values() for case in cases]
        list(pool.map(build, *zip(*every, strict=True)))
    lines = ["| Work | Batch | Ratio | Worst |", "|---|---|---|---|"]
    for title, cases in chosen.items():
        for batch in batches:
            ratios = []
            for case in cases:
                fixed, opened = measure(case, args.engine, batch, args.rounds)
                ratios.append(fixed / opened)
                times = f"{fixed * 1e6:10.1f}{opened * 1e6:10.1f} µs{ratios[-1]:6.2f}"
                print(f"{case.dtype:4}{batch:3} {case.name:36}{times}", flush=True)
            lines.append(f"| {title} | {batch} | {statistics.geometric_mean(ratios):.2f} | {min(ratios):.2f} |")
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
