"""Pickling of compiled graphs. Kernels and packed weights suit one machine, so a pickle holds only their source."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api.memory import row_major
from dnnl_runtime.dispatch import Overrides
from dnnl_runtime.errors import check

T = TypeVar("T")


class Origin:
    """The conditions of a compilation: the order of implementations, and checksums of the caller's arrays."""

    def __init__(self, borrowed: Mapping[int, NDArray[Any]] | None = None) -> None:
        self.overrides, self._borrowed = Overrides().in_effect(), borrowed or {}
        self._checksums = {id: _checksum(array) for id, array in self._borrowed.items()}

    def check_intact(self, verb: str) -> None:
        for id, array in self._borrowed.items():
            is_intact = _checksum(array) == self._checksums[id]
            check(is_intact, f"cannot {verb} the graph: the array of constant {id} has changed since it was compiled")

    def reduced(self, compile: Callable[..., object], *arguments: object) -> tuple[Any, ...]:
        """Return a value for `__reduce__`, so that loading the pickle calls `compile` with the same overrides."""
        return _compiled_again, (self.overrides, compile, arguments)


def _compiled_again(overrides: Overrides, compile: Callable[..., T], arguments: tuple[object, ...]) -> T:
    with overrides.as_defaults():
        return compile(*arguments)


def _checksum(array: NDArray[Any]) -> int:
    return zlib.crc32(row_major(array).reshape(-1).view(np.uint8).data)
