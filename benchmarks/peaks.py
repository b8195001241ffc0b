"""What the machine can do at best: f32 products in registers, and a copy and a read that no cache holds."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import dnnl_runtime as dnnl
from dnnl_cpu_numba.ir import Variable, Vector
from dnnl_cpu_numba.isa import current_machine
from dnnl_cpu_numba.runtime.program import KernelDraft, TensorRef
from dnnl_cpu_numba.runtime.shortcut import kernel_for
from dnnl_runtime.plugin import Argument

_CHAINS, _TURNS, _JOBS_EACH = 12, 100_000, 32
_COPIED_BYTES = 1 << 29
_READ_BYTES = 1 << 30


def flops() -> float:
    isa, threads, _ = current_machine()
    program, memory = KernelDraft(isa), dnnl.asmemory(np.zeros(_CHAINS * isa.lanes, np.float32))
    v = program.step(_JOBS_EACH * threads)
    places = [v.view(TensorRef("zeros", memory.desc)).base + chain * isa.lanes for chain in range(_CHAINS)]
    factor, totals = places[0].load(), [Variable(place.load()) for place in places]
    with v.loop(_TURNS):
        for total in totals:
            total.add_product(total.value, factor)
    for place, total in zip(places, totals, strict=True):
        place.store(total.value)
    launch = kernel_for(isa, lambda: program, None).bind({"zeros": Argument(memory.storage, memory.desc)})
    seconds = _shortest(functools.partial(dnnl.Stream("cpu").submit, [launch]))
    return 2 * isa.lanes * _CHAINS * _TURNS * _JOBS_EACH * threads / seconds


def bandwidth() -> float:
    """Bytes read and written per second, by the C library's copy on all threads."""
    threads = dnnl.get_num_threads()
    sources, targets = np.ones((2, threads, _COPIED_BYTES // threads), np.uint8)
    with ThreadPoolExecutor(threads) as pool:
        return 2 * sources.nbytes / _shortest(lambda: list(pool.map(np.copyto, targets, sources)))


def read_bandwidth() -> float:
    """Bytes per second, of a sum on all threads. It is the better of one that prefetches and one that does not."""
    isa, threads, _ = current_machine()
    jobs, turns = _JOBS_EACH * threads, _READ_BYTES // (_JOBS_EACH * threads * 256)
    memory, seconds = dnnl.asmemory(np.ones(_READ_BYTES // 4, np.float32)), []
    for ahead in (0, 1024):
        program = KernelDraft(isa)
        v = program.step(jobs)
        start = v.view(TensorRef("ones", memory.desc)).base + v.job * (turns * 64)
        totals = [Variable(v.splat(0)) for _ in range(64 // isa.lanes)]
        with v.loop(turns) as turn:
            for number, total in enumerate(totals):
                total.value += (start + turn * 64 + number * isa.lanes).load()
            for line in range(0, 64, 16) if ahead else ():
                (start + turn * 64 + line + ahead).prefetch(level=2)
        start.store(functools.reduce(Vector.at_most, (total.value for total in totals)).at_most(1))
        kernel = kernel_for(isa, lambda program=program: program, None)
        launch = kernel.bind({"ones": Argument(memory.storage, memory.desc)})
        seconds.append(_shortest(functools.partial(dnnl.Stream("cpu").submit, [launch])))
    return jobs * turns * 256 / min(seconds)


def _shortest(call: Callable[[], object]) -> float:
    seconds = []
    for _ in range(15):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)
