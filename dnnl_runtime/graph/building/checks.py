"""Conditions that only a call can tell, such as that its indices lie within their axes."""

from __future__ import annotations

import functools
from typing import NamedTuple

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import reduce
from dnnl_runtime.graph.building.bounds import bounds
from dnnl_runtime.graph.building.traced import Traced, name_new
from dnnl_runtime.graph.sizes.symbols import is_symbolic


class _Condition(NamedTuple):
    is_met: Traced
    complaint: str
    checked_by: Traced | None


class Checks:
    """Those of one graph. A check that is known to fail raises `InvalidArguments` at once."""

    def __init__(self) -> None:
        self._signed: list[_Condition] = []
        self._unsigned: list[_Condition] = []

    def require(self, condition: Traced, complaint: str, checked_by: Traced | None = None) -> None:
        """Make every call fail in which an element of the condition is false.

        `checked_by` is a tensor that the host cannot work out unless the condition holds. If the host does work it
        out, to learn a shape, then no call needs the check.
        """
        is_met = reduce("Min", condition)
        if is_met.array is None:
            self._unsigned.append(_Condition(is_met, complaint, checked_by))
        else:
            check(is_met.number(), complaint)

    def within(self, x: Traced, low: int, high: int, complaint: str) -> None:
        """Require integers to lie from `low` to `high`, as far as their bounds do not prove it."""
        if not x.size:
            return
        least, greatest = bounds(x)
        check(low <= high and low <= greatest and least <= high, complaint)
        sides = ([x >= low] if least < low else []) + ([x <= high] if greatest > high else [])
        if sides:
            self.require(functools.reduce(Traced.__and__, sides), complaint)

    def indices(self, indices: Traced, extent: int, *, from_end: bool = True) -> None:
        """Gather gives zeros for an index outside its axis, and Scatter skips it. To a model, that is an error."""
        complaint = "an index is outside its axis" + ("" if is_symbolic(extent) else f", which has {extent} elements")
        self.within(indices, -extent if from_end else 0, extent - 1, complaint)

    def sign(self, node: object, name: str) -> None:
        """Put the newest checks down to a node. Their complaints begin with it, and their steps get the name."""
        for is_met, complaint, checked_by in self._unsigned:
            name_new([is_met], f"{name} (check)")
            self._signed.append(_Condition(is_met, f"{node}: {complaint}", checked_by))
        self._unsigned.clear()

    def forget_unsigned(self) -> None:
        self._unsigned.clear()

    def conditions(self) -> dict[str, Traced]:
        """One boolean for each complaint."""
        found: dict[str, Traced] = {}
        for is_met, complaint, checked_by in (*self._signed, *self._unsigned):
            if not checked_by or checked_by.evaluated is None:
                found[complaint] = found[complaint] & is_met if complaint in found else is_met
                name_new([found[complaint]], is_met.name)
        return found
