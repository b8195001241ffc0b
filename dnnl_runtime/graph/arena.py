"""Memory planning: tensors that are never alive together share bytes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from dnnl_runtime.api import Memory
from dnnl_runtime.graph.symbols import Sizes, hint
from dnnl_runtime.layout import MemoryDesc

Key = TypeVar("Key", bound=Hashable)

ALIGNMENT = 256  # Enough for any device's widest load.


class Placement(NamedTuple, Generic[Key]):
    offsets: Mapping[Key, int]
    nbytes: int

    def place(self, key: Key, desc: MemoryDesc, buffer: Memory) -> Memory:
        return Memory.from_storage(self.located(key, desc.at_offset(0), buffer), buffer.engine, buffer.storage)

    def located(self, key: Key, desc: MemoryDesc, buffer: Memory) -> MemoryDesc:
        """The tensor, or a view of it, within a u8 `buffer` of at least this size."""
        return desc.at_offset((buffer.desc.offset0 + self.offsets[key]) * 8 // desc.dtype.bits + desc.offset0)


class Arena(Generic[Key]):
    """An order for tensors in one buffer, given the bytes that each step needs of each. These may be symbols."""

    def __init__(self, steps: Iterable[Mapping[Key, int]]) -> None:
        self._nbytes: dict[Key, int] = {}
        first, last = dict[Key, int](), dict[Key, int]()
        for now, needs in enumerate(steps):
            self._nbytes |= needs
            last |= dict.fromkeys(needs, now)
            first |= {key: now for key in needs if key not in first}
        # Largest first, each into the lowest gap that is free for as long as it lives.
        spans: dict[Key, tuple[int, int]] = {}
        alive: dict[int, list[Key]] = defaultdict(list)
        for key in sorted(self._nbytes, key=lambda key: -hint(self._nbytes[key])):
            nbytes, life, offset = _aligned(max(hint(self._nbytes[key]), 1)), range(first[key], last[key] + 1), 0
            for start, end in sorted({spans[other] for now in life for other in alive[now]}):
                if offset + nbytes > start:
                    offset = max(offset, end)
            spans[key] = offset, offset + nbytes
            for now in life:
                alive[now].append(key)
        # With other sizes, each tensor stays above those that it lies on now.
        self._beneath: dict[Key, set[Key]] = {key: set() for key in sorted(spans, key=spans.__getitem__)}
        for together in alive.values():
            together.sort(key=spans.__getitem__)
            for lower, upper in itertools.pairwise(together):
                self._beneath[upper].add(lower)

    def placed(self, sizes: Sizes) -> Placement[Key]:
        offsets, ends = dict[Key, int](), dict[Key, int]()
        for key, beneath in self._beneath.items():
            offsets[key] = max(map(ends.__getitem__, beneath), default=0)
            ends[key] = offsets[key] + _aligned(sizes[self._nbytes[key]])
        return Placement(offsets, max(ends.values(), default=0))


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT
