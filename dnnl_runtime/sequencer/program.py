"""A program: the kernel calls of a model or a composed primitive, and all that is needed to locate their arguments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, cast

from dnnl_runtime.device import Arguments, Device, Launch, Storage
from dnnl_runtime.formula.index import Given
from dnnl_runtime.locks import cached_property
from dnnl_runtime.sequencer.slots import Extents, Slot
from dnnl_runtime.sequencer.tables import Lifetime, Segment, TableCall
from dnnl_runtime.sequencer.tape import Tape

ARENA = 1
"""The buffer that holds the temporaries of the program's own device."""
FIRST_PORT = 2

Bind: TypeAlias = Callable[[Arguments, Given], Sequence[Launch]]


class BindCall(NamedTuple):
    """A call that is not of a `TableKernel`, so Python binds it again whenever the sizes or its buffers change."""

    label: str
    bind: Bind
    slots: Mapping[str, Slot]
    pointers: Sequence[tuple[int, int]]
    """For each slot, a buffer and the register that holds the offset of the slot's own memory in it."""


@dataclass(frozen=True, eq=False)
class Program:
    calls: Sequence[TableCall | BindCall]
    tape: Tape
    buffers: Sequence[str]
    """The names of the buffers. The arena and the ports, which the caller supplies, come first."""
    constants: Mapping[int, Storage]
    """The storage of each constant, by buffer number."""
    arenas: Mapping[int, tuple[Device, int]]
    """For each arena, by buffer number: its device and the register that holds its size in bytes."""
    nibbles: Sequence[Extents]
    """The runtime layouts of 4-bit tensors, for which some sizes are invalid."""
    lifetimes: Sequence[Sequence[Lifetime | None]]
    """For each pointer of each call, the lifetime of the temporary that it points to, or None."""

    @cached_property
    def segments(self) -> list[Segment | list[BindCall]]:
        segments, start = list[Segment | list[BindCall]](), 0
        runs = itertools.groupby(self.calls, lambda call: isinstance(call, TableCall) and call.kernel.segment_type)
        for make, run in runs:
            calls = list(run)
            if make:
                segments.append(segment := make(cast(list[TableCall], calls)))
                segment.lifetimes = self.lifetimes[start : start + len(calls)]
            else:
                segments.append(cast(list[BindCall], calls))
            start += len(calls)
        return segments

    @property
    def is_picklable(self) -> bool:
        """Whether the program runs on one device and calls only kernels whose code can be pickled."""
        is_on_one_device = len(self.arenas) == 1
        return is_on_one_device and all(isinstance(call, TableCall) and call.kernel.is_picklable for call in self.calls)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.calls, self.tape, self.buffers, self.constants, self.arenas, self.nibbles, self.lifetimes)

    def lines(self) -> Iterator[str]:
        """Yield the lines of the listing: the tape, then the size of each arena, then the calls."""
        name = self.tape.name
        yield from self.tape.lines()
        yield from (f"{self.buffers[buffer]}: {name(nbytes)} bytes" for buffer, (_, nbytes) in self.arenas.items())
        for call in self.calls:
            places = [f"{self.buffers[buffer]}+{name(at)}".removesuffix("+0") for buffer, at in call.pointers]
            if isinstance(call, TableCall):
                names, rest = [each.argument for each in call.kernel.pointers], ", ".join(map(name, call.numbers))
            else:
                names, rest = list(call.slots), "bound in Python"
            yield f"{call.label}({', '.join(map('='.join, zip(names, places, strict=True)))}; {rest})"
