"""Python threads, child processes, and other libraries in the same process."""

import ctypes.util
import os
import sys

import pytest
from support.processes import run


@pytest.mark.parametrize(("layer", "module"), [("omp", "omppool"), ("tbb", "tbbpool"), ("workqueue", "workqueue")])
def test_eight_threads_share_and_create_primitives(layer, module):
    script = f"""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        try:
            import numba.np.ufunc.{module}
        except ImportError:
            sys.exit(print("absent"))

        def product(size):  # Its weights go through the scratchpad.
            desc = dnnl.MemoryDesc((size, size))
            return dnnl.Primitive(dnnl.matmul("cpu", desc, desc.permute_axes((1, 0)), desc))

        def work(number):
            together.wait()
            for turn in range(12):
                primitive = shared if turn % 2 else product(190 + (number + turn) % 5)
                a = np.random.default_rng([number, turn]).integers(9, size=primitive.pd.desc("src").dims).astype("f")
                src, weights, dst = map(dnnl.asmemory, (a, a.T, np.zeros_like(a)))
                primitive.execute(stream, src=src, weights=weights, dst=dst)
                assert np.array_equal(dst.numpy(), a @ a.T)

        sys.setswitchinterval(1e-5)
        dnnl.primitive_cache.set_capacity(2)  # Code is unloaded while other code runs.
        shared, stream, together = product(200), dnnl.Stream(), threading.Barrier(8)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        print(numba.threading_layer() if dnnl.get_num_threads() > 1 else "absent")
    """
    libraries = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), f"{sys.prefix}/lib"]))  # TBB's wheel.
    used = run(script, NUMBA_THREADING_LAYER=layer, LD_LIBRARY_PATH=libraries)
    if used == "absent\n":
        pytest.skip(f"Numba's {layer} layer is not installed, or there is one core")
    assert used == f"{layer}\n"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux's affinities")
def test_workers_that_meet_the_caller_on_its_core_keep_their_affinity():
    script = """
        import os
        multiply()
        cores = os.sched_getaffinity(0)
        workers = [thread for thread in map(int, os.listdir("/proc/self/task")) if thread != os.getpid()]
        os.sched_setaffinity(0, {min(cores)})
        for allowed in [{min(cores)}, cores] * 5:
            for thread in workers:
                os.sched_setaffinity(thread, allowed)
            multiply()
            assert all(os.sched_getaffinity(thread) == allowed for thread in workers)
        print(os.sched_getaffinity(0) == {min(cores)})
    """
    assert run(script) == "True\n"


@pytest.mark.parametrize("layer", ["", "default", "workqueue"])
def test_a_child_forked_after_use_keeps_working(layer):
    script = """
        import multiprocessing
        multiply()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(len(pool.map_async(multiply, [300, 200]).get(timeout=120)))
        multiply()
    """
    assert run(script, NUMBA_THREADING_LAYER=layer) == "2\n"


def test_a_child_forked_while_another_thread_compiles_can_compile(tmp_path):
    script = """
        import itertools, os, signal, threading, time

        def compile_until_done():
            for size in itertools.takewhile(lambda _: not done.is_set(), itertools.count(9)):
                multiply(size)

        multiply(8)  # Imports come first.
        done, thread = threading.Event(), threading.Thread(target=compile_until_done)
        thread.start()
        for turn in range(FORKS):
            time.sleep(turn % 7 / 300)
            if not (child := os.fork()):
                signal.alarm(60)
                multiply(2 + turn % 6)
                os._exit(0)
            print(os.waitpid(child, 0)[1])
        done.set()
    """
    assert run(script.replace("FORKS", "8"), DNNL_CACHE_DIR=str(tmp_path)).split() == ["0"] * 8


def test_the_program_still_chooses_how_processes_start():
    script = "import multiprocessing as m; multiply(); m.set_start_method('spawn'); print(m.get_start_method())"
    assert run(script) == "spawn\n"


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GNU OpenMP")
def test_a_child_that_is_first_to_compute_uses_threads_unless_its_parent_did():
    script = """
        import ctypes, multiprocessing

        def start_openmp():
            nothing = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p)
            ctypes.CDLL("libgomp.so.1").GOMP_parallel(nothing, None, 2, 0)

        def uses_threads(*works):
            for work in works:
                work()
            return sys.modules["dnnl_cpu_numba.runtime.threads"]._driver.cache_info().misses > 0

        def in_child(*works):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply_async(uses_threads, works).get(timeout=120)

        print(in_child(start_openmp, multiply) == (dnnl.get_num_threads() > 1))
        start_openmp()
        print(in_child(multiply))
        multiply(8)  # From now on the plugin sees each fork.
        print(in_child(multiply))
    """
    assert run(script).split() == ["True", "False", "False"]


def test_beside_pytorch():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        multiply()  # The tests of the backend have it the other way round.
        import torch
        threads = torch.get_num_threads()

        def theirs():
            assert (torch.ones(300, 300) @ torch.ones(300, 300)).eq(300).all()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda work: work(), [theirs, multiply] * 6))
        theirs(), multiply(), theirs()
        print(torch.get_num_threads() == threads)
    """
    assert run(script) == "True\n"
