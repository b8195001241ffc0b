"""Native code for the counters that threads share."""

from __future__ import annotations

from dnnl_cpu_numba.ir import Affine, Builder, Int, Pointer

_SPINS_PER_YIELD = 256


def wait_until(v: Builder, counter: Pointer, target: Int) -> None:
    v.declarations["declare i32 @sched_yield()"] = None
    with v.repeat() as go_on:
        with v.loop(_SPINS_PER_YIELD):
            go_on(v.compare(atomic_load(v, counter), "<", target))
            if v.isa.arch == "x86_64":
                v.call("void", "x86.sse2.pause")
        v.value("call i32 @sched_yield()")  # The thread that is being waited for may need this core.


def atomic_load(v: Builder, counter: Pointer) -> Affine:
    return Affine.of(v, v.value(f"load atomic i64, ptr {counter} acquire, align 8"))


def atomic_add(v: Builder, counter: Pointer, amount: Int) -> Affine:
    return Affine.of(v, v.value(f"atomicrmw add ptr {counter}, i64 {amount} acq_rel"))
