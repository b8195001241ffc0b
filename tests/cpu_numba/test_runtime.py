"""What the plugin asks of Numba, OpenMP and the disk cache."""

import ctypes.util

import pytest
from support.processes import run


def test_fewer_numba_threads_than_workers_finish_the_work():
    assert run("multiply(); print('right')", NUMBA_NUM_THREADS="1") == "right\n"


def test_numba_keeps_its_own_thread_count():
    assert run("import numba; numba.set_num_threads(1); multiply(); print(numba.get_num_threads())") == "1\n"


def test_small_work_starts_no_threads():
    script = "multiply(8); from dnnl_cpu_numba.runtime import threads; print(threads._driver.cache_info().misses)"
    assert run(script) == "0\n"


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GNU OpenMP")
@pytest.mark.parametrize("limit", ["1", "64"])
def test_openmp_does_the_work_without_numba_however_few_threads_it_grants(limit):
    assert run("multiply(); print('numba' in sys.modules)", OMP_THREAD_LIMIT=limit) == "False\n"


def test_code_comes_from_the_disk_cache_unless_it_is_damaged(tmp_path):
    script = """
        from dnnl_cpu_numba.runtime import jit
        compile, compiled = jit.optimize, []
        jit.optimize = lambda *arguments: compiled.append(1) or compile(*arguments)
        multiply(8)
        print(len(compiled))
    """
    assert int(run(script, DNNL_CACHE_DIR=str(tmp_path))) == 2  # The kernel and the scheduler.
    assert int(run(script, DNNL_CACHE_DIR=str(tmp_path))) == 0
    for entry in (tmp_path / "cpu_numba").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert int(run(script, DNNL_CACHE_DIR=str(tmp_path))) == 2


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GNU OpenMP")
def test_other_libraries_keep_their_openmp_thread_count():
    script = """
        import ctypes
        openmp = ctypes.CDLL("libgomp.so.1")
        openmp.omp_set_num_threads(37)
        multiply()
        print(openmp.omp_get_max_threads())
    """
    assert run(script) == "37\n"


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GNU OpenMP")
def test_a_library_that_comes_later_finds_no_nested_parallelism():
    assert run("multiply(); import ctypes; print(ctypes.CDLL('libgomp.so.1').omp_get_max_active_levels())") == "1\n"


def test_code_outlives_the_replacement_of_its_jit():
    script = """
        import gc
        from dnnl_cpu_numba.runtime import jit
        jit._LIBRARIES_PER_JIT = 1
        dnnl.primitive_cache.set_capacity(2)
        for size in (8, 9, 10, 9, 8):
            multiply(size)
            gc.collect()
        print(jit._jit.cache_info().misses)
    """
    assert int(run(script)) >= 4


def test_one_thread_does_the_work_if_the_counters_cannot_be_allocated():
    script = """
        from dnnl_cpu_numba.runtime.driver import ThreadDriver
        run = ThreadDriver.run
        ThreadDriver.run = lambda *arguments: run(*arguments[:-1], 2**55)  # A row for each of the team.
        multiply()
        print("right")
    """
    assert run(script) == "right\n"


def test_long_rows_fit_a_small_stack():
    script = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from dnnl_runtime import testing

        a, b, row = dnnl.MemoryDesc((4, 4), "u8"), dnnl.MemoryDesc((4, 200_000), "s8"), dnnl.MemoryDesc((2, 65_000))
        with dnnl.implementations(order=["cpu_numba:*"], strict=True):
            pds = dnnl.matmul("cpu", a, b, zero_points={"src": dnnl.Quant()}), dnnl.softmax_forward("cpu", row, axis=1)
        dnnl.set_num_threads(1)
        threading.stack_size(512 * 1024)
        print([len(each.faults) for each in ThreadPoolExecutor(1).map(testing.check, pds)])
    """
    assert run(script) == "[0, 0]\n"


def test_attention_of_wide_heads_leaves_its_caller_room_on_a_small_stack():
    script = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from dnnl_runtime import testing

        pds = [dnnl.attention("cpu", *[dnnl.MemoryDesc((1, 1, 200, features))] * 3) for features in (64, 128)]
        dnnl.set_num_threads(1)
        threading.stack_size(384 * 1024)
        print([len(each.faults) for each in ThreadPoolExecutor(1).map(testing.check, pds)])
    """
    assert run(script) == "[0, 0]\n"
