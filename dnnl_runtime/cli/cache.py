"""`dnnl cache`."""

from __future__ import annotations

import contextlib
from collections import Counter
from pathlib import Path

from dnnl_runtime.cli.terminal import show, show_json, show_table
from dnnl_runtime.dispatch import cache_dir
from dnnl_runtime.errors import Error

_ENTRIES = "*/" + "[0-9a-f]" * 64  # DNNL_CACHE_DIR may hold other files too.


def show_cache(*, as_json: bool) -> None:
    counts, sizes = Counter[str](), Counter[str]()
    for entry in _entries():
        with contextlib.suppress(FileNotFoundError):  # Another process may be trimming the cache.
            sizes[entry.parent.name] += entry.stat().st_size
            counts[entry.parent.name] += 1
    if as_json:
        show_json([{"folder": cache_dir() / name, "entries": counts[name], "bytes": sizes[name]} for name in counts])
    elif counts:
        rows = [(f"{counts[name]:,}", f"{sizes[name] / 2**20:.1f}", str(cache_dir() / name)) for name in counts]
        show_table(("entries", "MiB", "folder"), rows, numeric=2)
    else:
        show(f"there is no compiled code in {cache_dir()}")


def clear_cache() -> None:
    for entry in _entries():
        try:
            entry.unlink(missing_ok=True)
        except OSError as error:
            raise Error(f"cannot delete {entry}: {error.strerror}") from None


def _entries() -> list[Path]:
    return sorted(cache_dir().glob(_ENTRIES))
