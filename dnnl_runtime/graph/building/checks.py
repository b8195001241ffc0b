"""Run-time checks: conditions that depend on a call's data, such as that its indices lie within their axes."""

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
    """The run-time checks of one graph. A check that is already known to fail raises `InvalidArguments` at once."""

    def __init__(self) -> None:
        self._signed: list[_Condition] = []
        self._unsigned: list[_Condition] = []

    def require(self, condition: Traced, complaint: str, checked_by: Traced | None = None) -> None:
        """Make a call fail with `complaint` if any element of `condition` is false.

        `checked_by` is a tensor whose evaluation on the host fails unless the condition holds. If the compiler does
        evaluate it, to learn a shape, then the run-time check is dropped.
        """
        is_met = reduce("Min", condition)
        if is_met.array is None:
            self._unsigned.append(_Condition(is_met, complaint, checked_by))
        else:
            check(is_met.number(), complaint)

    def within(self, x: Traced, low: int, high: int, complaint: str) -> None:
        """Require integers to lie from `low` to `high`, inclusive. A limit that `bounds` proves is not checked."""
        if not x.size:
            return
        least, greatest = bounds(x)
        check(low <= high and low <= greatest and least <= high, complaint)
        sides = ([x >= low] if least < low else []) + ([x <= high] if greatest > high else [])
        if sides:
            self.require(functools.reduce(Traced.__and__, sides), complaint)

    def indices(self, indices: Traced, extent: int, *, from_end: bool = True) -> None:
        """Require indices to lie within an axis. Gather would silently give zeros for others, and Scatter skip them."""
        complaint = "an index is outside its axis" + ("" if is_symbolic(extent) else f", which has {extent} elements")
        self.within(indices, -extent if from_end else 0, extent - 1, complaint)

    def sign(self, node: object, name: str) -> None:
        """Attribute the newest checks to a node: their messages start with `node`, and their steps get `name`."""
        for is_met, complaint, checked_by in self._unsigned:
            name_new([is_met], f"{name} (check)")
            self._signed.append(_Condition(is_met, f"{node}: {complaint}", checked_by))
        self._unsigned.clear()

    def forget_unsigned(self) -> None:
        self._unsigned.clear()

    def conditions(self) -> dict[str, Traced]:
        """Return, for each error message, one boolean that is true if the call passes."""
        found: dict[str, Traced] = {}
        for is_met, complaint, checked_by in (*self._signed, *self._unsigned):
            if not checked_by or checked_by.evaluated is None:
                found[complaint] = found[complaint] & is_met if complaint in found else is_met
                name_new([found[complaint]], is_met.name)
        return found
