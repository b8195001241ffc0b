"""Timing each step of a compiled graph."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from dnnl_runtime.graph import Profile, Step
from dnnl_runtime.graph.backends.profile import StepSpan
from dnnl_runtime.testing.timing import MIN_SAMPLES

_MOST_CALLS = 1000


class StepTime(NamedTuple):
    step: Step
    seconds: float
    """The step's shortest time over all calls."""


class Breakdown(NamedTuple):
    layers: list[StepTime]
    timeline: list[StepSpan]
    """The spans of the call with the median total time."""


def break_down(call: Callable[[], object], seconds: float) -> Breakdown:
    """Call a compiled graph for about `seconds`, with each step running alone."""
    with Profile() as profile:
        call()  # Warm up: bind the steps and touch the pages.
        calls: list[list[StepSpan]] = []
        deadline = time.perf_counter() + seconds
        while len(calls) < MIN_SAMPLES or (time.perf_counter() < deadline and len(calls) < _MOST_CALLS):
            profile.spans.clear()
            call()
            calls.append(profile.spans.copy())
    layers = [StepTime(spans[0].step, min(span.seconds for span in spans)) for spans in zip(*calls, strict=True)]
    calls.sort(key=lambda spans: sum(span.seconds for span in spans))
    return Breakdown(layers, calls[len(calls) // 2])
