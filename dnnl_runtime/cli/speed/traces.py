"""The timelines of models in the Trace Event Format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from dnnl_runtime.cli.speed.measurement import Measurement


def write(measurements: Sequence[Measurement], file: BinaryIO) -> None:
    models = (each for each in measurements if each.timeline)
    events = [event for process, model in enumerate(models, start=1) for event in _events(model, process)]
    file.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}, indent=1).encode())


def _events(model: Measurement, process: int) -> Iterator[dict[str, Any]]:
    """Yield a process for the model, with a thread for each engine. Gaps are dropped, since profiling caused them."""
    title = " ".join(filter(None, [model.title, f"on {model.result.engine}", model.asked]))
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}}
    engines = list(dict.fromkeys(str(span.step.engine) for span in model.timeline))
    threads = {engine: 100 * process + position for position, engine in enumerate(engines)}
    for engine, thread in threads.items():
        yield {"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": {"name": engine}}
    start = 0
    for step, seconds in model.timeline:
        nanoseconds = round(seconds * 1e9)
        # Each slice ends a nanosecond early. If rounding made two overlap, a viewer would drop the second.
        times = {"ts": start / 1e3, "dur": max(nanoseconds - 1, 0) / 1e3}
        place = {"pid": process, "tid": threads[str(step.engine)]}
        facts = {"ops": step.work, "impl": step.impl, "layouts": step.details, "plan": step.pd and step.pd.details}
        yield {"ph": "X", "name": step.name, "cat": step.kind, **times, **place, "args": facts}
        start += nanoseconds
