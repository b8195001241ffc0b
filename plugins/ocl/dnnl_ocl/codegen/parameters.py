"""How a kernel gets the offsets of its pointers and its numbers: as arguments, or in a table if those are too many."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities

SLOT_BYTES = 8
"""The most that an argument takes, with its padding. It is also the size of an entry of the table."""


def needs_table(pointers: int, numbers: int, caps: Capabilities) -> bool:
    return (2 * pointers + numbers) * SLOT_BYTES > caps.parameter_bytes


def most_pointers(caps: Capabilities) -> int:
    """A pointer cannot go into the table, which is itself one."""
    return caps.parameter_bytes // SLOT_BYTES - 1


class Signature(NamedTuple):
    parameters: str
    in_table: dict[str, tuple[str, str]]
    """For each name that is no parameter, its type and the expression that reads it."""

    @staticmethod
    def of(pointers: Sequence[tuple[str, str]], numbers: Sequence[tuple[str, str]], caps: Capabilities) -> Signature:
        """A pointer is its declaration and the name of its offset. A number is its type and its name."""
        if not needs_table(len(pointers), len(numbers), caps):
            pairs = (f"{declaration}, bytes_t {offset}" for declaration, offset in pointers)
            return Signature(", ".join([*pairs, *map(" ".join, numbers)]), {})
        items = [*(("bytes_t", offset) for _, offset in pointers), *numbers]
        reads = {name: (type, f"*(global const {type} *)(scalar_table + {n})") for n, (type, name) in enumerate(items)}
        declarations = [*(declaration for declaration, _ in pointers), "global const uint2 *scalar_table"]
        return Signature(", ".join(declarations), reads)

    def value(self, name: str) -> str:
        return self.in_table[name][1] if name in self.in_table else name
