"""What a new process pays for its first result, in time and memory, and what later calls allocate."""

from __future__ import annotations

import compileall
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from pathlib import Path

from benchmarks.models import runtimes, zoo
from benchmarks.records import Record
from benchmarks.resident import resident_bytes


def report(name: str, threads: int, rounds: int) -> None:
    _write_bytecode()
    path, results = zoo.onnx_file(name), defaultdict(list)
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder, "model.dnnl")
            for title in ("ours, empty cache", "ours, warm cache", "", "ours, saved file", "ONNX Runtime"):
                runtime = {"": "saving", "ONNX Runtime": "onnxruntime"}.get(title, "ours")
                source, cache = (saved, "unused") if "saved" in title else (path, "cache")
                command = [sys.executable, "-m", __name__, runtime, name, source, saved, str(threads), str(time.time())]
                printed = subprocess.check_output(command, env=os.environ | {"DNNL_CACHE_DIR": f"{folder}/{cache}"})
                results[title].append(json.loads(printed))
    del results[""]
    peer = statistics.median(each[0] for each in results["ONNX Runtime"])
    print(f"{name:24} {'first result, s':>16} {'ratio':>6} {'peak, MB':>9} {'a later call, kB':>17}")
    for title, measured in results.items():
        seconds, peak, steady = map(statistics.median, zip(*measured, strict=True))
        if is_ours := title != "ONNX Runtime":
            Record(f"{name}, {title}", seconds, peer).save()
        later = f"{steady / 1e3:.1f}" if is_ours else ""  # Python sees nothing of the peer's allocator.
        print(f"{title:24} {seconds:16.2f} {peer / seconds:6.2f} {peak / 1e6:9.0f} {later:>17}")


def _write_bytecode() -> None:
    """pip has done so for the peer, as it does for us, except in an editable installation."""
    for package in ("dnnl_runtime", "dnnl_cpu_numba", "dnnl_ocl", "dnnl_reference"):
        if spec := importlib.util.find_spec(package):
            compileall.compile_dir(Path(spec.origin).parent, quiet=1)


def _save(name: str, path: str, saved: str) -> None:
    import dnnl_runtime.onnx

    model = dnnl_runtime.onnx.compile(path)
    model.prepare(zoo.inputs(name))
    model.save(saved)


def _measure(runtime: str, name: str, path: str, saved: str, threads: str, start: str) -> list[float] | None:
    if runtime == "saving":
        return _save(name, path, saved)
    inputs = zoo.inputs(name)
    run = getattr(runtimes, runtime)(Path(path), int(threads))
    run(inputs)
    seconds = time.time() - float(start)
    for _ in range(5):
        run(inputs)
    peak = resident_bytes()
    tracemalloc.start()
    run(inputs)
    return [seconds, peak, tracemalloc.get_traced_memory()[1]]


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
