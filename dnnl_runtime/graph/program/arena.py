"""Memory planning: tensors that are never alive together share bytes."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from dnnl_runtime.api import Memory
from dnnl_runtime.graph.program.occupancy import Occupancy
from dnnl_runtime.graph.sizes.symbols import Sizes, hint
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
        occupancy, offsets = Occupancy(max(last.values(), default=0) + 1), dict[Key, int]()
        for key in sorted(self._nbytes, key=lambda key: -hint(self._nbytes[key])):
            offsets[key] = occupancy.take_lowest(_aligned(max(hint(self._nbytes[key]), 1)), first[key], last[key])
        # With other sizes, each tensor stays above those that it lies on now.
        self._beneath: dict[Key, set[Key]] = {key: set() for key in sorted(offsets, key=offsets.__getitem__)}
        births, deaths = [(first[key], False, key) for key in offsets], [(last[key], True, key) for key in offsets]
        alive: list[Key] = []
        for _, is_death, key in sorted(births + deaths, key=lambda event: event[:2]):
            place = bisect.bisect_left(alive, offsets[key], key=offsets.__getitem__)
            if is_death:
                del alive[place]
                continue
            alive.insert(place, key)
            for lower, upper in itertools.pairwise(alive[max(place - 1, 0) : place + 2]):
                self._beneath[upper].add(lower)

    def placed(self, sizes: Sizes) -> Placement[Key]:
        offsets, ends = dict[Key, int](), dict[Key, int]()
        for key, beneath in self._beneath.items():
            offsets[key] = max(map(ends.__getitem__, beneath), default=0)
            ends[key] = offsets[key] + _aligned(sizes[self._nbytes[key]])
        return Placement(offsets, max(ends.values(), default=0))


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT
