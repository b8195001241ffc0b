"""Native functions that start a team of workers on a list of steps, one for each threading layer."""

from __future__ import annotations

from collections.abc import Callable

from dnnl_cpu_numba.ir import Affine, Builder, Condition, Int, Pointer
from dnnl_cpu_numba.isa import CACHE_LINE, Isa
from dnnl_cpu_numba.runtime.counters import atomic_add, atomic_load, wait_until

OPENMP_FUNCTIONS = (
    "GOMP_parallel",
    "omp_get_thread_num",
    "omp_get_num_threads",
    "sched_getcpu",
    "sched_getaffinity",
    "sched_setaffinity",
)
"""The functions whose addresses `launch_on_openmp` expects in its table, in this order."""

_CORE_SET_WORDS = 16  # The size of a cpu_set_t.


def emit_launchers(isa: Isa) -> list[Builder]:
    """Emit the launchers. They call the function "alone", which must be in the same library."""
    launchers = {"launch_on_openmp": _start_openmp, "launch_on_numba": _start_numba}
    return [*(_emit_launch(isa, *each) for each in launchers.items()), _emit_openmp_share(isa), _emit_numba_share(isa)]


def _emit_launch(isa: Isa, name: str, start: Callable[[Builder, Pointer, Pointer, Affine], None]) -> Builder:
    """Emit one launcher. Its parameter `layer` points to the addresses of the threading layer's functions."""
    names = ("worker", "steps", "count", "workers", "team")
    v = Builder(name, ["ptr %layer", *(f"i64 %{each}" for each in names)], isa)
    worker, steps, count, workers, team = (Affine.of(v, f"%{each}") for each in names)
    v.declarations |= dict.fromkeys(["declare i64 @calloc(i64, i64)", "declare void @free(i64)"])
    row = count + 2 * CACHE_LINE // 8  # Two lines apart avoids false sharing, even with adjacent-line prefetch.
    # The rows are followed by the count of threads that have arrived, and the set of cores in use.
    words = (team + 1) * row + 1 + _CORE_SET_WORDS
    counters = Affine.of(v, v.value(f"call i64 @calloc(i64 {words}, i64 8)"))
    for _ in v.when(v.compare(counters, "==", 0)):  # Out of memory. A single thread needs no counters.
        v.do(f"call void @alone(ptr {v.value(f'inttoptr i64 {steps} to ptr')}, i64 {count})")
        v.leave()
    context = v.stack(8)
    for position, word in enumerate((worker, steps, count, counters, row, workers)):
        context[position] = word
    start(v, Pointer(v, "%layer", "i64"), context, team)
    v.do(f"call void @free(i64 {counters})")
    return v


def _start_openmp(v: Builder, layer: Pointer, context: Pointer, team: Affine) -> None:
    roll = context.follow(3, "i64") + (team + 1) * context[4]
    context[6], context[7] = (Affine.of(v, v.value(f"ptrtoint ptr {each} to i64")) for each in (layer, roll))
    _claim_core(v, layer, roll + 1)
    threads = v.value(f"trunc i64 {team} to i32")
    v.do(f"call void {layer.follow(0, 'i8')}(ptr @openmp_share, ptr {context}, i32 {threads}, i32 0)")


def _emit_openmp_share(isa: Isa) -> Builder:
    """Emit the function that each OpenMP thread runs.

    Linux may wake two threads on one core while others are idle, and leave them there, above all in virtual machines.
    OpenMP's barriers spin without yielding, so every launch would then take two time slices. A thread that finds its
    core taken therefore moves to a free one, and all threads yield until all have arrived.
    """
    v = Builder("openmp_share", ["ptr %context"], isa)
    context = Pointer(v, "%context", "i64")
    layer, arrivals = context.follow(6, "i64"), context.follow(7, "i64")
    number = _call(v, layer, "omp_get_thread_num")
    for _ in v.when(v.compare(0, "<", number)):
        for _ in v.when(_claim_core(v, layer, arrivals + 1)):
            _move_to_free_core(v, layer, arrivals + 1)
            _claim_core(v, layer, arrivals + 1)
        atomic_add(v, arrivals, 1)
    for _ in v.when(v.compare(number, "<", context[5])):
        _work(v, context, number)
    wait_until(v, arrivals, _call(v, layer, "omp_get_num_threads") - 1)
    return v


def _claim_core(v: Builder, layer: Pointer, taken: Pointer) -> Condition:
    """Set the bit of this thread's core in `taken`, and return whether it was already set."""
    core = _call(v, layer, "sched_getcpu") % (64 * _CORE_SET_WORDS)
    bit = v.value(f"shl i64 1, {core % 64}")
    before = v.value(f"atomicrmw or ptr {taken + core // 64}, i64 {bit} acq_rel")
    return v.compare(Affine.of(v, v.value(f"and i64 {before}, {bit}")), "!=", 0)


def _move_to_free_core(v: Builder, layer: Pointer, taken: Pointer) -> None:
    """Briefly remove the taken cores from this thread's affinity. If no other core is allowed, nothing changes."""
    allowed, free = v.stack(_CORE_SET_WORDS), v.stack(_CORE_SET_WORDS)
    whose = f"i32 0, i64 {8 * _CORE_SET_WORDS}"
    for _ in v.when(v.compare(_call(v, layer, "sched_getaffinity", f"{whose}, ptr {allowed}"), "==", 0)):
        with v.loop(_CORE_SET_WORDS) as word:
            others = v.value(f"xor i64 {atomic_load(v, taken + word)}, -1")
            free[word] = Affine.of(v, v.value(f"and i64 {allowed[word]}, {others}"))
        for cores in (free, allowed):
            _call(v, layer, "sched_setaffinity", f"{whose}, ptr {cores}")


def _call(v: Builder, layer: Pointer, function: str, arguments: str = "") -> Affine:
    """Call one of the `OPENMP_FUNCTIONS` that return an int. An error's -1 comes back as 2**32 - 1."""
    result = v.value(f"call i32 {layer.follow(OPENMP_FUNCTIONS.index(function), 'i8')}({arguments})")
    return Affine.of(v, v.value(f"zext i32 {result} to i64"))


def _start_numba(v: Builder, layer: Pointer, context: Pointer, team: Affine) -> None:
    parallel_for, get_threads, set_threads = (layer.follow(n, "i8") for n in range(3))
    loop = v.stack(3)
    # The layer splits a ufunc's loop among threads. A loop over bytes from address 0 tells each thread its number.
    loop[0], loop[1], loop[2] = 0, team, 1
    mask = v.value(f"call i32 {get_threads}()")  # The layer overwrites the caller's thread count.
    arguments = f"ptr {loop}, ptr {loop + 1}, ptr {loop + 2}, ptr {context}, i64 0, i64 1, i64 {team}"
    v.do(f"call void {parallel_for}(ptr @numba_share, {arguments})")
    v.do(f"call void {set_threads}(i32 {mask})")


def _emit_numba_share(isa: Isa) -> Builder:
    v = Builder("numba_share", ["ptr %first", "ptr %length", "ptr %strides", "ptr %context"], isa)
    first, length, context = (Pointer(v, name, "i64") for name in ("%first", "%length", "%context"))
    with v.loop(first[0], v.minimum(first[0] + length[0], context[5])) as number:
        _work(v, context, number)
    return v


def _work(v: Builder, context: Pointer, number: Int) -> None:
    steps, counters = context.follow(1, "i8"), context.follow(3, "i8")
    arguments = f"ptr {steps}, i64 {context[2]}, ptr {counters}, i64 {context[4]}, i64 {number}, i64 {context[5]}"
    v.do(f"call void {context.follow(0, 'i8')}({arguments})")
