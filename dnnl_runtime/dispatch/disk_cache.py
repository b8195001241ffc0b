"""Compiled code on disk. A cache that is damaged, full or read-only costs time and nothing else."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32
_TRIM_EVERY = 256


def cache_dir() -> Path:
    """`DNNL_CACHE_DIR`, or the user's cache folder."""
    return Path(os.environ.get("DNNL_CACHE_DIR") or platformdirs.user_cache_dir("dnnl_runtime")).expanduser()


class DiskCache:
    """Bytes by key, in a folder of `cache_dir()`. The key must hold everything that shapes the value."""

    def __init__(self, name: str, capacity_bytes: int = 512 << 20) -> None:
        self._name, self._capacity = name, capacity_bytes
        self._writes = 0

    def get(self, key: bytes) -> bytes | None:
        try:
            path = self._path(key)
            entry = path.read_bytes()
        except OSError:
            return None
        checksum, value = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
        return value if checksum == _checksum(path, value) else None

    def put(self, key: bytes, value: bytes) -> None:
        path = self._path(key)
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, temporary = tempfile.mkstemp(dir=path.parent, suffix=".part")
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(_checksum(path, value) + value)
                os.replace(temporary, path)
            finally:
                Path(temporary).unlink(missing_ok=True)
            if self._writes % _TRIM_EVERY == 0:
                self._drop_oldest(path.parent)
            self._writes += 1

    def _path(self, key: bytes) -> Path:
        return cache_dir() / self._name / hashlib.sha256(key).hexdigest()

    def _drop_oldest(self, folder: Path) -> None:
        kept = 0
        for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
            kept += entry.stat().st_size
            if kept > self._capacity:
                os.unlink(entry.path)


def _checksum(path: Path, value: bytes) -> bytes:
    """It covers the file's name too, so an entry copied over another is refused."""
    return hashlib.sha256(path.name.encode() + value).digest()
