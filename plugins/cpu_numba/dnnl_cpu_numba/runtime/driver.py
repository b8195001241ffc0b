"""Starting the workers on Numba's threads.

It calls the threading layer as Numba's own parallel code does. A `prange` would too, but loading one takes half a
second in every process, and compiling it several.
"""

from __future__ import annotations

import ctypes
import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager

import numba
from llvmlite import binding

from dnnl_cpu_numba.ir import Builder, Index, Pointer
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.runtime.jit import Library
from dnnl_cpu_numba.runtime.scheduler import emit_alone
from dnnl_runtime import DeviceError

_LAYER_FUNCTIONS = ("numba_parallel_for", "get_num_threads", "set_num_threads")
_WORDS_PER_LINE = 8


class ThreadDriver:
    def __init__(self, isa: Isa) -> None:
        with _openmp_kept(), _start_method_kept():
            numba.get_num_threads()  # Starts the layer, which then publishes its functions.
        addresses = [binding.address_of_symbol(name) for name in _LAYER_FUNCTIONS]
        if not all(addresses):
            raise DeviceError(f"the threading layer of Numba {numba.__version__} lacks one of {_LAYER_FUNCTIONS}")
        self._library = Library.of([_emit_launch(isa), _emit_share(isa), emit_alone(isa)])
        self._layer = (ctypes.c_int64 * len(addresses))(*addresses)
        self._launch = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 5)(self._library.addresses[0])
        self.threads: int = numba.config.NUMBA_NUM_THREADS
        self.is_thread_safe = numba.threading_layer() != "workqueue"

    def run(self, worker_address: int, steps: int, count: int, workers: int, team: int) -> None:
        """Without the GIL. OpenMP makes its threads anew when the size of the team changes, so some may idle."""
        self._launch(self._layer, worker_address, steps, count, workers, team)


@contextmanager
def _openmp_kept() -> Iterator[None]:
    """Numba changes OpenMP's settings, which PyTorch, say, goes by."""
    try:
        openmp = ctypes.CDLL("libgomp.so.1")
    except OSError:
        yield
        return
    count, levels = openmp.omp_get_max_threads(), openmp.omp_get_max_active_levels()
    yield
    openmp.omp_set_num_threads(count)
    openmp.omp_set_max_active_levels(levels)  # With nesting, PyTorch's attention takes five times as long.


@contextmanager
def _start_method_kept() -> Iterator[None]:
    """Numba fixes it by asking for it, after which the program could not choose "spawn"."""
    method = multiprocessing.get_start_method(allow_none=True)
    yield
    multiprocessing.set_start_method(method, force=True)


def _emit_launch(isa: Isa) -> Builder:
    names = ("worker", "steps", "count", "workers", "team")
    v = Builder("launch", ["ptr %layer", *(f"i64 %{name}" for name in names)], isa)
    worker, steps, count, workers, team = (Index.of(v, f"%{name}") for name in names)
    parallel_for, get_threads, set_threads = (Pointer(v, "%layer", "i64").follow(n, "i8") for n in range(3))
    v.declarations |= dict.fromkeys(["declare i64 @calloc(i64, i64)", "declare void @free(i64)"])
    row = count + 2 * _WORDS_PER_LINE  # Rows a prefetched pair of lines apart do not disturb each other.
    counters = Index.of(v, v.value(f"call i64 @calloc(i64 {(workers + 1) * row}, i64 8)"))
    for _ in v.when(v.compare(counters, "==", 0)):  # Out of memory, but one thread needs none.
        v.do(f"call void @alone(ptr {v.value(f'inttoptr i64 {steps} to ptr')}, i64 {count})")
        v.leave()
    context, loop = v.stack(6), v.stack(3)
    for position, word in enumerate((worker, steps, count, counters, row, workers)):
        context[position] = word
    # The layer splits a ufunc's loop. One over bytes from address 0 tells each thread its number.
    loop[0], loop[1], loop[2] = 0, team, 1
    mask = v.value(f"call i32 {get_threads}()")  # The layer overwrites the caller's.
    arguments = f"ptr @share, ptr {loop}, ptr {loop + 1}, ptr {loop + 2}, ptr {context}, i64 0, i64 1, i64 {team}"
    v.do(f"call void {parallel_for}({arguments})")
    v.do(f"call void {set_threads}(i32 {mask})")
    v.do(f"call void @free(i64 {counters})")
    return v


def _emit_share(isa: Isa) -> Builder:
    v = Builder("share", ["ptr %first", "ptr %length", "ptr %strides", "ptr %context"], isa)
    first, length, context = (Pointer(v, name, "i64") for name in ("%first", "%length", "%context"))
    steps, counters, workers = context.follow(1, "i8"), context.follow(3, "i8"), context[5]
    with v.loop(first[0], v.minimum(first[0] + length[0], workers)) as number:
        arguments = f"ptr {steps}, i64 {context[2]}, ptr {counters}, i64 {context[4]}, i64 {number}, i64 {workers}"
        v.do(f"call void {context.follow(0, 'i8')}({arguments})")
    return v
