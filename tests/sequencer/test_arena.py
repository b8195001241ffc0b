"""Memory planning."""

import itertools
import sys

from hypothesis import given
from hypothesis import strategies as st

from dnnl_runtime.device import HOST
from dnnl_runtime.formula import evaluate
from dnnl_runtime.formula.index import unknown_dim
from dnnl_runtime.sequencer.arena import ALIGNMENT, Scratch, arena_for, arena_on_tape
from dnnl_runtime.sequencer.tape import Tape, interpret

N = unknown_dim(0, "n")
TENSORS = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 8), st.integers(1, 6)), max_size=12)


@given(TENSORS)
def test_the_largest_tensor_goes_first_into_the_lowest_gap(tensors):
    lives = [set(range(first, first + length + 1)) for first, length, _ in tensors]
    blocks = [count for *_, count in tensors]
    scratches = [Scratch(HOST, count * ALIGNMENT, first, first + length) for first, length, count in tensors]
    (offsets, _), held = arena_for(scratches), {}
    for key in sorted(range(len(tensors)), key=lambda key: -blocks[key]):
        taken = {block for other in held if lives[other] & lives[key] for block in held[other]}
        gaps = (range(start, start + blocks[key]) for start in itertools.count())
        held[key] = next(gap for gap in gaps if taken.isdisjoint(gap))
        assert offsets[key] == held[key].start * ALIGNMENT


@given(TENSORS, st.integers(1, 999))
def test_at_other_sizes_tensors_that_are_alive_together_stay_apart(tensors, n):
    sizes = [N, N * N, 700, N * 40 + 3, 70_000 // N, 5000]
    scratches = [Scratch(HOST, sizes[kind - 1], first, first + length) for first, length, kind in tensors]
    offsets, total = arena_on_tape(scratches, (19,), tape := Tape())
    for register in tape.inputs:
        tape.registers[register] = n
    interpret(tape.code, tape.registers)
    starts = {each: tape.registers[offsets[each]] for each in scratches}
    ends = {each: starts[each] + evaluate(each.nbytes, (n,)) for each in scratches}
    assert all(ends[each] <= tape.registers[total] and not starts[each] % ALIGNMENT for each in scratches)
    for a, b in itertools.combinations(scratches, 2):
        assert a.last < b.first or b.last < a.first or ends[a] <= starts[b] or ends[b] <= starts[a]


def lines_to_plan(count):
    """For tensors that are all alive at once, as the skip connections of a U-Net are."""
    scratches, lines, outer = [Scratch(HOST, N * 100, n, 2 * count - n) for n in range(count)], [], sys.gettrace()

    def trace(frame, event, argument):
        lines.append(event)
        return trace

    sys.settrace(trace)
    try:
        arena_on_tape(scratches, (1,), Tape())
    finally:
        sys.settrace(outer)
    return len(lines)


def test_the_work_grows_little_faster_than_the_graph():
    assert lines_to_plan(500) < 20 * lines_to_plan(50)
