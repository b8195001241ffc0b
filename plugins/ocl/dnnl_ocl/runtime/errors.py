"""Translating the driver's errors into `DeviceError`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from dnnl_runtime import DeviceError

_is_forked = False


def _note_fork() -> None:
    global _is_forked
    _is_forked = True


if hasattr(os, "register_at_fork"):  # This module is first imported when the drivers are loaded.
    os.register_at_fork(after_in_child=_note_fork)


@contextmanager
def reporting(action: str) -> Iterator[None]:
    """Raise pyopencl's errors in the block as `DeviceError("cannot <action>: ...")`. Refuse to run after a fork."""
    if _is_forked:
        raise DeviceError(f"cannot {action}: OpenCL drivers do not survive a fork; start the process with 'spawn'")
    try:
        yield
    except cl.Error as error:
        raise DeviceError(f"cannot {action}: {error}") from None
