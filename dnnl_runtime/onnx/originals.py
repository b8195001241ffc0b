"""Keeps a model's original weights on disk. Kernels read packed copies, but a later compilation may need these."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from dnnl_runtime.dispatch.disk_cache import cache_dir
from dnnl_runtime.files import parked
from dnnl_runtime.onnx.definition import Body

_LEAST_BYTES, _LEAST_TOTAL_BYTES = 1 << 14, 1 << 22


def park_weights(body: Body) -> None:
    """Move the large arrays of a newly read body to a mapped file. If that fails, they stay in memory."""
    places = list(_large_arrays(body))
    if sum(holder[name].nbytes for holder, name in places) >= _LEAST_TOTAL_BYTES:
        with contextlib.suppress(OSError, RuntimeError):  # RuntimeError means that there is no home folder.
            (folder := cache_dir()).mkdir(mode=0o700, parents=True, exist_ok=True)
            copies = parked([holder[name] for holder, name in places], folder)
            for (holder, name), copy in zip(places, copies, strict=True):
                holder[name] = copy


def _large_arrays(body: Body) -> Iterator[tuple[dict[str, Any], str]]:
    for holder in (body.constants, *(node.attrs for node in body.nodes)):
        for name, value in holder.items():
            if isinstance(value, Body):
                yield from _large_arrays(value)
            elif isinstance(value, np.ndarray) and value.nbytes >= _LEAST_BYTES:
                yield cast(dict[str, Any], holder), name
