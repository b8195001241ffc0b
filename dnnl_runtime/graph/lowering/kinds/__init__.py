"""Each op kind in terms of primitives."""

from dnnl_runtime.graph.lowering.kinds import (
    attention,
    convolution,
    elementwise,
    lines,
    movement,
    products,
    recurrent,
    statistics,
    windows,
)
from dnnl_runtime.graph.lowering.site import Lowering

LOWERINGS: dict[str, Lowering] = {
    kind: lowering
    for family in (attention, convolution, elementwise, lines, movement, products, recurrent, statistics, windows)
    for kind, lowering in family.LOWERINGS.items()
}

__all__ = ["LOWERINGS"]
