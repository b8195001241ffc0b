"""One compiled graph for each set of parameters that a subgraph is called with."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from dnnl_runtime.graph import CompiledGraph
from dnnl_runtime.locks import new_lock
from dnnl_runtime.torch.tensors import borrow
from dnnl_runtime.torch.watching import Watch

RESTLESS_CALLS = 3
"""A parameter that has changed before this many calls in a row is no longer worth packing."""

_Key: TypeAlias = tuple[tuple[int, int], ...]
"""For each parameter, which storage it has and where in that it begins."""


class Packed(NamedTuple):
    model: CompiledGraph
    constants: Collection[int]
    """The positions of the arguments that the model has taken in."""
    watches: Mapping[int, Watch]


class Packings:
    """Dynamo gives every instance of a module the same compiled code. A packing goes when its parameters do."""

    def __init__(
        self,
        parameters: Collection[int],
        floats: Collection[int],
        compile: Callable[[Mapping[int, NDArray[Any]]], CompiledGraph],
    ) -> None:
        """Both are positions of arguments. The floats are Python's: constants until they first change."""
        self._parameters, self._compile = sorted(parameters), compile
        self._floats: dict[int, NDArray[Any] | None] = dict.fromkeys(floats)
        self._known: dict[_Key, Packed] = {}
        self._followed: set[tuple[int, int]] = set()
        self._freed: set[int] = set()
        self._streaks: dict[int, int] = {}
        self._lock = new_lock()

    def current(self, args: Sequence[Any]) -> Packed:
        with self._lock:
            self._update_floats(args)
            packed = self._known.get(key := self._key(args))
            changed = {at for at, watch in packed.watches.items() if not watch.holds(args[at])} if packed else set()
            self._count_changes(changed)
            if changed or key not in self._known:
                self._known.pop(key, None)
                packed = self._known[self._key(args)] = self._pack(args)
            assert packed
            return packed

    def _key(self, args: Sequence[Any]) -> _Key:
        return tuple((id(args[at].untyped_storage()), args[at].storage_offset()) for at in self._parameters)

    def _update_floats(self, args: Sequence[Any]) -> None:
        for at, known in list(self._floats.items()):
            if known is None:
                self._floats[at] = borrow(args[at]).copy()
            elif known.tobytes() != borrow(args[at]).tobytes():
                del self._floats[at]
                self._known.clear()

    def _count_changes(self, changed: set[int]) -> None:
        freed, self._freed = self._freed, set()
        self._streaks = {at: self._streaks.get(at, 0) + 1 for at in changed | freed}
        if restless := {at for at, calls in self._streaks.items() if calls == RESTLESS_CALLS}:
            self._parameters = [at for at in self._parameters if at not in restless]
            self._known.clear()

    def _pack(self, args: Sequence[Any]) -> Packed:
        watches = {at: Watch(args[at]) for at in self._parameters}
        for at in self._parameters:
            storage = args[at].untyped_storage()
            if (at, id(storage)) not in self._followed:
                self._followed.add((at, id(storage)))
                weakref.finalize(storage, Packings._forget, weakref.ref(self), at, id(storage))
        # The graph reads borrowed arrays only within calls, whose watches have just vouched for the addresses.
        constants = {at: borrow(args[at]) for at in self._parameters}
        constants |= {at: value for at, value in self._floats.items() if value is not None}
        return Packed(self._compile(constants), constants.keys(), watches)

    @staticmethod
    def _forget(owner: weakref.ref[Packings], at: int, storage: int) -> None:
        """The collector may call this anywhere, so it takes no lock."""
        if self := owner():
            self._followed.discard((at, storage))
            self._freed.add(at)
            for key in list(self._known):
                if any(each == storage for each, _ in key):
                    self._known.pop(key, None)
