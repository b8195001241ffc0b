"""Timing by the host's clock, up to the moment when the device has finished."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

from dnnl_runtime.api import Memory, Primitive, PrimitiveDesc, Stream
from dnnl_runtime.testing.data import filled, random_inputs
from dnnl_runtime.testing.reference import problem_of

MIN_SAMPLES = 3
_SAMPLE_SECONDS = 0.002  # Long enough to drown the cost of waiting for a device.


class Timing(NamedTuple):
    """Seconds per run."""

    best: float
    median: float
    runs: int


def bench(pd: PrimitiveDesc, seconds: float = 1.0) -> Timing:
    """Time executions alone: the kernel is built, and each tensor is on the engine in the layout that it asked for."""
    inputs = random_inputs(problem_of(pd))
    memories = {
        name: filled(desc, pd.engine, inputs[name]) if name in inputs else Memory(desc, pd.engine)
        for name, desc in pd.arguments.items()
    }
    launches, stream = Primitive(pd).bind(memories), Stream(pd.engine)
    return measure(lambda: stream.submit(launches), seconds, wait=stream.wait)


def measure(run: Callable[[], object], seconds: float, wait: Callable[[], object] = lambda: None) -> Timing:
    """Call `run` for about `seconds`, in samples of several calls that each end with `wait`."""

    def sample(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        wait()
        return time.perf_counter() - start

    sample(1)  # Starts threads and touches pages.
    deadline = time.perf_counter() + seconds
    calls = 1
    while (first := sample(calls)) < _SAMPLE_SECONDS:
        calls *= 2
    samples = [first]
    while len(samples) < MIN_SAMPLES or time.perf_counter() < deadline:
        samples.append(sample(calls))
    return Timing(min(samples) / calls, statistics.median(samples) / calls, len(samples) * calls)
