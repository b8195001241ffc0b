"""What a new process pays for its first result, in time and memory, and what later calls allocate."""

from __future__ import annotations

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks.models import runtimes, zoo
from benchmarks.records import Record


def report(name: str, threads: int, rounds: int) -> None:
    path, results = zoo.onnx_file(name), {"cold": [], "warm": [], "peer": []}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            caches = {"DNNL_CACHE_DIR": folder}
            for label, runtime in (("cold", "ours"), ("warm", "ours"), ("peer", "onnxruntime")):
                command = [sys.executable, "-m", __name__, runtime, name, str(path), str(threads), str(time.time())]
                results[label].append(json.loads(subprocess.check_output(command, env=os.environ | caches)))
    print(f"{name:24} {'first result, s':>16} {'imports, MB':>12} {'peak, MB':>9} {'a later call, kB':>17}")
    for label, title in (("cold", "ours, empty cache"), ("warm", "ours, warm cache"), ("peer", "ONNX Runtime")):
        seconds, imports, peak, steady = map(statistics.median, zip(*results[label], strict=True))
        if label != "peer":
            Record(title, seconds, statistics.median(each[0] for each in results["peer"])).save()
        later = "" if label == "peer" else f"{steady / 1e3:.1f}"  # Python sees nothing of the peer's allocator.
        print(f"{title:24} {seconds:16.2f} {imports / 1e6:12.0f} {peak / 1e6:9.0f} {later:>17}")


def _peak_bytes() -> int:
    """Unlike `ru_maxrss`, this starts anew with the program."""
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024


def _measure(runtime: str, name: str, path: str, threads: str, start: str) -> list[float]:
    inputs, before = zoo.inputs(name), _peak_bytes()
    for module in runtimes.IMPORTS[runtime]:
        importlib.import_module(module)
    imports = _peak_bytes() - before
    run = getattr(runtimes, runtime)(Path(path), int(threads))
    run(inputs)
    seconds = time.time() - float(start)
    for _ in range(5):
        run(inputs)
    peak = _peak_bytes()
    tracemalloc.start()
    run(inputs)
    return [seconds, imports, peak, tracemalloc.get_traced_memory()[1]]


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
