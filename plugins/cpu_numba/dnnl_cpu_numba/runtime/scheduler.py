"""The native loops that run a list of steps, alone or as one of several workers.

A step is three words: its function, its argument table and its number of jobs. Workers wait for a step's jobs to
finish, never for each other, so the list completes even if the threading layer runs them one after another.
"""

from __future__ import annotations

import contextlib
import ctypes
from array import array
from functools import cache
from typing import Any

from dnnl_cpu_numba.ir import Affine, Builder, Int, Pointer
from dnnl_cpu_numba.isa import Isa, current_machine
from dnnl_cpu_numba.runtime.counters import atomic_add, atomic_load, wait_until
from dnnl_cpu_numba.runtime.jit import Library
from dnnl_cpu_numba.runtime.launchers import emit_launchers
from dnnl_cpu_numba.runtime.prologue import OPERATION_WORDS, emit_prologue
from dnnl_runtime import Unimplemented
from dnnl_runtime.plugin import Declined

STEP_WORDS = 3


class Scheduler:
    def __init__(self, isa: Isa, library: Library) -> None:
        self._isa = isa
        self._library, addresses = library, dict(zip(library.names, library.addresses, strict=True))
        alone, self.worker_address, prologue = (addresses[name] for name in ("alone", "worker", "prologue"))
        launcher = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 5)
        self.launchers = {name: launcher(at) for name, at in addresses.items() if name.startswith("launch")}
        self._prologue = ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * 6)(prologue)  # Too short to release the GIL.
        self.run_alone = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(alone)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._isa, self._library)

    def interpret(self, code: array[int], left: array[int], right: array[int], out: array[int]) -> None:
        """Run operations on the native interpreter; see `emit_prologue`."""
        failed = array("q", (0,))
        addresses = [each.buffer_info()[0] for each in (code, left, right, out, failed)]
        self._prologue(len(code) // OPERATION_WORDS, *addresses)
        if failed[0]:
            raise OverflowError


@cache
def scheduler(isa: Isa) -> Scheduler:
    return Scheduler(isa, Library.of([_emit_alone(isa), _emit_worker(isa), emit_prologue(isa), *emit_launchers(isa)]))


def _restored(isa: Isa, library: Library) -> Scheduler:
    """Unpickle a scheduler, if its ISA is the one in use. Every pickled kernel has one, so this checks them all."""
    with contextlib.suppress(Declined):
        if current_machine().isa == isa:
            return Scheduler(isa, library)
    raise Unimplemented(f"the code is for {isa}, which is not the instruction set in use here")


def _emit_alone(isa: Isa) -> Builder:
    v = Builder("alone", ["ptr %steps", "i64 %count"], isa)
    with v.loop(Affine.of(v, "%count")) as position:
        step = Pointer(v, "%steps", "i64") + position * STEP_WORDS
        with v.loop(step[2]) as job:
            _run_job(v, step, job)
    return v


def _emit_worker(isa: Isa) -> Builder:
    """Emit the worker loop. `counters` starts as zeros, and has a column for each step.

    Each worker has a row that counts the jobs claimed from its share, and a last row counts the jobs finished.
    """
    parameters = ["ptr %steps", "i64 %count", "ptr %counters", "i64 %row", "i64 %worker", "i64 %workers"]
    v = Builder("worker", parameters, isa)
    count, row, worker, workers = (Affine.of(v, name) for name in ("%count", "%row", "%worker", "%workers"))
    steps, following = Pointer(v, "%steps", "i64"), v.stack(1)
    following[0] = 0
    with v.repeat() as has_steps:
        has_steps(v.compare(position := following[0], "<", count))
        step, counters = steps + position * STEP_WORDS, Pointer(v, "%counters", "i64") + position
        jobs, finished = step[2], counters + workers * row
        following[0] = position + 1
        for is_shared in v.either(v.compare(1, "<", jobs)):
            if is_shared:
                _share_jobs(v, step, counters, row, worker, workers)
                wait_until(v, finished, jobs)
                continue
            for _ in v.when(v.compare(jobs, "==", 1)):
                # One worker takes a whole run of single-job steps, so the others wait only once.
                with v.repeat() as go_on:
                    go_on(v.compare(following[0], "<", count))
                    go_on(v.compare(steps[following[0] * STEP_WORDS + 2], "<", 2))
                    following[0] += 1
                for _ in v.when(v.compare(atomic_load(v, counters), "==", 0)):
                    for _ in v.when(v.compare(atomic_add(v, counters, 1), "==", 0)):
                        v.do(f"call void @alone(ptr {step}, i64 {following[0] - position})")
                        atomic_add(v, finished, 1)
                wait_until(v, finished, 1)
    return v


def _share_jobs(v: Builder, step: Pointer, counters: Pointer, row: Int, worker: Int, workers: Int) -> None:
    """Run the worker's own share of the jobs, whose data its cache may hold, and then steal from the others."""
    jobs, done = step[2], v.stack(1)
    with v.loop(workers) as turn:
        owner = (worker + turn) % workers
        begin, end = ((jobs * share + workers - 1) // workers for share in (owner, owner + 1))
        claimed = counters + owner * row
        done[0] = 0
        with v.repeat() as go_on:
            go_on(v.compare(begin, "<", end))
            go_on(v.compare(begin + atomic_load(v, claimed), "<", end))
            job = begin + atomic_add(v, claimed, 1)
            go_on(v.compare(job, "<", end))
            _run_job(v, step, job)
            done[0] += 1
        for _ in v.when(v.compare(0, "<", done[0])):
            atomic_add(v, counters + workers * row, done[0])


def _run_job(v: Builder, step: Pointer, job: Int) -> None:
    v.do(f"call void {step.follow(0, 'i8')}(ptr {step.follow(1, 'i64')}, i64 {job})")
