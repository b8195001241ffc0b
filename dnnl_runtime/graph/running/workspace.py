"""All that one call of a compiled graph needs to itself, kept for the next."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import TypeAlias
from weakref import WeakKeyDictionary, WeakValueDictionary

from dnnl_runtime.api import Engine, Memory, Stream
from dnnl_runtime.graph.backends.constants import Derived
from dnnl_runtime.graph.running.bound_call import BoundCall
from dnnl_runtime.graph.running.executable import Executable, Settings
from dnnl_runtime.graph.sizes.symbols import Sizes
from dnnl_runtime.layout import MemoryDesc

Find: TypeAlias = Callable[[], tuple[Executable, Sizes]]

MOST_BOUND_SIZES = 16


class Resources:
    """What the compilations of one graph share. An importer may give the same to several graphs on one engine."""

    def __init__(self) -> None:
        self.derived: Derived = WeakValueDictionary()
        self.idle: list[Workspace] = []


class Workspace:
    """It serves one call at a time, so all graphs and sizes that it has seen use the same memory."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._stream = engine, Stream(engine)
        self._room = Memory(MemoryDesc((0,), "u8"), engine)
        self._calls: WeakKeyDictionary[object, OrderedDict[Hashable, BoundCall]] = WeakKeyDictionary()
        self._staging: WeakValueDictionary[tuple[MemoryDesc, int], Memory] = WeakValueDictionary()

    def call_for(self, graph: object, key: Hashable, find: Find, settings: Settings) -> BoundCall:
        """`key` tells the dims of the graph's inputs apart."""
        calls = self._calls.get(graph)
        if calls is None or key not in calls:
            call = self._new_call(*find(), settings)
            calls = self._calls.setdefault(graph, OrderedDict())
            calls[key] = call
            if len(calls) > MOST_BOUND_SIZES:
                calls.popitem(last=False)
        calls.move_to_end(key)
        return calls[key]

    def _new_call(self, executable: Executable, sizes: Sizes, settings: Settings) -> BoundCall:
        sized = executable.sized(sizes)
        if sized.nbytes > self._room.desc.size:
            self._calls.clear()
            # Sizes that rise call by call should not each get a new room.
            self._room = Memory(MemoryDesc((max(sized.nbytes, self._room.desc.size * 3 // 2),), "u8"), self._engine)
        staged = sized.ports
        if self._engine.is_host and all(desc.dtype.bits >= 8 for desc in staged.values()):
            weights = {executable.inputs[name].id for name in settings.weights}
            staged = {id: desc for id, desc in staged.items() if id not in weights}
            if sum(desc.nbytes for desc in staged.values()) > settings.most_staged_bytes:
                staged = {id: desc for id, desc in staged.items() if not desc.size}
        return BoundCall(executable, sized, self._staging_memories(staged), self._room, self._stream)

    def _staging_memories(self, ports: Mapping[int, MemoryDesc]) -> dict[int, Memory]:
        """Weights that are inputs would otherwise take the device's memory once for each graph and size."""
        seen, memories = Counter[MemoryDesc](), {}
        for id, desc in ports.items():
            seen[desc] += 1
            key = desc, seen[desc]
            memories[id] = self._staging[key] = self._staging.get(key) or Memory(desc, self._engine)
        return memories
