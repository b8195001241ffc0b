"""Threads, forks and the disk cache. What belongs to a whole process is tested in a new one."""

import ctypes.util
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import random_array

import dnnl_runtime as dnnl

PRELUDE = """
import sys
import numpy as np
import dnnl_runtime as dnnl

def multiply(size=300):
    a = np.arange(size * size, dtype=np.float32).reshape(size, size) % 7
    with dnnl.implementations(order=["cpu_numba:*"], strict=True):
        assert np.array_equal(dnnl.ops.matmul(a, a), np.einsum("ik,kj", a, a))
"""


def run(script, **environment):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_the_thread_count_does_not_change_a_bit(algorithm):
    x, w = random_array((2, 200, 20, 20)), random_array((80, 200, 3, 3))
    with_all = dnnl.ops.conv(x, w, padding=1, algorithm=algorithm)
    dnnl.set_num_threads(1)
    try:
        assert np.array_equal(dnnl.ops.conv(x, w, padding=1, algorithm=algorithm), with_all)
    finally:
        dnnl.set_num_threads(None)


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_several_threads_execute_at_once(layer):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            print(len(list(pool.map(multiply, [300, 301] * 8))))
    """
    assert run(script, NUMBA_THREADING_LAYER=layer) == "16\n"


def test_a_forked_child_computes_after_its_parent_started_threads():
    script = """
        import multiprocessing
        multiply()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(len(pool.map_async(multiply, [300, 200]).get(timeout=120)))
        multiply()
    """
    assert run(script) == "2\n"


def test_fewer_numba_threads_than_workers_finish_the_work():
    assert run("multiply(); print('right')", NUMBA_NUM_THREADS="1") == "right\n"


def test_numba_keeps_its_own_thread_count():
    assert run("import numba; numba.set_num_threads(1); multiply(); print(numba.get_num_threads())") == "1\n"


def test_small_work_starts_no_threads():
    assert run("multiply(8); print('numba' in sys.modules)") == "False\n"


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
