"""The files of a model: its own, and those beside it that hold its external data."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from dnnl_runtime.device import check_room
from dnnl_runtime.errors import InvalidArguments, check

if TYPE_CHECKING:
    from dnnl_runtime.graph.building.folding import Array


Signature: TypeAlias = tuple[int, ...]

OWN_FILE = "<the model's file>"
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


def signature_of(path: str | Path) -> Signature | None:
    """Return a value that changes with any write to the file, even one that restores its modification time.

    Return None if the file changed so recently that another write could get the same time stamp.
    """
    now, status = time.time_ns(), os.stat(path)
    if sys.platform == "win32":  # On Windows `st_ctime` is the creation time, so the content is hashed.
        with open(path, "rb") as file:
            return status.st_ino, status.st_size, int.from_bytes(hashlib.file_digest(file, "sha256").digest())
    tick = _FINE_TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
    is_settled = now - status.st_ctime_ns > tick
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if is_settled else None


class ModelFiles:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self._bytes_read = Path(path).absolute(), 0
        self.signatures: dict[str, Signature | None] = {}
        """The signature of each file before it was read, by the name that led to it, which may be a link."""
        self.versions: dict[Path, tuple[int, int]] = {}
        """The size and modification time of each file that has been read."""

    def size_of(self, path: Path, link: Path | None = None) -> int:
        """Return a file's size, and record its signature and version."""
        if (name := str(link or path)) not in self.signatures:
            self.signatures[name] = signature_of(path)
        status = path.stat()
        self.versions.setdefault(path, (status.st_size, status.st_mtime_ns))
        return status.st_size

    def read(self, what: str, fields: Mapping[str, str], nbytes: int) -> Array:
        """Read the bytes that a tensor's `external_data` fields refer to."""
        location, offset = fields.get("location", ""), str(fields.get("offset", "0"))
        length = fields.get("length", str(nbytes))
        check(offset.isdecimal() and len(offset) < 20, f"{what} at the offset {offset!r}, expected a number of bytes")
        check(length == str(nbytes), f"{what} with the length {length}, but its dims take {nbytes} bytes")
        path = self.path if location == OWN_FILE else self._beside(what, location)
        try:
            check(path.is_file(), f"{what}, but there is no such file beside the model")
            size = self.size_of(path, None if location == OWN_FILE else self.path.parent / location)
            check(int(offset) + nbytes <= size, f"{what} up to byte {int(offset) + nbytes}, but that file has {size}")
            self._bytes_read += nbytes  # The total is checked, since any number of tensors may refer to the same bytes.
            check_room(self._bytes_read)
            return np.fromfile(path, np.uint8, nbytes, offset=int(offset))
        except OSError as error:
            raise InvalidArguments(f"{what}, which cannot be read: {error.strerror or error}") from None

    def _beside(self, what: str, location: str) -> Path:
        """Resolve the location of external data, and refuse one outside the model's folder.

        A model must not be able to read arbitrary files. The exception is a model hub's cache, in which both the model
        and its data are links into other folders.
        """
        outside = f"{what}, which is not inside the model's folder"
        check(isinstance(location, str) and location and "\0" not in location, f"{what}, which is not a file name")
        check(is_relative_name(location), outside)
        path = _real(link := self.path.parent / location)
        is_near = path.is_relative_to(_real(self.path.parent)) or path.parent == _real(self.path).parent
        check(is_near or _are_blobs_of_one_model(self.path, link), outside)
        return path


def is_relative_name(location: object) -> bool:
    """Whether `location` stays within a folder: it is relative and has no "..". Links are not examined."""
    if not isinstance(location, str) or "\0" in location or not (path := Path(location)).parts:
        return False
    return not path.anchor and ".." not in path.parts


def _are_blobs_of_one_model(model: Path, data: Path) -> bool:
    """Whether both files are links into the same repository of a hub's cache.

    A snapshot links to `CACHE/REPOSITORY/blobs`, whose large files link on to the shared `CACHE/blobs/xx`.
    """
    if not (os.path.islink(model) and os.path.islink(data)):
        return False
    own, other = (_store(_real((link.parent / link.readlink()).parent)) for link in (model, data))
    return own == other and own.name == "blobs" and _store(_real(data).parent) in (own, own.parent.parent / "blobs")


def _store(folder: Path) -> Path:
    """Return the root of a blob store, which may sort blobs into folders by the first two digits of their hashes."""
    return folder.parent if re.fullmatch("[0-9a-f]{2}", folder.name) else folder


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
