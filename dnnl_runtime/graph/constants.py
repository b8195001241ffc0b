"""The values of a partition's constant inputs, and what has been worked out from them."""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api import Engine, Memory, asmemory
from dnnl_runtime.api.memory import row_major
from dnnl_runtime.device import check_room
from dnnl_runtime.graph.numerics import magnitude
from dnnl_runtime.layout import MemoryDesc

Derived: TypeAlias = weakref.WeakValueDictionary[Hashable, Memory]


class Constants(Mapping[int, Memory]):
    """By tensor id. An array goes to the engine when it is asked for; on "cpu" it may be the caller's own."""

    def __init__(
        self,
        sources: Mapping[int, NDArray[Any] | Memory],
        engine: Engine,
        derived: Derived,
        owners: Mapping[int, object] | None = None,
    ) -> None:
        """The values of a constant stay the same for as long as its owner does: by default, its source."""
        self._sources, self._engine, self._owners = sources, engine, owners or sources
        self.derived = derived
        """Shared by the compilations of one graph for different dims, so that weights are packed once."""

    def identity(self, id: int) -> Hashable:
        """Equal only for the same values: a part of keys in `derived`."""
        return _Same(self._owners[id])

    def scalars(self) -> dict[int, float]:
        """The constants that are one floating-point number."""
        found = {}
        for id, source in self._sources.items():
            desc = source.desc if isinstance(source, Memory) else MemoryDesc(source.shape, source.dtype)
            if math.prod(desc.dims) == 1 and desc.dtype.is_float:
                found[id] = float(np.asarray(source).item())
        return found

    def magnitudes(self) -> dict[int, float]:
        """Of the f32 constants."""
        arrays = ((id, np.asarray(source)) for id, source in self._sources.items())
        return {id: magnitude(array) for id, array in arrays if array.dtype == np.float32}

    def __getitem__(self, id: int) -> Memory:
        source = self._sources[id]
        if isinstance(source, Memory):
            return source
        desc = MemoryDesc(source.shape, source.dtype)
        if desc.dtype.bits >= 8:
            return asmemory(row_major(source), self._engine)
        packed = Memory(desc, self._engine)
        packed.write(source)
        return packed

    def __contains__(self, id: object) -> bool:
        return id in self._sources

    def __iter__(self) -> Iterator[int]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)


def frozen(arrays: Mapping[int, NDArray[Any]]) -> dict[int, NDArray[Any]]:
    """With a read-only copy in place of each array that its owner could still write to."""
    copies = {id(array): array for array in arrays.values() if array.flags.writeable}
    check_room(sum(array.nbytes for array in copies.values()))
    for key, array in copies.items():
        copies[key] = array.copy()
        copies[key].flags.writeable = False
    return {key: copies.get(id(array), array) for key, array in arrays.items()}


class _Same:
    """It holds the object, so that no other can take its address."""

    def __init__(self, source: object) -> None:
        self._source = source

    def __hash__(self) -> int:
        return id(self._source)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._source is self._source
