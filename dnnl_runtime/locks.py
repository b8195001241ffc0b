"""Fork-safe locks. They are released in a forked child, where the threads that held them do not exist."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock(*, reentrant: bool = False) -> AbstractContextManager[bool]:
    """Make a lock that is released in a forked child. The data it guards must be consistent between statements."""
    lock = threading.RLock() if reentrant else threading.Lock()
    _locks.add(lock)
    return lock


class cached_property(functools.cached_property[T]):
    """`cached_property` without a lock, as in Python 3.12. Earlier versions have one that a fork could leave held."""

    if not TYPE_CHECKING:  # The base's overloads give the types.

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            value = vars(instance)[self.attrname] = self.func(instance)
            return value


def _open_all() -> None:
    for lock in _locks:
        lock._at_fork_reinit()  # As `logging` does; `release` would refuse another thread's reentrant lock.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_all)
