"""A disk cache for compiled code. If it is damaged, full or read-only, that costs time but causes no error."""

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
_BLOCK_BYTES = 4096  # Even the smallest file takes a whole block.
_SLACK = 16  # A process trims the folder each time it has written 1 / _SLACK of the capacity.
_UNUSABLE = (OSError, RuntimeError)  # RuntimeError is raised for a user without a home folder.


def cache_dir() -> Path:
    """Return the folder of the disk caches: `DNNL_CACHE_DIR`, or else the user's cache folder."""
    return Path(os.environ.get("DNNL_CACHE_DIR") or platformdirs.user_cache_dir("dnnl_runtime")).expanduser()


class DiskCache:
    """Stores bytes by key in a subfolder of `cache_dir()`. The key must cover everything that affects the value."""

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
        """Open an entry stored by `write`, or return None. The caller checks it for damage, and closes it."""
        try:
            file = self._path(key).open("rb")
        except _UNUSABLE:
            return None
        if _is_trusted(os.fstat(file.fileno())):
            return file
        file.close()
        return None

    def write(self, key: bytes, fill: Callable[[BinaryIO], object]) -> None:
        """Store what `fill` writes to a file, with no checksum. This suits entries that are too large to copy."""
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
        """Delete the oldest files beyond the capacity, including partial ones. Other processes may do so at once."""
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
    """Replace a file atomically with one that only its owner may read, and return the new size."""
    import tempfile  # Imported late, since reading must be quick and does not need it.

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
    """Whether no other user could have written the file. Entries are machine code, and a checksum can be forged."""
    if not hasattr(os, "geteuid"):
        return True
    return file.st_uid in (os.geteuid(), 0) and not file.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _on_disk(nbytes: int) -> int:
    return (nbytes // _BLOCK_BYTES + 1) * _BLOCK_BYTES


def _checksum(key: bytes, value: bytes) -> bytes:
    """Hash the value with the format and the file's name, so that another format or a copied file is rejected."""
    return hashlib.sha256(f"{FORMAT_VERSION} {hashlib.sha256(key).hexdigest()} ".encode() + value).digest()
