"""Stores compiled programs in a saved file, and decides whether stored programs can run here.

A program is valid only for the code that made it, on the same kind of device, so it is stored as a pickle of that
code's classes. For other machines and releases the file also holds the model's source, as JSON and arrays.
"""

from __future__ import annotations

import io
import itertools
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dnnl_runtime.api import Engine
from dnnl_runtime.archive import Archive, ArchiveWriter, Json
from dnnl_runtime.device import HostStorage, Kernel, Storage
from dnnl_runtime.dispatch import Overrides, installation
from dnnl_runtime.errors import Error, check
from dnnl_runtime.files import replacing
from dnnl_runtime.graph.backends.numerics import Numerics
from dnnl_runtime.graph.running.executable import Settings


def save_as(path: str | os.PathLike[str], write: Callable[[BinaryIO], None]) -> None:
    check(isinstance(path, str | os.PathLike), f"expected the path of a file, got a {type(path).__name__}")
    with replacing(Path(path)) as file:
        write(file)


def common_header(writer: ArchiveWriter, settings: Settings, overrides: Overrides, programs: object | None) -> Json:
    """Write the programs, and return the header with them and the options. Every kernel must be `is_picklable`."""
    engine, (precision, fpmath, deterministic) = settings.engine, settings.numerics
    options = {"fallback": settings.fallback, "policy": settings.policy, "blocked_layouts": settings.blocked_layouts}
    return {
        "engine": f"{engine.kind}:{engine.index or 0}",
        "options": options | {"precision": precision, "fpmath": fpmath, "deterministic": deterministic},
        "overrides": overrides,
        "programs": None if programs is None else _written(writer, engine, programs),
    }


def stored_settings(header: Json, engine: Engine) -> Settings:
    options = header["options"]
    numerics = Numerics.parse(options["precision"], options["fpmath"], options["deterministic"])
    return Settings(engine, options["fallback"], options["policy"], options["blocked_layouts"], numerics)


def stored_overrides(header: Json, engine: Engine) -> Overrides:
    """Return the saved overrides, or none if they were saved for another kind of engine."""
    order, skip, strict = header["overrides"] if header["engine"].startswith(f"{engine.kind}:") else [None] * 3
    return Overrides(None if order is None else tuple(order), None if skip is None else tuple(skip), strict)


def stored_programs(archive: Archive, engine: Engine) -> Any:
    """Return the programs that were given to `common_header`, or None if they cannot run here."""
    stored = archive.header["programs"]
    if stored is None or stored["machine"] != machine(engine) or not are_unchanged(stored["packages"]):
        return None
    if Overrides().in_effect() != stored_overrides(archive.header, engine):
        return None
    try:
        return _Unpickler(archive, stored, engine).load()
    except (Error, ImportError):  # A plugin has refused its code for this device, or lacks a library.
        return None


def machine(engine: Engine) -> Json:
    return [engine.device.identity, sys.implementation.cache_tag, installation.variables()]


def are_unchanged(packages: Mapping[str, str | None]) -> bool:
    return all(digest and installation.source_digest(name) == digest for name, digest in packages.items())


def _written(writer: ArchiveWriter, engine: Engine, programs: object) -> Json:
    image = io.BytesIO()
    pickler = _Pickler(image, engine)
    pickler.dump(programs)
    return {
        "machine": machine(engine),
        "packages": {name: installation.source_digest(name) for name in sorted(pickler.packages)},
        "pickle": writer.add(image.getvalue()),
        "constants": [[writer.add(part, is_hot=True) for part in _parts(storage)] for storage in pickler.constants],
    }


def _parts(storage: Storage) -> list[Any]:
    """Return each constant apart, so that the file holds one that equals the model's own weights only once."""
    if isinstance(storage, HostStorage):
        return [storage.data]
    storage.read(0, content := np.empty(storage.nbytes, np.uint8))
    return np.split(content, storage.joints)


class _Pickler(pickle.Pickler):
    def __init__(self, file: BinaryIO, engine: Engine) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._engine, self.packages, self.constants = engine, {"dnnl_runtime"}, dict[Storage, int]()

    def persistent_id(self, value: object) -> str | int | None:
        if type(value) in (int, str, tuple, list):
            return None
        if isinstance(value, Storage):
            return self.constants.setdefault(value, len(self.constants))
        if isinstance(value, Kernel):
            self.packages.add(type(value).__module__.partition(".")[0])
        return "engine" if value is self._engine else "device" if value is self._engine.device else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: Archive, stored: Json, engine: Engine) -> None:
        super().__init__(io.BytesIO(archive.blob(stored["pickle"]).tobytes()))
        self._archive, self._blobs, self._engine = archive, stored["constants"], engine
        self._storages: dict[tuple[int, ...], Storage] = {}

    def persistent_load(self, key: str | int) -> object:
        if isinstance(key, str):
            return self._engine if key == "engine" else self._engine.device
        if (numbers := tuple(self._blobs[key])) not in self._storages:
            self._storages[numbers] = self._storage([*map(self._archive.blob, numbers)])
        return self._storages[numbers]

    def _storage(self, parts: list[Any]) -> Storage:
        content = np.concatenate(parts) if parts[1:] else parts[0]
        if self._engine.is_host:
            return HostStorage(content)
        storage = self._engine.device.allocate(content.size)
        storage.write(0, content)
        storage.joints = list(itertools.accumulate(part.size for part in parts[:-1]))
        return storage
