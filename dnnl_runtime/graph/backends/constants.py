"""The values of a partition's constant inputs, and a cache of results derived from them, such as packed weights."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api import Engine, Memory, asmemory
from dnnl_runtime.api.memory import row_major
from dnnl_runtime.device import check_room
from dnnl_runtime.files import release
from dnnl_runtime.graph.backends.numerics import magnitude
from dnnl_runtime.layout import DataType, MemoryDesc

Derived: TypeAlias = weakref.WeakValueDictionary[Hashable, Memory]


class Constants(Mapping[int, Memory]):
    """Maps tensor ids to memories. An array is uploaded on access; on "cpu" the memory may be the caller's array."""

    def __init__(
        self,
        sources: Mapping[int, NDArray[Any] | Memory],
        engine: Engine,
        derived: Derived,
        owners: Mapping[int, object] | None = None,
        *,
        are_private: bool = False,
    ) -> None:
        """`owners` identify the values: the same owner means the same values. The default owners are the sources.

        `are_private` promises that nobody will write to the sources. A read-only flag does not prove that, because the
        memory may have a writable view as well.
        """
        self._sources, self._engine, self._owners = sources, engine, owners or sources
        self._are_private = are_private
        self.derived = derived
        """A cache shared by the compilations of one graph for different dims, so that weights are packed once."""

    def identity(self, id: int) -> Hashable:
        """Return a token for use in the keys of `derived`. Two tokens are equal only if their constants are."""
        return _Same(self._owners[id])

    def scalars(self) -> dict[int, float]:
        """Return the one-element constants that are floats, or s32 or s64 integers that f32 holds exactly."""
        found = dict[int, float]()
        for id, source in self._sources.items():
            described = source.desc if isinstance(source, Memory) else source
            if described.size == 1 and ((dtype := DataType.of(described.dtype)).is_float or dtype in ("s32", "s64")):
                value = float(np.asarray(source).item())
                found |= {id: value} if dtype.is_float or abs(value) <= 2**24 else {}
        return found

    def magnitudes(self) -> dict[int, float]:
        """Return the largest finite absolute value of each f32 constant."""
        arrays = ((id, np.asarray(source)) for id, source in self._sources.items())
        return {id: magnitude(array) for id, array in arrays if array.dtype == np.float32}

    def kept(self, id: int) -> Memory:
        """Return a constant that a kernel may keep. It is a copy if the caller could still change the source."""
        memory = self[id]
        is_shared = self._engine.is_host or memory is self._sources[id]
        return copy_of(memory) if is_shared and not self._are_private else memory

    def copy_to(self, id: int, memory: Memory) -> None:
        memory.write(source := self._sources[id])
        if not isinstance(source, Memory):
            release(source)

    def __getitem__(self, id: int) -> Memory:
        source = self._sources[id]
        if isinstance(source, Memory):
            return source
        if DataType.of(source.dtype).bits >= 8:
            memory = asmemory(row_major(source), self._engine)
        else:
            memory = Memory(MemoryDesc(source.shape, source.dtype), self._engine)
            memory.write(source)
        weakref.finalize(memory, release, source)  # Once weights are packed, nothing reads the mapped originals.
        return memory

    def __contains__(self, id: object) -> bool:
        return id in self._sources

    def __iter__(self) -> Iterator[int]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)


def copy_of(memory: Memory) -> Memory:
    copy = Memory(memory.desc.at_offset(0), memory.engine)
    copy.write(memory.numpy())
    return copy


def private_copies(arrays: Mapping[int, NDArray[Any]]) -> dict[int, NDArray[Any]]:
    """Read-only copies of the arrays. Elements that an array repeats by broadcasting are stored once."""
    distinct = {id(array): _without_repeats(array) for array in arrays.values()}
    check_room(sum(array.nbytes for array in distinct.values()))
    copies = {id(array): array for array in arrays.values()}
    for key, array in copies.items():
        copies[key] = np.broadcast_to(distinct[key].copy(), array.shape)
    return {key: copies[id(array)] for key, array in arrays.items()}


def _without_repeats(array: NDArray[Any]) -> NDArray[Any]:
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


class _Same:
    """A key that compares by identity. It keeps the object alive, so that no other can reuse its `id`."""

    def __init__(self, source: object) -> None:
        self._source = source

    def __hash__(self) -> int:
        return id(self._source)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._source is self._source
