"""The driver's errors as ours."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from dnnl_runtime import DeviceError


@contextmanager
def reporting(action: str) -> Iterator[None]:
    """`action` completes "cannot ..."."""
    try:
        yield
    except cl.Error as error:
        raise DeviceError(f"cannot {action}: {error}") from None
