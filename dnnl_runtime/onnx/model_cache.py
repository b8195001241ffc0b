"""The disk cache of whole models. An entry is a saved model, plus a record of everything it was compiled from."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from typing import BinaryIO

from dnnl_runtime.archive import Archive, Json
from dnnl_runtime.dispatch import DiskCache, Overrides, default_fpmath, installation, registry, tuning, verbose
from dnnl_runtime.errors import Error, check
from dnnl_runtime.graph.running.executable import Settings
from dnnl_runtime.graph.running.saving import are_unchanged, machine, stored_programs
from dnnl_runtime.onnx.files import Signature, signature_of
from dnnl_runtime.onnx.saving import SavedDefinition

CAPACITY_VARIABLE = "DNNL_MODEL_CACHE_CAPACITY"
_DEFAULT_MIB = 2048


class CacheEntry:
    """The cache slot for one model file and set of options. If the files change, the slot's content is replaced."""

    def __init__(self, path: str | os.PathLike[str], settings: Settings, options: Json) -> None:
        mebibytes = os.environ.get(CAPACITY_VARIABLE, "").strip() or str(_DEFAULT_MIB)
        check(re.fullmatch("[0-9]{1,12}", mebibytes), f"{CAPACITY_VARIABLE} is {mebibytes!r}, expected a number of MiB")
        self._capacity, self._engine = int(mebibytes) << 20, settings.engine
        self._disk = DiskCache("models", self._capacity)
        self._request = [os.path.join(os.getcwd(), path), settings[1:], options, Overrides().in_effect()]
        self._key = self._current_key()

    def find(self) -> SavedDefinition | None:
        """Return the cached model if it is current. The verbose log disables this, so that it can show compilation."""
        if self._key is None or verbose.events or (file := self._disk.open(self._key)) is None:
            return None
        with file, contextlib.suppress(Error, OSError):
            archive = Archive(file)
            noted = archive.header.get("cached", {})
            if noted.get("key") == self._key.hex() and are_unchanged(noted["plugins"]):
                files = {path: tuple(each) for path, each in noted["files"].items()}
                is_current = all(signature_of(path) == each for path, each in files.items())
                if is_current and (programs := stored_programs(archive, self._engine)):
                    return SavedDefinition(archive, programs, files)
        return None

    def store(self, files: Mapping[str, Signature | None], write: Callable[[BinaryIO, Json], None]) -> None:
        """Store the model if it fits. `write` is called with the open file and extra entries for its header."""
        signatures = [each for each in files.values() if each]
        fits = 2 * sum(size for _, size, *_ in signatures) <= self._capacity  # It holds original and packed weights.
        if self._key is None or self._key != self._current_key() or len(signatures) < len(files) or not fits:
            return
        plugins = {each.package: installation.source_digest(each.package) for each in registry.plugins().values()}
        noted = {"cached": {"key": self._key.hex(), "files": files, "plugins": plugins}}
        if are_unchanged(plugins):
            with contextlib.suppress(Error):
                self._disk.write(self._key, lambda file: write(file, noted))

    def _current_key(self) -> bytes | None:
        """Compute the key. It is None if the cache is off, or if another process could not identify what is in use.

        For example, a plugin that was registered at run time has no stable identity.
        """
        core, engine = installation.source_digest("dnnl_runtime"), self._engine
        if not (self._capacity and core and registry.is_as_installed) or engine.index is None:
            return None
        state = [core, machine(engine), default_fpmath(), tuning.plans_of(engine.device), installation.distributions()]
        return hashlib.sha256(json.dumps([self._request, state], default=repr).encode()).digest()
