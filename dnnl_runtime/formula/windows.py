"""The windows of a problem in terms of the sizes that its arguments have at execution."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dnnl_runtime.formula.index import Point, greatest
from dnnl_runtime.layout import RUNTIME_DIM

if TYPE_CHECKING:
    from dnnl_runtime.problems import WindowAxis, Windowed


def sized_axes(problem: Windowed, inputs: Point, outputs: Point) -> tuple[WindowAxis, ...]:
    """The problem's axes, of which the open ones have an `Index` for `input`, `output` and what padding follows.

    `inputs` and `outputs` are the spatial extents of the two `problem.window_tensors`. The `after` of an open axis is
    how far its last window reaches past the input, which is negative if it stops short.
    """
    axes = []
    for axis, extent, windows in zip(problem.axes, inputs, outputs, strict=True):
        if axis.is_open:
            total = (windows - 1) * axis.stride + axis.reach - extent
            follows = (greatest(total, 0) + (problem.padding_rule == "same_lower")) // 2
            before = follows if axis.before == RUNTIME_DIM else axis.before
            sized: dict[str, Any] = {"input": extent, "before": before, "after": total - before}
            axis = axis._replace(**sized)
        axes.append(axis)
    return tuple(axes)
