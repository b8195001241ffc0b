"""The files of a model: its own, and those beside it that hold its external data."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dnnl_runtime.device import check_room
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.building.folding import Array
from dnnl_runtime.onnx.skimming import OWN_FILE


class ModelFiles:
    def __init__(self, path: Path) -> None:
        self.path, self._bytes_read = path.absolute(), 0
        self.versions: dict[Path, tuple[int, int]] = {}
        """The size and the time of change of each file that has been read."""

    def size_of(self, path: Path) -> int:
        """It notes the file's version."""
        status = path.stat()
        self.versions.setdefault(path, (status.st_size, status.st_mtime_ns))
        return status.st_size

    def read(self, what: str, fields: Mapping[str, str], nbytes: int) -> Array:
        """The bytes that the fields of a tensor's `external_data` name."""
        location, offset = fields.get("location", ""), str(fields.get("offset", "0"))
        length = fields.get("length", str(nbytes))
        check(offset.isdecimal() and len(offset) < 20, f"{what} at the offset {offset!r}, expected a number of bytes")
        check(length == str(nbytes), f"{what} with the length {length}, but its dims take {nbytes} bytes")
        path = self.path if location == OWN_FILE else self._beside(what, location)
        try:
            check(path.is_file(), f"{what}, but there is no such file beside the model")
            size = self.size_of(path)
            check(int(offset) + nbytes <= size, f"{what} up to byte {int(offset) + nbytes}, but that file has {size}")
            self._bytes_read += nbytes  # Any number of tensors may name the same bytes.
            check_room(self._bytes_read)
            return np.fromfile(path, np.uint8, nbytes, offset=int(offset))
        except OSError as error:
            raise InvalidArguments(f"{what}, which cannot be read: {error.strerror or error}") from None

    def _beside(self, what: str, location: str) -> Path:
        """A model must not read any file it likes. A hub's cache links both model and data into one other folder."""
        outside = f"{what}, which is not inside the model's folder"
        check(isinstance(location, str) and location and "\0" not in location, f"{what}, which is not a file name")
        check(not Path(location).is_absolute() and ".." not in Path(location).parts, outside)
        path = Path(os.path.realpath(self.path.parent / location))
        is_inside = path.is_relative_to(os.path.realpath(self.path.parent))
        check(is_inside or path.parent == Path(os.path.realpath(self.path)).parent, outside)
        return path
