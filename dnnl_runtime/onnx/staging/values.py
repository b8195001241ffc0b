"""The values that the steps of a script pass to each other: tensors, sequences of tensors, and empty optionals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.device import check_room
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.running.stage_graph import Held


class Tensors:
    """An immutable sequence. Appending shares the underlying list with the old sequence, so it copies nothing."""

    form = None

    def __init__(self, dtype: np.dtype[Any], items: list[Held], length: int | None = None) -> None:
        self.dtype, self._items, self.length = dtype, items, len(items) if length is None else length

    def __getitem__(self, position: int) -> Held:
        return self._items[position]

    def as_list(self) -> list[Held]:
        return self._items[: self.length]

    def inserted(self, position: int, item: Held) -> Tensors:
        items = self._items if position == self.length == len(self._items) else self.as_list()
        items.insert(position, item)
        return Tensors(self.dtype, items)

    def without(self, position: int) -> Tensors:
        if position == self.length - 1:
            return Tensors(self.dtype, self._items, position)
        return Tensors(self.dtype, self._items[:position] + self._items[position + 1 : self.length])


class Nothing:
    """An empty optional, or an omitted input. An optional that holds a value is represented by that value."""

    form = None


NOTHING = Nothing()
RunValue: TypeAlias = Held | Tensors | Nothing
Values: TypeAlias = dict[str, RunValue]


def tensor(what: str, value: RunValue) -> Held:
    if not isinstance(value, Held):
        raise InvalidArguments(f"{what} is {kind_of(value)}, expected a tensor")
    return value


def sequence(what: str, value: RunValue) -> Tensors:
    if not isinstance(value, Tensors):
        raise InvalidArguments(f"{what} is {kind_of(value)}, expected a sequence")
    return value


def kind_of(value: RunValue) -> str:
    return "a tensor" if isinstance(value, Held) else "a sequence" if isinstance(value, Tensors) else "missing"


def truth(what: str, value: RunValue) -> bool:
    return bool(_one(what, value, "b", "boolean"))


def integer(what: str, value: RunValue) -> int:
    return int(_one(what, value, "i", "integer"))


def axis_among(axis: int, rank: int) -> int:
    check(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
    return axis % rank


def stacked(parts: Sequence[NDArray[Any]], axis: int) -> Held:
    """Stack one or more arrays along a new axis."""
    for part in parts:
        if part.shape != parts[0].shape:
            raise InvalidArguments(f"it cannot stack tensors with dims {parts[0].shape} and {part.shape}")
    return _joined(np.stack, parts, axis_among(axis, parts[0].ndim + 1))


def concatenated(parts: Sequence[NDArray[Any]], axis: int) -> Held:
    """Concatenate one or more arrays."""
    first, axis = parts[0].shape, axis_among(axis, parts[0].ndim)
    for dims in {part.shape for part in parts}:
        fits = len(dims) == len(first) and (dims[:axis], dims[axis + 1 :]) == (first[:axis], first[axis + 1 :])
        check(fits, f"it cannot join tensors with dims {first} and {dims} along axis {axis}")
    return _joined(np.concatenate, parts, axis)


def _joined(join: Callable[..., NDArray[Any]], parts: Sequence[NDArray[Any]], axis: int) -> Held:
    check(len({part.dtype for part in parts}) == 1, "it cannot join tensors of different types")
    check_room(sum(part.nbytes for part in parts))
    whole = np.ascontiguousarray(join(parts, axis))
    return Held(whole, [None if number == axis else extent for number, extent in enumerate(whole.shape)], is_new=True)


def _one(what: str, value: RunValue, kind: str, word: str) -> Any:
    array = tensor(what, value).array
    if array.size != 1 or array.dtype.kind != kind:
        raise InvalidArguments(f"{what} has dims {array.shape} and type {array.dtype}, expected one {word}")
    return array.item()
