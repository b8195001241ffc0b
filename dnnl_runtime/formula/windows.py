"""The windows of a problem in terms of the sizes that its arguments have at execution."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from dnnl_runtime.formula.index import Point, greatest
from dnnl_runtime.layout import RUNTIME_DIM

if TYPE_CHECKING:
    from dnnl_runtime.problems import WindowAxis, Windowed


def sized_axes(problem: Windowed, inputs: Point, outputs: Point) -> tuple[WindowAxis, ...]:
    """Return the problem's window axes, with `Index` expressions for the sizes and padding of the open ones.

    `inputs` and `outputs` are the spatial extents of the two `problem.window_tensors`. Where a rule decides the
    padding, `after` is how far the last window reaches past the input, which is negative if it stops short.
    """
    axes = []
    for axis, extent, windows in zip(problem.axes, inputs, outputs, strict=True):
        if axis.is_open and axis.before != RUNTIME_DIM:
            axis = axis._replace(input=cast(int, extent))
        elif axis.is_open:
            total = (windows - 1) * axis.stride + axis.reach - extent
            before = (greatest(total, 0) + (problem.padding_rule == "same_lower")) // 2
            sized: dict[str, Any] = {"input": extent, "before": before, "after": total - before}
            axis = axis._replace(**sized)
        axes.append(axis)
    return tuple(axes)
