"""The inputs that a sliding window reads, as slices. Padding is skipped, and never materialised."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dnnl_runtime.plugin import WindowAxis


class Tap(NamedTuple):
    """One kernel position on one axis: the outputs for which it falls inside the input, and what they read."""

    position: int
    outputs: slice
    inputs: slice


def taps(axis: WindowAxis, outputs: int) -> Iterator[Tap]:
    """Yield the taps that read any input for the first `outputs` outputs."""
    for position in range(axis.kernel):
        shift = position * axis.dilation - axis.before
        first, end = max(0, -(shift // axis.stride)), min(outputs, -((shift - axis.input) // axis.stride))
        if first < end:
            yield Tap(position, slice(first, end), _progression(first * axis.stride + shift, end - first, axis.stride))


def each_tap(axes: Sequence[WindowAxis]) -> Iterator[tuple[Any, Any, Any]]:
    """Yield `taps` over all axes at once, in row-major order.

    Each item has the kernel position, the outputs and the inputs, as indices into the last axes of an array.
    """
    for tap in itertools.product(*(taps(axis, axis.output) for axis in axes)):
        position, outputs, inputs = zip(*tap, strict=True)
        yield (..., *position), (..., *outputs), (..., *inputs)


def window(axis: WindowAxis, output: int) -> tuple[slice, slice]:
    """The taps of one output that fall inside the input, and the inputs that they read."""
    inside = axis.taps(output)
    first_input = output * axis.stride + inside.start * axis.dilation - axis.before
    return _progression(inside.start, len(inside), 1), _progression(first_input, len(inside), axis.dilation)


def crop(axis: WindowAxis, outputs: slice) -> tuple[slice, WindowAxis]:
    """Return the slice of inputs that a slice of outputs reads, and the axis relative to the start of both slices."""
    origin = outputs.start * axis.stride - axis.before
    reach = (outputs.stop - 1 - outputs.start) * axis.stride + axis.reach
    start, stop = (min(max(edge, 0), axis.input) for edge in (origin, origin + reach))
    return slice(start, stop), axis._replace(input=stop - start, before=start - origin)


def _progression(start: int, count: int, step: int) -> slice:
    return slice(start, start + count * step, step)
