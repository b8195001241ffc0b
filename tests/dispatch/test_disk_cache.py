import errno
import os
import signal
import stat
import tempfile

import pytest
from support.processes import finish, run, start

from dnnl_runtime.dispatch import disk_cache
from dnnl_runtime.plugin import DiskCache


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("DNNL_CACHE_DIR", str(tmp_path))
    return tmp_path / "code"


def test_a_value_outlives_the_cache_object(folder):
    DiskCache("code").put(b"key", b"value")
    assert DiskCache("code").get(b"key") == b"value" and DiskCache("code").get(b"other") is None
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("damage", [lambda entry: b"", lambda entry: entry[:-1], lambda entry: entry[:-1] + b"?"])
def test_a_damaged_entry_is_a_miss(folder, damage):
    DiskCache("code").put(b"key", b"value")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert DiskCache("code").get(b"key") is None


def test_a_folder_that_cannot_be_made_costs_only_the_entry(folder):
    folder.write_text("a file in the way")
    DiskCache("code").put(b"key", b"value")
    assert DiskCache("code").get(b"key") is None


def test_the_oldest_entries_make_room(folder):
    DiskCache("code").put(b"old", bytes(1000))
    os.utime(next(folder.iterdir()), (0, 0))
    cache = DiskCache("code", capacity_bytes=5000)
    cache.put(b"new", bytes(1000))
    assert cache.get(b"old") is None and cache.get(b"new") == bytes(1000)


def test_one_process_cannot_outgrow_the_capacity(folder):
    cache = DiskCache("code", capacity_bytes=1 << 20)
    for number in range(100):
        cache.put(bytes([number]), bytes(50_000))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 17 << 16


def test_an_entry_of_another_key_or_format_is_a_miss(folder, monkeypatch):
    cache = DiskCache("code")
    cache.put(b"one", b"1")
    (first,) = folder.iterdir()
    cache.put(b"two", b"2")
    (second,) = set(folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    assert (cache.get(b"one"), cache.get(b"two")) == (b"1", None)
    monkeypatch.setattr(disk_cache, "FORMAT_VERSION", disk_cache.FORMAT_VERSION + 1)
    assert cache.get(b"one") is None


def test_only_the_user_has_access(monkeypatch, tmp_path):
    monkeypatch.setenv("DNNL_CACHE_DIR", str(root := tmp_path / "new"))
    DiskCache("code").put(b"key", b"value")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (root, *root.rglob("*"))] == [0o700, 0o700, 0o600]


def test_what_another_user_could_have_written_is_a_miss(folder, monkeypatch):
    DiskCache("code").put(b"key", b"value")
    (path,) = folder.iterdir()
    path.chmod(0o620)
    assert DiskCache("code").get(b"key") is None
    path.chmod(0o600)
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    else:
        os.chown(path, 1, -1)
    assert DiskCache("code").get(b"key") is None


def test_a_read_only_disk_still_serves(folder, monkeypatch):
    def refuse(**_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    DiskCache("code").put(b"old", b"value")
    monkeypatch.setattr(tempfile, "mkstemp", refuse)  # Permissions would not stop root.
    DiskCache("code").put(b"new", b"value")
    assert (DiskCache("code").get(b"old"), DiskCache("code").get(b"new")) == (b"value", None)


NO_ROOM = """
    import resource, signal
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    signal.signal(signal.SIGXFSZ, signal.{})
    multiply(8)
"""


def test_a_full_disk_leaves_the_right_result_and_no_file(folder):
    run(NO_ROOM.format("SIG_IGN"))
    assert not list((folder.parent / "cpu_numba").iterdir())


def test_processes_at_once_share_a_cache_in_which_a_writer_was_killed(folder):
    finish(start(NO_ROOM.format("SIG_DFL")), status=-signal.SIGXFSZ)
    (remains,) = (folder.parent / "cpu_numba").iterdir()
    assert remains.stat().st_size == 100
    script = """
        from dnnl_cpu_numba.runtime import jit
        jit.disk._capacity = 4 << 12  # So that each drops what the others are reading.
        for size in range(8, 14):
            multiply(size)
    """
    for process in [start(script) for _ in range(3)]:
        finish(process)
    assert not remains.exists()
