"""Launches that report how long they ran."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from dnnl_runtime.device import Device, Launch, Queue

Report: TypeAlias = Callable[[float], object]
"""A callback that gets the duration in seconds, measured by the device's clock."""


class _TimedLaunch(Launch):
    is_blocking = True

    def __init__(self, launch: Launch, device: Device, reports: Sequence[Report]) -> None:
        self.launch, self.device, self.reports = launch, device, reports

    def run(self, queue: Queue) -> None:
        completion = _profiling_queue(self.device).submit([self.launch], ())
        completion.wait()
        for report in self.reports:
            report(completion.seconds())


def timed(launch: Launch, device: Device, report: Report) -> Launch:
    """Wrap a launch so that it runs alone, is waited for, and reports its time.

    Wrapping it twice still takes one measurement, so that neither includes the time of the other's report.
    """
    if isinstance(launch, _TimedLaunch):
        return _TimedLaunch(launch.launch, launch.device, [*launch.reports, report])
    return _TimedLaunch(launch, device, [report])


@functools.lru_cache(maxsize=8)
def _profiling_queue(device: Device) -> Queue:
    return device.create_queue(in_order=True, profiling=True)
