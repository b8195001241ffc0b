"""Fingerprints of the installed packages and settings that affect compiled code. It imports no plugin."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import sys
import time
from collections.abc import Iterator

from dnnl_runtime.importing import IMPORTED_AT_NS

_MOST_READ_BYTES = 1 << 20
_NEUTRAL_VARIABLES = ("CACHE", "VERBOSE", "TUNING_FILE", "IMPL_")
"""Parts of the names of variables that do not affect code, or whose effect is recorded separately."""


@functools.cache
def source_digest(package: str) -> str | None:
    """Return a hash of all files of a top-level package, wherever it is installed.

    Returns None if there is no such package, or if a file has changed since this process imported the core, since the
    process could then be running either version.
    """
    digest = hashlib.sha256()
    try:
        spec = importlib.util.find_spec(package)
        if spec is None or not (roots := spec.submodule_search_locations or [spec.origin or ""]):
            return None
        for root in roots:
            for path in _files(root) if os.path.isdir(root) else [root]:
                with open(path, "rb", buffering=0) as file:
                    status = os.fstat(file.fileno())
                    if IMPORTED_AT_NS < _last_change(status) <= time.time_ns():
                        return None
                    is_small = status.st_size <= _MOST_READ_BYTES
                    digest.update(repr((path.removeprefix(root), status.st_size)).encode())
                    digest.update(file.read(status.st_size) if is_small else str(status.st_mtime_ns).encode())
    except (OSError, ValueError):
        return None
    return digest.hexdigest()


def distributions() -> list[tuple[str, int]]:
    """Return the name and a timestamp of each distribution on `sys.path`.

    They stand in for the entry points, which would take longer to read than a saved model takes to load.
    """
    found = []
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(folder or ".")):
                if name.endswith((".dist-info", ".egg-info")):
                    found.append((name, _changed_at(os.path.join(folder, name, "entry_points.txt"))))
    return found


def variables() -> dict[str, str]:
    """Return the DNNL_ and ONEDNN_ variables that may affect code, such as a cap on the instruction set."""
    ours = (name for name in sorted(os.environ) if name.startswith(("DNNL_", "ONEDNN_")))
    return {name: os.environ[name] for name in ours if not any(part in name for part in _NEUTRAL_VARIABLES)}


def _files(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if not entry.name.startswith((".", "__pycache__")):
            yield from _files(entry.path) if entry.is_dir() else [entry.path]


def _last_change(status: os.stat_result) -> int:
    """Return when a file last changed. On Windows `st_ctime` is the time of creation, so it is not enough."""
    return max(status.st_ctime_ns, status.st_mtime_ns) if sys.platform == "win32" else status.st_ctime_ns


def _changed_at(path: str) -> int:
    try:
        return _last_change(os.stat(path))
    except OSError:
        return 0
