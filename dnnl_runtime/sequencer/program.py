"""A program: the calls of a model or of a composed primitive, with all that it takes to find their arguments."""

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
    """Work that has no table, so Python binds it again whenever the sizes or its buffers change."""

    label: str
    bind: Bind
    slots: Mapping[str, Slot]
    pointers: Sequence[tuple[int, int]]
    """For each slot, a buffer and the register of the offset at which the slot's own buffer starts in it."""


@dataclass(frozen=True, eq=False)
class Program:
    calls: Sequence[TableCall | BindCall]
    tape: Tape
    buffers: Sequence[str]
    """Their names. The caller supplies the arena and the ports, which come first."""
    constants: Mapping[int, Storage]
    """By buffer."""
    arenas: Mapping[int, tuple[Device, int]]
    """By buffer, a device and the register of the bytes that its temporaries take."""
    nibbles: Sequence[Extents]
    """The runtime layouts of 4-bit tensors, for which some sizes are invalid."""
    lifetimes: Sequence[Sequence[Lifetime | None]]
    """For each pointer of each call."""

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
        """Whether it is all data, and code that its plugins can store."""
        is_on_one_device = len(self.arenas) == 1
        return is_on_one_device and all(isinstance(call, TableCall) and call.kernel.is_picklable for call in self.calls)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.calls, self.tape, self.buffers, self.constants, self.arenas, self.nibbles, self.lifetimes)

    def lines(self) -> Iterator[str]:
        """The printed form: the tape, then the size of each arena, then the calls."""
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
