"""The state that a model keeps from one call to the next, such as a language model's key-value cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api.memory import as_ndarray
from dnnl_runtime.errors import InvalidArguments, check, suggest
from dnnl_runtime.graph.running.state_store import StateStore, WrongAxes
from dnnl_runtime.layout import integer
from dnnl_runtime.locks import new_lock

T = TypeVar("T")


class State:
    """The tensors that carry over from one call of a model to the next, such as a key-value cache.

    Create one with the model's `new_state`, and pass it as `state=` to each call. The tensors stay on the engine, and a
    call that fails leaves them unchanged. Index it like a dict, by input name: `state[name]` returns a copy of a
    tensor, and `state[name] = array` sets one.
    """

    def __init__(self, model: object, store: StateStore) -> None:
        self._model, self._store, self._lock = model, store, new_lock()

    @property
    def length(self) -> int:
        """The number of tokens in the caches."""
        with self._lock:
            return self._store.length

    def trim(self, length: int) -> None:
        """Keep only the first `length` tokens. A state with a recurrent tensor cannot do that, and raises an error."""
        with self._lock:
            self._store.trim(integer("length", length))

    def reorder(self, rows: Sequence[int]) -> None:
        """Replace sequence i of the batch by sequence `rows[i]`, as in beam search. Rows may repeat."""
        indices = np.asarray(rows)
        is_list = indices.ndim == 1 and indices.dtype.kind in "iu" and indices.size
        check(is_list, f"rows is {rows!r}, expected a list of one integer or more")
        with self._lock:
            self._store.reorder(indices.astype(np.int64))

    def copy(self) -> State:
        """Return an independent copy of the state."""
        with self._lock:
            return State(self._model, self._store.copy())

    def __copy__(self) -> State:
        return self.copy()

    def __deepcopy__(self, memo: object) -> State:
        return self.copy()

    def __iter__(self) -> Iterator[str]:
        return (pair.input for pair in self._store.form.pairs)

    def __getitem__(self, name: str) -> NDArray[Any]:
        with self._lock:
            return self._store.array(self._number(name))

    def __setitem__(self, name: str, values: Any) -> None:
        with self._lock:
            self._store.set({self._number(name): as_ndarray(values)})

    def __repr__(self) -> str:
        return f"<state of {len(list(self))} tensors on {self._store.engine}, with {self.length} tokens>"

    def _number(self, name: str) -> int:
        names = list(self)
        if name not in names:
            raise InvalidArguments(f"{name!r} is not an input that the state holds{suggest(str(name), names)}")
        return names.index(name)


def call_with(state: State, model: object, inputs: Mapping[str, Any], call: Callable[[StateStore], T]) -> T:
    """Run `call` on the state's store, under its lock. `inputs` give the batch size to a state that has none yet."""
    if not isinstance(state, State) or state._model is not model:
        given = "belongs to another model" if isinstance(state, State) else f"is a {type(state).__name__}"
        raise InvalidArguments(f"state {given}, expected a result of this model's new_state()")
    with state._lock:
        store = state._store
        while True:
            store = store if store.is_complete else store.started(inputs)
            try:
                results = call(store)
            except WrongAxes as finding:
                store = state._store.with_pairs(finding.pairs)
                continue
            state._store = store
            return results
