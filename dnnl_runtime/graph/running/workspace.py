"""The stream, arena and callers that one call of a compiled graph uses exclusively, kept for later calls."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, TypeAlias
from weakref import WeakKeyDictionary, WeakValueDictionary

from dnnl_runtime.api import Engine, Stream
from dnnl_runtime.graph.backends.profile import observers
from dnnl_runtime.graph.running.callers import Caller, CopyingCaller, DirectCaller, ResidentCaller
from dnnl_runtime.graph.running.executable import Executable
from dnnl_runtime.graph.running.parcels import Staging
from dnnl_runtime.graph.sizes.symbols import Sizes

if TYPE_CHECKING:
    from dnnl_runtime.graph.backends.constants import Derived

Find: TypeAlias = Callable[[], tuple[Executable, Sizes]]


class Resources:
    """The prepared constants and idle workspaces of a graph. An importer may share them among graphs on an engine."""

    def __init__(self) -> None:
        self.derived: Derived = WeakValueDictionary()
        self.idle: list[Workspace] = []


class Workspace:
    """The memory for one call at a time, which all graphs and sizes that it serves can therefore share."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._stream = engine, Stream(engine)
        self._arena = engine.device.allocate(0)
        self._staging: Staging = WeakValueDictionary()
        self._callers: WeakKeyDictionary[object, Caller] = WeakKeyDictionary()
        """The caller of each executable, and for each graph the caller that it used last."""

    def caller_for(self, graph: object, key: Hashable, find: Find, *, is_resident: bool = False) -> Caller:
        """Return a caller ready for the dims that `key` identifies.

        A resident one takes and returns device memories.
        """
        caller, observing = self._callers.get(graph), observers()
        if caller and caller.key == key and caller.observers == observing:
            return caller
        executable, sizes = find()
        caller = self._callers.get(executable)
        if caller is None or caller.observers != observing:
            caller = ResidentCaller(executable, self._stream) if is_resident else self._new_caller(executable)
        caller.resize(sizes)
        if (nbytes := caller.frame.arena_bytes) > self._arena.nbytes:
            self._callers.clear()  # They would keep the old arena alive.
            # Grow geometrically, so that sizes which rise with every call do not each allocate.
            self._arena = self._engine.device.allocate(max(nbytes, self._arena.nbytes * 3 // 2))
        caller.frame.place_arena(self._arena)
        caller.key, self._callers[graph], self._callers[executable] = key, caller, caller
        return caller

    def _new_caller(self, executable: Executable) -> Caller:
        if self._engine.is_host and all(each.dtype.bits >= 8 for each in executable.assembly.ports.values()):
            return DirectCaller(executable, self._stream)
        return CopyingCaller(executable, self._stream, self._staging)
