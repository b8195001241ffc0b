"""Whether and how a list of steps goes to Numba's threads."""

from __future__ import annotations

import os
import threading
from functools import cache
from typing import TYPE_CHECKING

import dnnl_runtime as dnnl
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.runtime.forks import may_have_threads, threads_are_inherited
from dnnl_cpu_numba.runtime.scheduler import Scheduler

if TYPE_CHECKING:
    from dnnl_cpu_numba.runtime.driver import ThreadDriver

_lock = threading.Lock()
_lost_threads = threads_are_inherited()


def run_steps(scheduler: Scheduler, steps: int, count: int, most_jobs: int) -> None:
    allowed = dnnl.get_num_threads()
    if most_jobs <= 1 or allowed == 1 or _lost_threads:
        scheduler.run_alone(steps, count)
        return
    driver = _driver(scheduler.isa)
    team = min(allowed, driver.threads)
    if driver.is_thread_safe:
        driver.run(scheduler.worker_address, steps, count, min(most_jobs, team), team)
        return
    with _lock:  # Two callers at once abort the workqueue layer.
        driver.run(scheduler.worker_address, steps, count, min(most_jobs, team), team)


@cache
def _driver(isa: Isa) -> ThreadDriver:
    from dnnl_cpu_numba.runtime.driver import ThreadDriver  # Imports Numba, which small work never waits for.

    with _lock:
        return ThreadDriver(isa)


def _note_fork() -> None:
    global _lost_threads
    _lost_threads = may_have_threads()


os.register_at_fork(after_in_child=_note_fork)
