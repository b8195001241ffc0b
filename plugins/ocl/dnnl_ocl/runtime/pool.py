"""Pooled allocation. pyopencl's pools assume one in-order queue; this one waits for work on any number of queues."""

from __future__ import annotations

import collections
import gc
import threading
from collections.abc import Callable

import pyopencl as cl

from dnnl_ocl.capabilities import power_of_two_below
from dnnl_ocl.codegen.extents import ceil_div
from dnnl_ocl.runtime.storage import Allocation

_SMALLEST = 256
_SIZES_PER_DOUBLING = 8


class Pool:
    """Keeps up to `capacity` bytes of freed allocations, and reuses each once the device has finished with it."""

    def __init__(self, allocate: Callable[[int], object], *, largest: int, capacity: int) -> None:
        self._allocate, self._largest, self._capacity = allocate, largest, capacity
        self._lock = threading.Lock()
        self._returned: collections.deque[tuple[int, Allocation]] = collections.deque()
        self._idle: dict[Allocation, int] = {}
        """The size of each idle allocation, with the longest idle first."""

    def take(self, nbytes: int) -> Allocation:
        size = self._size_class(nbytes)
        with self._lock:
            self._collect()
            for allocation in reversed(self._idle):
                if self._idle[allocation] == size:
                    del self._idle[allocation]
                    return allocation
        try:
            return Allocation(self._allocate(size))
        except cl.Error:
            gc.collect()
            self.release()
            return Allocation(self._allocate(size))

    def give_back(self, nbytes: int, allocation: Allocation) -> None:
        """Return an allocation to the pool.

        Finalizers may call this at any point in any thread, so it takes no lock.
        """
        self._returned.append((self._size_class(nbytes), allocation))

    def release(self) -> None:
        """Return all idle allocations to the driver."""
        with self._lock:
            self._collect()
            self._idle.clear()

    def _collect(self) -> None:
        for _ in range(len(self._returned)):
            size, allocation = self._returned.popleft()
            if allocation.pending.events():
                self._returned.append((size, allocation))
            elif not allocation.is_shared:
                allocation.pending.forget_ended()
                self._idle[allocation] = size
        excess = sum(self._idle.values()) - self._capacity
        while excess > 0:
            excess -= self._idle.pop(next(iter(self._idle)))

    def _size_class(self, nbytes: int) -> int:
        step = max(power_of_two_below(nbytes) // _SIZES_PER_DOUBLING, _SMALLEST)
        return min(max(ceil_div(nbytes, step), 1) * step, self._largest)
