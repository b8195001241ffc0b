"""The numbers that a slot gives a kernel."""

import dnnl_runtime as dnnl
from dnnl_runtime.formula.index import Size, bounds
from dnnl_runtime.sequencer import Slot


def test_whether_an_axis_moves_is_known_to_be_0_or_1():
    """Kernels multiply it by a dim and a stride, so with a bound of -1 their own bounds overflowed 64 bits."""
    slot = Slot.of_argument(0, "src", dnnl.MemoryDesc((dnnl.RUNTIME_DIM, 4)))
    assert bounds(slot.number(Size("src", "moves", 0))) == (0, 1)
