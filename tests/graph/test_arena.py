"""Memory planning."""

import itertools
import sys

from hypothesis import given
from hypothesis import strategies as st

from dnnl_runtime.graph.program.arena import ALIGNMENT, Arena
from dnnl_runtime.graph.sizes.symbols import Sizes


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 8), st.integers(1, 6)), max_size=12))
def test_the_largest_tensor_goes_first_into_the_lowest_gap(tensors):
    lives = [set(range(first, first + length + 1)) for first, length, _ in tensors]
    blocks = [count for *_, count in tensors]
    steps = [{key: blocks[key] * ALIGNMENT for key, life in enumerate(lives) if now in life} for now in range(30)]
    offsets, held = Arena(steps).placed(Sizes()).offsets, {}
    for key in sorted(range(len(tensors)), key=lambda key: (-blocks[key], min(lives[key]))):
        taken = {block for other in held if lives[other] & lives[key] for block in held[other]}
        gaps = (range(start, start + blocks[key]) for start in itertools.count())
        held[key] = next(gap for gap in gaps if taken.isdisjoint(gap))
        assert offsets[key] == held[key].start * ALIGNMENT


def lines_to_plan(count):
    """For tensors that are all alive at once, as the skip connections of a U-Net are."""
    steps, lines, outer = [{key: 100} for key in (*range(count), *reversed(range(count)))], [], sys.gettrace()

    def trace(frame, event, argument):
        lines.append(event)
        return trace

    sys.settrace(trace)
    try:
        Arena(steps)
    finally:
        sys.settrace(outer)
    return len(lines)


def test_the_work_grows_little_faster_than_the_graph():
    assert lines_to_plan(500) < 20 * lines_to_plan(50)
