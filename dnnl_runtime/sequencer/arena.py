"""Memory planning: temporaries that are never alive together share bytes."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dnnl_runtime.device import Device
from dnnl_runtime.formula import Int, evaluate
from dnnl_runtime.formula.index import Given
from dnnl_runtime.sequencer.occupancy import lowest_offsets
from dnnl_runtime.sequencer.tape import Opcode, Tape

ALIGNMENT = 256  # Enough for any device's widest load.


@dataclass(eq=False, slots=True)
class Scratch:
    """A temporary in a device's arena. It is live from the first call that uses it to the last."""

    device: Device
    nbytes: Int
    first: int = -1
    last: int = -1

    def use(self, call: int) -> None:
        self.first, self.last = call if self.first < 0 else self.first, call


def arena_for(scratches: Sequence[Scratch], given: Given = ()) -> tuple[list[int], int]:
    """Return the offset of each temporary at the given sizes, and the size of the arena."""
    sizes = [-(-max(evaluate(each.nbytes, given), 1) // ALIGNMENT) * ALIGNMENT for each in scratches]
    offsets = lowest_offsets(sizes, [(each.first, each.last) for each in scratches])
    return offsets, max(map(sum, zip(offsets, sizes, strict=True)), default=0)


def arena_on_tape(scratches: Sequence[Scratch], typical: Given, tape: Tape) -> tuple[dict[Scratch, int], int]:
    """Like `arena_for`, but for any sizes: return registers for the offsets and for the arena's size.

    The temporaries keep the order in memory that they have at the typical sizes.
    """
    planned, nbytes = arena_for(scratches, typical)
    if all(isinstance(each.nbytes, int) for each in scratches):
        return dict(zip(scratches, map(tape.register, planned), strict=True)), tape.register(nbytes)
    offsets, ends = dict[Scratch, int](), dict[Scratch, int]()
    rounded = {
        size: (size + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT for size in {each.nbytes: 0 for each in scratches}
    }
    for each, lower in _beneath(dict(zip(scratches, planned, strict=True))).items():
        offsets[each] = tape.reduce(Opcode.GREATEST, sorted({ends[other] for other in lower}))
        ends[each] = tape.combine(Opcode.ADD, offsets[each], tape.register(rounded[each.nbytes]))
    return offsets, tape.reduce(Opcode.GREATEST, sorted(set(ends.values())))


def _beneath(offsets: Mapping[Scratch, int]) -> dict[Scratch, set[Scratch]]:
    """Map each temporary, lowest first, to those that lie directly below it at some time while it is live."""
    beneath: dict[Scratch, set[Scratch]] = {each: set() for each in sorted(offsets, key=offsets.__getitem__)}
    events = [(each.first, False, each) for each in offsets] + [(each.last, True, each) for each in offsets]
    alive: list[Scratch] = []
    for _, is_death, each in sorted(events, key=lambda event: event[:2]):
        place = bisect.bisect_left(alive, offsets[each], key=offsets.__getitem__)
        if is_death:
            del alive[place]
            continue
        alive.insert(place, each)
        for lower, upper in itertools.pairwise(alive[max(place - 1, 0) : place + 2]):
            beneath[upper].add(lower)
    return beneath
