"""Whether and how a list of steps goes to Numba's threads."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from functools import cache
from typing import Any

import dnnl_runtime as dnnl
from dnnl_cpu_numba.runtime.scheduler import Scheduler

_start_lock = threading.Lock()
_lost_threads = False


def run_steps(scheduler: Scheduler, steps: int, count: int, most_jobs: int) -> None:
    workers = min(most_jobs, dnnl.get_num_threads())
    if workers <= 1 or _lost_threads:
        scheduler.run_alone(steps, count)
    else:
        _pool().run(scheduler.worker_address, steps, count, workers)


class _Pool:
    def __init__(self) -> None:
        import numba  # Takes a good part of a second, which small work never pays.

        from dnnl_cpu_numba.runtime.driver import run_workers

        self._numba, self._run_workers = numba, run_workers
        with _start_lock:
            numba.get_num_threads()  # Starts the threading layer.
        self._size: int = numba.config.NUMBA_NUM_THREADS
        # Two callers at once abort the workqueue layer.
        self._guard: Any = _start_lock if numba.threading_layer() == "workqueue" else contextlib.nullcontext()

    def run(self, worker_address: int, steps: int, count: int, workers: int) -> None:
        allowed = dnnl.get_num_threads()
        with self._guard:
            if allowed >= self._size:
                self._run_workers(worker_address, steps, count, min(workers, self._size))
                return
            before = self._numba.get_num_threads()
            self._numba.set_num_threads(allowed)  # Or the threads without work would wake and spin.
            try:
                self._run_workers(worker_address, steps, count, workers)
            finally:
                self._numba.set_num_threads(before)


_pool = cache(_Pool)


def _note_fork() -> None:
    """GNU OpenMP hangs or kills a child that uses its parent's threads, and Numba and PyTorch both start them."""
    global _lost_threads
    _lost_threads = "numba" in sys.modules or "torch" in sys.modules


os.register_at_fork(after_in_child=_note_fork)
