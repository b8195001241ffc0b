"""Timing by the host's clock, including the wait for the device to finish."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple, Unpack

from dnnl_runtime.api import PrimitiveDesc, Stream
from dnnl_runtime.testing.execution import Conditions, bind

MIN_SAMPLES = 3
_SAMPLE_SECONDS = 0.002  # Long enough to make the cost of waiting for a device negligible.
_NAP_SECONDS, _MOST_NAPS = 0.01, 40


class Timing(NamedTuple):
    """Seconds per run."""

    best: float
    median: float
    runs: int


def bench(pd: PrimitiveDesc, seconds: float = 1.0, **conditions: Unpack[Conditions]) -> Timing:
    """Time the primitive's execution for about `seconds`. Compilation, transfers and reorders are not counted."""
    execution, stream = bind(pd, **conditions), Stream(pd.engine)
    wait_for_quiet()
    return measure(lambda: stream.submit(execution.launches), seconds, wait=stream.wait)


def wait_for_quiet() -> None:
    """Wait until this process is idle. NumPy's BLAS threads spin after the reference runs, and would slow a kernel."""
    for _ in range(_MOST_NAPS):
        start = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - start < _NAP_SECONDS / 10:
            return


def measure(run: Callable[[], object], seconds: float, wait: Callable[[], object] = lambda: None) -> Timing:
    """Call `run` for about `seconds`, in samples of several calls that each end with `wait`."""
    samples, calls = take_samples(run, seconds, wait)
    return Timing(min(samples), statistics.median(samples), len(samples) * calls)


def take_samples(
    run: Callable[[], object], seconds: float, wait: Callable[[], object], count: int = 0
) -> tuple[list[float], int]:
    """Return the seconds per call of each sample, and the number of calls in a sample.

    With a `count`, take that many samples of one call each.
    """

    def sample(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        wait()
        return time.perf_counter() - start

    sample(1)  # Warm up: start the threads and touch the pages.
    if count:
        return [sample(1) for _ in range(count)], 1
    deadline = time.perf_counter() + seconds
    calls = 1
    while (first := sample(calls)) < _SAMPLE_SECONDS:
        calls *= 2
    samples = [first]
    while len(samples) < MIN_SAMPLES or time.perf_counter() < deadline:
        samples.append(sample(calls))
    return [taken / calls for taken in samples], calls
