"""The lowering of each op kind to primitives."""

from dnnl_runtime.graph.lowering.kinds import (
    attention,
    convolution,
    elementwise,
    lines,
    movement,
    products,
    recurrent,
    signals,
    statistics,
    windows,
)
from dnnl_runtime.graph.lowering.site import Lowering

_FAMILIES = (attention, convolution, elementwise, lines, movement, products, recurrent, signals, statistics, windows)
LOWERINGS: dict[str, Lowering] = {kind: lowering for family in _FAMILIES for kind, lowering in family.LOWERINGS.items()}

__all__ = ["LOWERINGS"]
