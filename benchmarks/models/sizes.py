"""The time of calls whose sizes keep changing."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import dnnl_runtime as dnnl
from benchmarks.models import runtimes, shipped, zoo
from benchmarks.records import Record
from benchmarks.timing import interleaved

_NEW_SIZES, _CALLS_IN_A_TURN = 50, 10
_MEASURES = {
    **dict.fromkeys(zoo.UNQUANTIZED, (runtimes.distance, 0.2)),
    **{name: (runtimes.difference_in_length, limit) for name, limit in shipped.LENGTH_TOLERANCES.items()},
    "piper": (runtimes.distance, shipped.PIPER_TOLERANCE),
}
"""For the models that magnify rounding, how their results are compared, and the limit. `agreement` looks closer."""


def report(names: Sequence[str], threads: int, rounds: int) -> None:
    """After one call for each branch, all runtimes get the same sizes, which are new. They take turns often."""
    print(f"{'':18} {'ours, s':>8} {'ONNX Runtime':>13} {'OpenVINO':>9} {'ratio':>6} {'compiled':>9} {'open':>5}")
    for name in names:
        branches = max(len(shipped.MODELS[name].branches), 1) if name in shipped.MODELS else 1
        path, samples = zoo.onnx_file(name), zoo.sized_inputs(name, branches + _NEW_SIZES)
        first, others = samples[0], samples[branches:]
        runs = [
            runtimes.ours(path, threads),
            runtimes.onnxruntime(path, threads),
            *_openvino_if_able(path, threads, first),
        ]
        for run, inputs in itertools.product(runs, samples[:branches]):
            run(inputs)
        seconds, misses = [0.0] * len(runs), dnnl.primitive_cache.info().misses
        for start in range(0, len(others), _CALLS_IN_A_TURN):
            results = []
            for number, run in enumerate(runs):
                time.sleep(runtimes.REST_SECONDS)
                began = time.perf_counter()
                results.append([run(inputs) for inputs in others[start : start + _CALLS_IN_A_TURN]])
                seconds[number] += time.perf_counter() - began
            for got, want in zip(*results[:2], strict=True):
                if not _agree(name, got, want):
                    raise SystemExit(f"{name}: the results of dims {want.shape} differ from ONNX Runtime's")
        compiled, (own, *peers) = dnnl.primitive_cache.info().misses - misses, seconds
        Record(name, own, min(peers)).save()
        fixed = runtimes.ours(path, threads, {key: array.shape for key, array in first.items()})
        pair = interleaved([functools.partial(run, first) for run in (fixed, runs[0])], rounds, calls=5)
        times = f"{own:8.3f} {peers[0]:13.3f} {f'{peers[1]:.3f}' if peers[1:] else 'refuses':>9}"
        print(f"{name:18} {times} {min(peers) / own:6.2f} {compiled:9} {pair[0] / pair[1]:5.2f}", flush=True)


def _agree(name: str, got: np.ndarray, want: np.ndarray) -> bool:
    if name in _MEASURES:
        measure, limit = _MEASURES[name]
        return measure(got, want) <= limit
    return got.shape == want.shape and np.abs(got - want).max(initial=0) <= 1e-4 * np.abs(want).max(initial=1)


def _openvino_if_able(path: Path, threads: int, inputs: Mapping[str, np.ndarray]) -> list[runtimes.Run]:
    try:
        (run := runtimes.openvino(path, threads))(inputs)
    except Exception as error:  # Its front end raises classes of its own, which derive from nothing narrower.
        print(f"OpenVINO refuses {path.name}: {' '.join(str(error).split())[:200]}")
        return []
    return [run]
