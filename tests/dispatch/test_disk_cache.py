import os

import pytest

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
    cache = DiskCache("code", capacity_bytes=1500)
    cache.put(b"new", bytes(1000))
    assert cache.get(b"old") is None and cache.get(b"new") == bytes(1000)
