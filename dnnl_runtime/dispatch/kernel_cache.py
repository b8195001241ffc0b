"""The primitive cache: an LRU cache of the kernels that this process has built."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from dnnl_runtime.device import Kernel
from dnnl_runtime.dispatch.environment import onednn_variable
from dnnl_runtime.errors import check
from dnnl_runtime.layout import integer
from dnnl_runtime.locks import cached_property, new_lock

DEFAULT_CAPACITY = 1024


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    size: int
    capacity: int


class KernelCache:
    """A thread-safe LRU cache of kernels. `ONEDNN_PRIMITIVE_CACHE_CAPACITY` sets its initial capacity."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._kernels: OrderedDict[Hashable, Kernel] = OrderedDict()
        self._hits = self._misses = 0
        self.revision = object()
        """A token that `clear` replaces, so that other caches which hold kernels are invalidated too."""

    @cached_property
    def _capacity(self) -> int:
        variable, text = onednn_variable("PRIMITIVE_CACHE_CAPACITY", str(DEFAULT_CAPACITY))
        check(re.fullmatch("[0-9]{1,18}", text), f"{variable} is {text!r}, expected a whole number, 0 or more")
        return int(text)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kernels

    def get(self, key: Hashable, build: Callable[[], Kernel]) -> Kernel:
        with self._lock:
            if key in self._kernels:
                self._hits += 1
                self._kernels.move_to_end(key)
                return self._kernels[key]
            self._misses += 1
        kernel = build()  # Outside the lock, so that other threads' hits do not wait for a compiler.
        with self._lock:
            kernel = self._kernels.setdefault(key, kernel)
            self._trim()
        return kernel

    def info(self) -> CacheInfo:
        with self._lock:
            return CacheInfo(self._hits, self._misses, len(self._kernels), self._capacity)

    def set_capacity(self, capacity: int) -> None:
        """Keep at most this many kernels; 0 turns the cache off."""
        check(integer("capacity", capacity) >= 0, f"capacity is {capacity}, expected 0 or more")
        with self._lock:
            self._capacity = capacity
            self._trim()

    def clear(self) -> None:
        with self._lock:
            self._kernels.clear()
            self._hits = self._misses = 0
            self.revision = object()

    def _trim(self) -> None:
        while len(self._kernels) > self._capacity:
            self._kernels.popitem(last=False)


primitive_cache = KernelCache()
