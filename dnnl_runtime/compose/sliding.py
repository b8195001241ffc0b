"""The index arithmetic of sliding windows, starting from an output position or from an input position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dnnl_runtime.formula import (
    TRUE,
    Int,
    Point,
    Value,
    all_of,
    ceil_div,
    greatest,
    least,
    less,
    var,
    variables,
    within,
)
from dnnl_runtime.problems import WindowAxis


class Window(NamedTuple):
    """At each point of the loops `over`, tap `taps` connects `outputs` to `inputs`, if the mask `inside` holds."""

    over: Point
    outputs: Point
    taps: Point
    inputs: Point
    inside: Value

    @staticmethod
    def of_output(axes: Sequence[WindowAxis], outputs: Point) -> Window:
        taps = variables("tap", (axis.kernel for axis in axes))
        return Window.between(axes, outputs, taps)._replace(over=taps)

    @staticmethod
    def between(axes: Sequence[WindowAxis], outputs: Point, taps: Point) -> Window:
        inputs = [
            o * axis.stride + k * axis.dilation - axis.before for axis, o, k in zip(axes, outputs, taps, strict=True)
        ]
        inside = all_of([within(position, axis.input) for position, axis in zip(inputs, axes, strict=True)])
        return Window((), outputs, taps, inputs, inside)

    @staticmethod
    def of_input(axes: Sequence[WindowAxis], inputs: Point) -> Window:
        """Enumerate the windows that cover an input position."""
        each_axis = (
            _covering(f"cover{n}", axis, position) for n, (axis, position) in enumerate(zip(axes, inputs, strict=True))
        )
        over, outputs, taps, masks = zip(*each_axis, strict=True)
        return Window(over, outputs, taps, inputs, all_of(masks))


def _covering(name: str, axis: WindowAxis, position: Int) -> tuple[Int, Int, Int, Value]:
    """Return (loop variable, output, tap, mask) for the windows that cover a position on one axis.

    The loop runs over the nearby outputs or over the taps, whichever are fewer.
    """
    padded, nearby = position + axis.before, -(-axis.reach // axis.stride)
    if nearby <= axis.kernel:
        turn = var(name, nearby)
        output, distance = padded // axis.stride - turn, padded % axis.stride + turn * axis.stride
        tap, rest = distance // axis.dilation, distance % axis.dilation
        is_tap = TRUE if nearby * axis.stride == axis.reach else less(distance, axis.reach)
    else:
        turn = tap = var(name, axis.kernel)
        origin, is_tap = padded - tap * axis.dilation, TRUE
        output, rest = origin // axis.stride, origin % axis.stride
    return turn, output, tap, all_of([is_tap, less(rest, 1), within(output, axis.output)])


def inputs_in_window(axes: Sequence[WindowAxis], outputs: Point) -> list[Int]:
    """Return, for each axis, how many taps of the window fall inside the input."""
    counts = []
    for axis, output in zip(axes, outputs, strict=True):
        margin = axis.before - output * axis.stride
        first, stop = (ceil_div(greatest(edge, 0), axis.dilation) for edge in (margin, margin + axis.input))
        counts.append(greatest(least(stop, axis.kernel) - first, 0))
    return counts
