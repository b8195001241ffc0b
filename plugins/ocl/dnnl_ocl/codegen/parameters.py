"""Passing pointer offsets and sizes to a kernel: as arguments, or in a table buffer if they are too many."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities

SLOT_BYTES = 8
"""The most bytes that one argument takes, including padding. An entry of the table has the same size."""


def needs_table(pointers: int, numbers: int, caps: Capabilities) -> bool:
    return (2 * pointers + numbers) * SLOT_BYTES > caps.parameter_bytes


def most_pointers(caps: Capabilities) -> int:
    """Return how many tensors a kernel can take. Pointers cannot go into the table, and the table takes one slot."""
    return caps.parameter_bytes // SLOT_BYTES - 1


class Signature(NamedTuple):
    parameters: str
    in_table: dict[str, tuple[str, str]]
    """The type of each value that is in the table, and the C expression that reads it, by the value's name."""

    @staticmethod
    def of(pointers: Sequence[tuple[str, str]], numbers: Sequence[tuple[str, str]], caps: Capabilities) -> Signature:
        """Build a signature from pointers, as (declaration, name of the offset), and numbers, as (type, name)."""
        if not needs_table(len(pointers), len(numbers), caps):
            pairs = (f"{declaration}, bytes_t {offset}" for declaration, offset in pointers)
            return Signature(", ".join([*pairs, *map(" ".join, numbers)]), {})
        items = [*(("bytes_t", offset) for _, offset in pointers), *numbers]
        reads = {name: (type, f"*(global const {type} *)(scalar_table + {n})") for n, (type, name) in enumerate(items)}
        declarations = [*(declaration for declaration, _ in pointers), "global const uint2 *scalar_table"]
        return Signature(", ".join(declarations), reads)

    def value(self, name: str) -> str:
        return self.in_table[name][1] if name in self.in_table else name
