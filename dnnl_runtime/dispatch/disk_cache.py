"""Compiled code on disk. A cache that is damaged, full or read-only costs time and nothing else."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import platformdirs

FORMAT_VERSION = 1
_DIGEST_BYTES = 32
_BLOCK_BYTES = 4096  # What even the smallest file takes.
_SLACK = 16  # A process looks at the folder each time that it has written this fraction of the capacity.
_UNUSABLE = (OSError, RuntimeError)  # The latter is for a user without a home folder.


def cache_dir() -> Path:
    """`DNNL_CACHE_DIR`, or the user's cache folder."""
    return Path(os.environ.get("DNNL_CACHE_DIR") or platformdirs.user_cache_dir("dnnl_runtime")).expanduser()


class DiskCache:
    """Bytes by key, in a folder of `cache_dir()`. The key must hold everything that shapes the value."""

    def __init__(self, name: str, capacity_bytes: int = 512 << 20) -> None:
        self._name, self._capacity = name, capacity_bytes
        self._bytes_until_trim = 0

    def get(self, key: bytes) -> bytes | None:
        if (file := self.open(key)) is None:
            return None
        try:
            with file:
                checksum, value = file.read(_DIGEST_BYTES), file.read()
        except OSError:
            return None
        return value if checksum == _checksum(key, value) else None

    def put(self, key: bytes, value: bytes) -> None:
        self.write(key, lambda file: file.write(_checksum(key, value) + value))

    def open(self, key: bytes) -> BinaryIO | None:
        """What `write` stored, for an entry too large to copy. The caller checks it for damage, and closes it."""
        try:
            file = self._path(key).open("rb")
        except _UNUSABLE:
            return None
        if _is_trusted(os.fstat(file.fileno())):
            return file
        file.close()
        return None

    def write(self, key: bytes, fill: Callable[[BinaryIO], object]) -> None:
        """Store what a function writes to a file, with no checksum."""
        with contextlib.suppress(*_UNUSABLE):
            path = self._path(key)
            for folder in (cache_dir(), path.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._bytes_until_trim -= _on_disk(_replace(path, fill))
            if self._bytes_until_trim < 0:
                self._bytes_until_trim = self._capacity // _SLACK
                self._drop_oldest(path.parent)

    def _path(self, key: bytes) -> Path:
        return cache_dir() / self._name / hashlib.sha256(key).hexdigest()

    def _drop_oldest(self, folder: Path) -> None:
        """What a killed writer left goes the same way. Other processes may be dropping the same files."""
        files = []
        for entry in os.scandir(folder):
            with contextlib.suppress(OSError):
                files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        kept = 0
        for _, nbytes, path in sorted(files, reverse=True):
            kept += _on_disk(nbytes)
            if kept > self._capacity:
                with contextlib.suppress(OSError):
                    os.unlink(path)


def _replace(path: Path, fill: Callable[[BinaryIO], object]) -> int:
    """The new file's size. A reader finds the old file or the new one, which only its owner may read."""
    import tempfile  # Reading, which must be quick, does without it.

    handle, temporary = tempfile.mkstemp(dir=path.parent, suffix=".part")
    try:
        with os.fdopen(handle, "wb") as file:
            fill(file)
            nbytes = file.tell()
        os.replace(temporary, path)
        return nbytes
    finally:
        Path(temporary).unlink(missing_ok=True)


def _is_trusted(file: os.stat_result) -> bool:
    """Entries are machine code, and anyone can work out a checksum: none that another user could write may run."""
    if not hasattr(os, "geteuid"):
        return True
    return file.st_uid in (os.geteuid(), 0) and not file.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _on_disk(nbytes: int) -> int:
    return (nbytes // _BLOCK_BYTES + 1) * _BLOCK_BYTES


def _checksum(key: bytes, value: bytes) -> bytes:
    """It covers the format and the file's name too, so an entry of another release, or a copied one, is refused."""
    return hashlib.sha256(f"{FORMAT_VERSION} {hashlib.sha256(key).hexdigest()} ".encode() + value).digest()
