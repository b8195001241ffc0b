"""Memory planning: tensors that are never alive together share bytes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from dnnl_runtime.api import Memory
from dnnl_runtime.layout import MemoryDesc

Key = TypeVar("Key", bound=Hashable)

ALIGNMENT = 256  # Enough for any device's widest load.


class _Tenant(NamedTuple):
    nbytes: int
    first: int
    last: int


class Arena(Generic[Key]):
    """A place in one buffer for each tensor, given the bytes that each step needs of each."""

    def __init__(self, steps: Iterable[Mapping[Key, int]]) -> None:
        tenants: dict[Key, _Tenant] = {}
        for now, needs in enumerate(steps):
            for key, nbytes in needs.items():
                known = tenants.get(key, _Tenant(0, now, now))
                tenants[key] = _Tenant(max(known.nbytes, -(-nbytes // ALIGNMENT) * ALIGNMENT), known.first, now)
        self._offsets: dict[Key, int] = {}
        # Largest first, each into the lowest gap that is free for as long as it lives.
        for key, (nbytes, first, last) in sorted(tenants.items(), key=lambda item: -item[1].nbytes):
            taken = sorted(
                (start, start + tenants[other].nbytes)
                for other, start in self._offsets.items()
                if tenants[other].first <= last and first <= tenants[other].last
            )
            offset = 0
            for start, end in taken:
                if offset + nbytes > start:
                    offset = max(offset, end)
            self._offsets[key] = offset
        self.nbytes = max((offset + tenants[key].nbytes for key, offset in self._offsets.items()), default=0)

    def place(self, key: Key, desc: MemoryDesc, buffer: Memory) -> Memory:
        """The tensor within a u8 `buffer` of this arena's size."""
        start = (buffer.desc.offset0 + self._offsets[key]) * 8 // desc.dtype.bits
        return Memory(desc.at_offset(start), buffer.engine, buffer=buffer)
