"""Places a partition's constants side by side in a few storages.

A driver takes time for each distinct buffer that a launch uses, and a launch that runs a whole model uses hundreds.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from dnnl_runtime.api import Engine, Memory
from dnnl_runtime.device import Storage
from dnnl_runtime.graph.program.values import PlannedBuffer
from dnnl_runtime.graph.sizes.layouts import concrete
from dnnl_runtime.graph.sizes.symbols import Sizes
from dnnl_runtime.locks import cached_property
from dnnl_runtime.sequencer.arena import ALIGNMENT

_MOST_BYTES = 1 << 25
"""A slab lives as long as any of its constants, so this also limits the memory that one of them can hold back."""


@dataclass
class _Slab:
    engine: Engine
    nbytes: int = 0
    joints: list[int] = field(default_factory=list)

    @cached_property
    def storage(self) -> Storage:
        storage = self.engine.device.allocate(self.nbytes)
        storage.clear(0, self.nbytes)  # A saved model holds the gaps too.
        storage.joints = self.joints
        return storage


class Slabs:
    """A place for each of the constants that is on a device and fills at most half a slab."""

    def __init__(self, constants: Iterable[PlannedBuffer]) -> None:
        self._places: dict[PlannedBuffer, tuple[_Slab, int]] = {}
        filling: dict[Engine, _Slab] = {}
        for buffer in constants:
            nbytes, engine = concrete(buffer.layout, Sizes()).nbytes, buffer.engine
            if not engine.is_host and 0 < nbytes <= _MOST_BYTES // 2:
                if engine not in filling or filling[engine].nbytes + nbytes > _MOST_BYTES:
                    filling[engine] = _Slab(engine)
                slab = filling[engine]
                self._places[buffer] = slab, slab.nbytes
                slab.joints += slab.nbytes, slab.nbytes + nbytes
                slab.nbytes += nbytes + -nbytes % ALIGNMENT

    def __contains__(self, buffer: PlannedBuffer) -> bool:
        return buffer in self._places

    def memory(self, buffer: PlannedBuffer) -> Memory:
        """Return the buffer's place, or new memory if it has none. A slab is allocated when it is first needed."""
        desc = concrete(buffer.layout, Sizes())
        if buffer not in self._places:
            return Memory(desc, buffer.engine)
        slab, start = self._places[buffer]
        return Memory.from_storage(desc.at_offset(start * 8 // desc.dtype.bits), buffer.engine, slab.storage)
