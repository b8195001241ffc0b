"""Starts the workers, on GNU OpenMP's threads or on those of Numba's threading layer.

Importing Numba takes longer than loading a saved model, and its usual layer is GNU OpenMP, so OpenMP is called directly
where possible. Numba's layer is called the way Numba's own parallel code calls it. A `prange` would do that too, but
loading one takes half a second in every process.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import binding

from dnnl_cpu_numba.runtime.launchers import OPENMP_FUNCTIONS
from dnnl_cpu_numba.runtime.scheduler import Scheduler
from dnnl_runtime import DeviceError

_NUMBA_FUNCTIONS = ("numba_parallel_for", "get_num_threads", "set_num_threads")
_NUMBA_VARIABLES = ("NUMBA_THREADING_LAYER", "NUMBA_THREADING_LAYER_PRIORITY", "NUMBA_NUM_THREADS")


class _Layer(NamedTuple):
    launcher: str
    """The name of the scheduler's function that starts a team of threads on this layer."""
    addresses: Sequence[int]
    threads: int
    is_thread_safe: bool


class ThreadDriver:
    def __init__(self) -> None:
        openmp = _openmp()
        follows_numba = "numba" in sys.modules or any(os.environ.get(name) for name in _NUMBA_VARIABLES)
        layer = _numba_layer(openmp) if follows_numba or openmp is None else _openmp_layer(openmp)
        self.threads, self.is_thread_safe = layer.threads, layer.is_thread_safe
        self._functions = (ctypes.c_int64 * len(layer.addresses))(*layer.addresses)
        self._launcher = layer.launcher

    def run(self, scheduler: Scheduler, steps: int, count: int, workers: int, team: int) -> None:
        """Run the steps without the GIL.

        The team may be larger than `workers`, because OpenMP recreates its threads whenever the team's size changes.
        """
        scheduler.launchers[self._launcher](self._functions, scheduler.worker_address, steps, count, workers, team)


def _openmp() -> ctypes.CDLL | None:
    if sys.platform != "linux":  # The launcher also calls Linux's functions for the affinity of a thread.
        return None
    try:
        return ctypes.CDLL("libgomp.so.1")
    except OSError:
        return None


def _openmp_layer(openmp: ctypes.CDLL) -> _Layer:
    addresses = [ctypes.cast(openmp[name], ctypes.c_void_p).value or 0 for name in OPENMP_FUNCTIONS]
    return _Layer("launch_on_openmp", addresses, sys.maxsize, is_thread_safe=True)


def _numba_layer(openmp: ctypes.CDLL | None) -> _Layer:
    import numba

    with _settings_kept(openmp), _start_method_kept():
        numba.get_num_threads()  # Starts the layer, which then publishes its functions.
    addresses = [binding.address_of_symbol(name) for name in _NUMBA_FUNCTIONS]
    if not all(addresses):
        raise DeviceError(f"the threading layer of Numba {numba.__version__} lacks one of {_NUMBA_FUNCTIONS}")
    return _Layer("launch_on_numba", addresses, numba.config.NUMBA_NUM_THREADS, numba.threading_layer() != "workqueue")


@contextmanager
def _settings_kept(openmp: ctypes.CDLL | None) -> Iterator[None]:
    """Restore the OpenMP settings that Numba changes, since other libraries such as PyTorch depend on them."""
    if openmp is None:
        yield
        return
    count, levels = openmp.omp_get_max_threads(), openmp.omp_get_max_active_levels()
    yield
    openmp.omp_set_num_threads(count)
    openmp.omp_set_max_active_levels(levels)  # With nesting, PyTorch's attention takes five times as long.


@contextmanager
def _start_method_kept() -> Iterator[None]:
    """Restore multiprocessing's start method. Numba's query fixes it, so the program could not choose "spawn"."""
    import multiprocessing

    method = multiprocessing.get_start_method(allow_none=True)
    yield
    multiprocessing.set_start_method(method, force=True)
