"""Objects that live in processes of their own, so that several can compile at once and fail alone."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_made: list[Any] = []


class SideProcess:
    """It holds what `make` returns. The future `ready` ends when that is made."""

    def __init__(self, make: Callable[..., object], *arguments: object) -> None:
        self._pool = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))
        self._pid = self._pool.submit(os.getpid)
        self.ready = self._latest = self._pool.submit(_make, make, *arguments)

    def ask(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        self._latest = self._pool.submit(_ask, method, *arguments)
        return self._latest.result(timeout)

    def close(self) -> None:
        """A process that is still at work is ended."""
        if not self._latest.done():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid.result(), signal.SIGTERM)
        self._pool.shutdown()


@contextlib.contextmanager
def _errors_as_text() -> Iterator[None]:
    """Some errors, such as Dynamo's, cannot be pickled."""
    try:
        yield
    except Exception:
        raise RuntimeError(traceback.format_exc()) from None


def _make(make: Callable[..., object], *arguments: object) -> None:
    with _errors_as_text():
        _made.append(make(*arguments))


def _ask(method: str, *arguments: object) -> Any:
    with _errors_as_text():
        return getattr(_made[0], method)(*arguments)
