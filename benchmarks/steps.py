"""Where the time of a compiled model goes: by kind of step, and by step."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence

from dnnl_runtime.graph import Profile, Step

_CALLS = 5
_MOST_OPS = 60
"""Characters of a step's list of ops."""


def report(call: Callable[[], object], most: int) -> str:
    """Two tables, largest first. Equal steps share a line. Each step runs alone, timed by the device's clock."""
    with Profile() as profile:
        call()
        count = len(profile.spans)
        for _ in range(_CALLS):
            call()
    first, later = profile.spans[:count], profile.spans[count:]
    timed = [(span.step, statistics.median(s.seconds for s in later[n::count])) for n, span in enumerate(first)]
    return "\n".join(
        [
            f"{count} steps take {sum(seconds for _, seconds in timed) * 1e3:.3f} ms, each alone",
            f"{'share':>6} {'µs':>9} {'steps':>5} {'µs each':>9} {'GFLOP/s':>8} {'GB/s':>6}",
            *_lines(timed, lambda step: f"{step.kind} by {step.impl}"),
            "",
            *_lines(timed, lambda step: f"{step.work[:_MOST_OPS]} by {step.impl} ({step.details})")[:most],
        ]
    )


def _lines(timed: Sequence[tuple[Step, float]], title_of: Callable[[Step], str]) -> list[str]:
    times, flops, nbytes = defaultdict(list), defaultdict(int), defaultdict(int)
    for step, seconds in timed:
        times[title := title_of(step)].append(seconds)
        if step.pd and not any(desc.is_runtime for desc in step.pd.arguments.values()):
            flops[title] += step.pd.flops
            nbytes[title] += sum(desc.nbytes for desc in step.pd.arguments.values())
    total, lines = sum(seconds for _, seconds in timed), []
    for title, each in sorted(times.items(), key=lambda item: -sum(item[1])):
        seconds = max(sum(each), 1e-9)
        rates = f"{flops[title] / seconds / 1e9:8.0f} {nbytes[title] / seconds / 1e9:6.0f}"
        shares = f"{seconds / total:6.1%} {seconds * 1e6:9.1f} {len(each):5} {seconds / len(each) * 1e6:9.1f}"
        lines.append(f"{shares} {rates}  {title}")
    return lines
