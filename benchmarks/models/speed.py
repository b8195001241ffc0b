"""The time of a call of each seeded network on the CPU, beside ONNX Runtime and OpenVINO."""

from __future__ import annotations

import functools
import importlib.util
import multiprocessing
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from benchmarks import steps
from benchmarks.models import runtimes
from benchmarks.models.networks import FILE_TYPES, Case
from benchmarks.records import Record
from benchmarks.timing import interleaved

TYPES = "f32", "int8", "bf16"
"""ONNX Runtime has no bf16 on the CPU, so it then runs in f32."""
TOLERANCES = {"f32": 1e-4, "bf16": 2e-2}
"""From ONNX Runtime's result in f32, in relative norm. Another input moves a result by 8e-2 or more."""
INT8_SLACK = 1.1
"""In int8, our distance may be this many times ONNX Runtime's own."""
_SAMPLES = 4
_PEERS = "ONNX Runtime", "OpenVINO"


def export(names: Sequence[str], dtypes: Sequence[str], processes: int) -> None:
    """Write the files that are missing, several at once."""
    with _processes(processes) as pool:
        for dtype in sorted({"f32", *(FILE_TYPES[each] for each in dtypes)}):
            list(pool.map(Case.onnx_file, map(Case.single, names), [dtype] * len(names)))


def report(names: Sequence[str], dtype: str, threads: int, rounds: int) -> bool:
    """Whether every network ran and agreed. One that does not is left out of the mean."""
    has_openvino = importlib.util.find_spec("openvino") is not None
    print(f"\n{dtype}, batch 1, {threads} threads" + "; OpenVINO is not installed" * (not has_openvino))
    print(f"{'':16} {'ours, ms':>9} {_PEERS[0]:>13} {_PEERS[1]:>9} {'ratio':>6}  distances from f32, in that order")
    records = []
    for name in names:
        try:
            with _processes(1) as pool:  # A runtime that crashes then loses one network only.
                records.append(pool.submit(_measure, name, dtype, threads, rounds, has_openvino).result())
        except Exception as error:
            print(f"{name:16} failed: {type(error).__name__}: {error}", flush=True)
    if records:
        mean, worst = statistics.geometric_mean(each.ratio for each in records), min(records, key=lambda r: r.ratio)
        print(f"Geometric mean {mean:.2f} over {len(records)} of {len(names)}; worst {worst.ratio:.2f}, {worst.name}")
    return len(records) == len(names)


def report_steps(names: Sequence[str], dtype: str, threads: int, most: int) -> None:
    for case in map(Case.single, names):
        call = functools.partial(_compiled(case, dtype, threads), {"x": case.input()})
        print(f"\n{case.name}, {dtype}: {steps.report(call, most)}", flush=True)


def _processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def _compiled(case: Case, dtype: str, threads: int) -> dnnl_runtime.onnx.CompiledModel:
    dnnl.set_num_threads(threads)
    return dnnl_runtime.onnx.compile(case.onnx_file(FILE_TYPES[dtype]), precision="bf16" if dtype == "bf16" else None)


def _peers(case: Case, dtype: str, threads: int, has_openvino: bool) -> Iterator[runtimes.Run]:
    path = case.onnx_file(FILE_TYPES[dtype])
    yield runtimes.onnxruntime(path, threads)
    if has_openvino:
        yield runtimes.openvino(path, threads, "bf16" if dtype == "bf16" else "f32")


def _measure(name: str, dtype: str, threads: int, rounds: int, has_openvino: bool) -> Record:
    case = Case.single(name)
    samples = [{"x": case.input(seed=seed)} for seed in range(_SAMPLES)]
    want = np.stack([*map(runtimes.onnxruntime(case.onnx_file(), threads), samples)])
    model = _compiled(case, dtype, threads)
    runs = [lambda inputs: model(inputs)["y"], *_peers(case, dtype, threads, has_openvino)]
    distances = [runtimes.distance(np.stack([*map(run, samples)]), want) for run in runs]
    limit = distances[1] * INT8_SLACK if dtype == "int8" else TOLERANCES[dtype]
    if not distances[0] <= limit:
        raise ValueError(f"our result is {distances[0]:.1e} from the f32 one, and the limit is {limit:.1e}")

    calls = [functools.partial(run, samples[0]) for run in runs]
    own, *peers = interleaved(calls, rounds, rest=runtimes.REST_SECONDS, calls=5)
    (record := Record(name, own, min(peers), sum(step.pd.flops for step in model.steps if step.pd))).save()
    times = f"{own * 1e3:9.2f} {peers[0] * 1e3:13.2f} {f'{peers[1] * 1e3:.2f}' if peers[1:] else 'absent':>9}"
    print(f"{name:16} {times} {record.ratio:6.2f}  {' '.join(f'{each:.1e}' for each in distances)}", flush=True)
    return record
