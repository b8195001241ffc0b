"""Timing rivals on a noisy machine."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

_REST_SECONDS = 0.02  # Idle threads spin for a few milliseconds before they sleep.
_WARM_SECONDS = 0.005
_BURST_SECONDS = 0.015


def interleaved(
    rivals: Sequence[Callable[[], object]], rounds: int, *, rest: float = _REST_SECONDS, calls: int = 1
) -> list[float]:
    """Each rival's seconds per call: the median over rounds, in which they take turns, of a burst's median call."""
    bursts: list[list[float]] = [[] for _ in rivals]
    for round in range(rounds):
        for turn in range(len(rivals)):
            rival = (round + turn) % len(rivals)
            time.sleep(rest)
            _calls_for(_WARM_SECONDS, rivals[rival])
            bursts[rival].append(statistics.median(_calls_for(_BURST_SECONDS, rivals[rival], calls)))
    return list(map(statistics.median, bursts))


def _calls_for(seconds: float, call: Callable[[], object], least: int = 1) -> list[float]:
    times, last = [], time.perf_counter()
    end = last + seconds
    while last < end or len(times) < least:
        call()
        now = time.perf_counter()
        times.append(now - last)
        last = now
    return times
