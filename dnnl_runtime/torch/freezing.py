"""Decides which arguments of a subgraph become constants, and keeps a compiled graph for each set of their values."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from numpy.typing import NDArray

from dnnl_runtime.graph.running.addressed_graph import AddressedGraph
from dnnl_runtime.locks import new_lock
from dnnl_runtime.torch.sharing import Stamp, frozen_array
from dnnl_runtime.torch.tensors import borrow

Compile: TypeAlias = Callable[[Mapping[int, NDArray[Any]], Sequence[Any]], AddressedGraph]
"""Compiles a graph, given the constants by argument position and all the arguments."""


class _Frozen(NamedTuple):
    model: AddressedGraph | None
    """None once one of its buffers has been freed."""
    parameters: Sequence[Stamp]
    buffers: Mapping[int, Stamp]
    callbacks: Sequence[weakref.ref[torch.UntypedStorage]]


class Freezer:
    """Keeps a compiled graph for each set of parameters, since Dynamo gives all instances of a module the same code.

    A graph is dropped when one of its tensors is freed. Parameters whose stamps change are packed again. A buffer or a
    Python float that changes is treated as state, such as a cache, and is an ordinary input from then on.
    """

    def __init__(
        self, tensors: Collection[int], floats: Collection[int], compile: Compile, owners: Sequence[object]
    ) -> None:
        """`tensors` and `floats` are argument positions. All graphs are dropped when any of `owners` is freed."""
        self._callbacks = [weakref.ref(each, partial(Freezer._forget_everything, weakref.ref(self))) for each in owners]
        self._unsorted, self._compile = sorted(tensors), compile
        self._parameters: list[int] = []
        self._buffers: list[int] = []
        self._floats: dict[int, NDArray[Any] | None] = dict.fromkeys(floats)
        self._known: dict[Hashable, _Frozen] = {}
        self._lock = new_lock()

    def graph_for(self, args: Sequence[Any]) -> AddressedGraph:
        with self._lock:
            self._sort(args)
            self._update_floats(args)
            parameters = [Stamp.of(args[at]) for at in self._parameters]
            offsets = [args[at].storage_offset() for at in self._parameters]
            key = (*(each.storage for each in parameters), *offsets)
            if (known := self._known.get(key)) and known.parameters == parameters:
                unchanged = [at for at in self._buffers if Stamp.of(args[at]) == known.buffers[at]]
                if unchanged != self._buffers:
                    self._buffers = unchanged
                    self._known.clear()
                elif known.model:
                    return known.model
            del known  # Free the outdated packed weights before packing the new ones.
            self._known.pop(key, None)
            return self._freeze(key, parameters, args)

    def _sort(self, args: Sequence[Any]) -> None:
        """Separate parameters from buffers. A buffer with no version counter stays an input: changes would not show."""
        while self._unsorted:
            if isinstance(tensor := args[at := self._unsorted.pop()], torch.nn.Parameter):
                self._parameters.append(at)
            elif not tensor.is_inference():
                self._buffers.append(at)

    def _update_floats(self, args: Sequence[Any]) -> None:
        for at, known in list(self._floats.items()):
            if known is None:
                self._floats[at] = borrow(args[at]).copy()
            elif known.tobytes() != borrow(args[at]).tobytes():
                del self._floats[at]
                self._known.clear()

    def _freeze(self, key: Hashable, parameters: Sequence[Stamp], args: Sequence[Any]) -> AddressedGraph:
        constants = {at: frozen_array(args[at]) for at in (*self._parameters, *self._buffers)}
        constants |= {at: value for at, value in self._floats.items() if value is not None}
        model = self._compile(constants, args)
        callbacks = [
            weakref.ref(args[at].untyped_storage(), partial(forget, weakref.ref(self), key))
            for forget, places in ((Freezer._forget_key, self._parameters), (Freezer._forget_graph, self._buffers))
            for at in places
        ]
        self._known[key] = _Frozen(model, parameters, {at: Stamp.of(args[at]) for at in self._buffers}, callbacks)
        return model

    # The garbage collector may call these at any point, so they must not take the lock.

    @staticmethod
    def _forget_everything(freezer: weakref.ref[Freezer], _: object) -> None:
        if self := freezer():
            self._known.clear()

    @staticmethod
    def _forget_key(freezer: weakref.ref[Freezer], key: Hashable, _: object) -> None:
        if self := freezer():
            self._known.pop(key, None)

    @staticmethod
    def _forget_graph(freezer: weakref.ref[Freezer], key: Hashable, _: object) -> None:
        """Drop a graph but keep its stamps, which show the next call which buffer was replaced."""
        if (self := freezer()) and (known := self._known.get(key)):
            self._known[key] = known._replace(model=None)
