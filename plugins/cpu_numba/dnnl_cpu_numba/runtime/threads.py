"""Runs a list of steps on the calling thread or on a team of threads."""

from __future__ import annotations

import os
import threading
from functools import cache

import dnnl_runtime as dnnl
from dnnl_cpu_numba.runtime.driver import ThreadDriver
from dnnl_cpu_numba.runtime.forks import may_have_threads, threads_are_inherited
from dnnl_cpu_numba.runtime.scheduler import Scheduler

_lock = threading.Lock()
_lost_threads = threads_are_inherited()


def run_steps(scheduler: Scheduler, steps: int, count: int, most_jobs: int) -> None:
    allowed = dnnl.get_num_threads()
    if most_jobs <= 1 or allowed == 1 or _lost_threads:
        scheduler.run_alone(steps, count)
        return
    driver = _driver()
    team = min(allowed, driver.threads)
    if driver.is_thread_safe:
        driver.run(scheduler, steps, count, min(most_jobs, team), team)
        return
    with _lock:  # Numba's workqueue layer aborts if two threads call it at once.
        driver.run(scheduler, steps, count, min(most_jobs, team), team)


@cache
def _driver() -> ThreadDriver:
    """Load the threading layer at first use, so that single-job work never waits for it."""
    with _lock:
        return ThreadDriver()


def _note_fork() -> None:
    global _lost_threads
    _lost_threads = may_have_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
