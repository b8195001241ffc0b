"""The thread count and allocations keep to affinity and to a container's quotas."""

import os

import pytest
from support.processes import run

import dnnl_runtime as dnnl
from dnnl_runtime.device import resources


@pytest.fixture
def system(monkeypatch, tmp_path):
    """Writes the files of a machine with 16 cores."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        dnnl.set_num_threads(None)
        resources.available_memory.cache_clear()

    with monkeypatch.context() as patch:
        patch.setattr(resources, "_ROOT", tmp_path)
        patch.setattr(os, "sched_getaffinity", lambda process: range(16), raising=False)
        patch.delenv("OMP_NUM_THREADS", raising=False)
        yield write
    write({})


def version_1(quota):
    files = {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": "100000"}
    groups = {"proc/self/cgroup": "4:memory:/other\n3:cpu,cpuacct:/docker/hidden\n0::/"}
    return groups | {f"sys/fs/cgroup/cpu/{name}": text for name, text in files.items()}


def version_2(own, parent):
    return {
        "proc/self/cgroup": "0::/pod/app",
        "sys/fs/cgroup/pod/app/cpu.max": own,
        "sys/fs/cgroup/pod/cpu.max": parent,
    }


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        (version_1("-1"), 16),
        (version_1("300000"), 3),
        (version_2("max 100000", "max 100000"), 16),
        (version_2("250000 100000", "max 100000"), 3),
        (version_2("800000 100000", "1000 100000"), 1),
        (version_2("6400000 100000", "nonsense"), 16),
    ],
)
def test_the_thread_count_keeps_to_a_quota(system, files, cores):
    system(files)
    assert dnnl.get_num_threads() == cores
    dnnl.set_num_threads(5)
    assert dnnl.get_num_threads() == min(cores, 5)


@pytest.mark.parametrize(("text", "threads"), [("3", 3), ("4,2", 4), ("99", 16), ("0", 16), ("many", 16)])
def test_the_default_thread_count_follows_openmp(system, monkeypatch, text, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    system({})
    assert dnnl.get_num_threads() == threads


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_a_process_pinned_to_one_core_starts_no_threads():
    script = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        dnnl.set_num_threads(None)
        multiply()
        print(dnnl.get_num_threads(), "numba" in sys.modules)
    """
    assert run(script) == "1 False\n"


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/app", "sys/fs/cgroup/app/memory.max": "1000000", "sys/fs/cgroup/memory.max": "max"},
        {"proc/self/cgroup": "4:memory:/app", "sys/fs/cgroup/memory/app/memory.limit_in_bytes": "1000000"},
    ],
)
def test_an_allocation_keeps_to_a_quota(system, files):
    system(files)
    assert dnnl.Memory(dnnl.MemoryDesc((1_000_000,), "u8")).storage.nbytes == 1_000_000
    with pytest.raises(dnnl.DeviceError, match=r"1,000,001 bytes .* there are 1,000,000"):
        dnnl.Memory(dnnl.MemoryDesc((1_000_001,), "u8"))
