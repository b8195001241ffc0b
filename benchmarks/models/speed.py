"""The time of a call, at one shape and at changing ones."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence

import dnnl_runtime as dnnl
from benchmarks.models import runtimes, zoo
from benchmarks.records import Record
from benchmarks.timing import interleaved

_REST_SECONDS = 0.3  # The peers' threads spin for longer than those of OpenMP.


def report(names: Sequence[str], threads: int, rounds: int) -> None:
    print(f"{'':12} {'ours, ms':>9} {'ONNX Runtime':>13} {'OpenVINO':>9} {'ratio':>6}")
    for name in names:
        path, inputs = zoo.onnx_file(name), zoo.inputs(name)
        shapes = {key: array.shape for key, array in inputs.items()}
        runs = [
            runtimes.ours(path, threads),
            runtimes.onnxruntime(path, threads),
            runtimes.openvino(path, threads, shapes),
        ]
        ours, *others = (run(inputs) for run in runs)
        if not (error := max(runtimes.distance(ours, other) for other in others)) <= (0.2 if "int8" in name else 1e-4):
            raise SystemExit(f"{name}: the results differ by {error:.1e} in relative norm")
        own, *peers = interleaved([functools.partial(run, inputs) for run in runs], rounds, rest=_REST_SECONDS, calls=5)
        Record(name, own, min(peers)).save()
        print(
            f"{name:12} {own * 1e3:9.2f} {peers[0] * 1e3:13.2f} {peers[1] * 1e3:9.2f} {min(peers) / own:6.2f}",
            flush=True,
        )


def report_lengths(threads: int) -> None:
    run = runtimes.ours(zoo.onnx_file("minilm"), threads)
    run(zoo.inputs("minilm", 7))
    sweep, seconds = [zoo.inputs("minilm", tokens) for tokens in range(8, 108, 2)], []
    misses = dnnl.primitive_cache.info().misses
    for _ in range(2):
        start = time.perf_counter()
        for inputs in sweep:
            run(inputs)
        seconds.append(time.perf_counter() - start)
    compiled = dnnl.primitive_cache.info().misses - misses
    print(
        f"MiniLM at {len(sweep)} new lengths: {seconds[0]:.3f} s and {compiled} new kernels; again: {seconds[1]:.3f} s"
    )
