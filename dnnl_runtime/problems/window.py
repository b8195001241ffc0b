"""The sliding window of convolution and pooling."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, integer, integers

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]]
MAX_EXTENT = 2**31 - 1
SAME_PADDINGS = ("same_upper", "same_lower")


class WindowAxis(NamedTuple):
    """One spatial axis of a window. Kernel tap `k` of output `o` reads input `o * stride + k * dilation - before`.

    An axis is open if its size is known only at execution. `input` and `output` are then `RUNTIME_DIM`, and so is a
    padding that depends on them.
    """

    input: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        """The dilated kernel size: the number of inputs from the first tap to the last, inclusive."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def is_open(self) -> bool:
        return type(self.input) is int and self.input == RUNTIME_DIM

    @property
    def output(self) -> int:
        if self.is_open:
            return RUNTIME_DIM
        return (self.input + self.before + self.after - self.reach) // self.stride + 1

    def taps(self, output: int) -> range:
        """The taps of an output that fall inside the input."""
        origin = output * self.stride - self.before
        return range(max(0, -(origin // self.dilation)), min(self.kernel, -((origin - self.input) // self.dilation)))


def window_axes(
    inputs: Sequence[int], kernel: PerAxis, strides: PerAxis, dilations: PerAxis, padding: Padding
) -> tuple[WindowAxis, ...]:
    """Return validated axes. A single number applies to every axis, and a single padding to both ends of an axis."""
    rank = len(inputs)
    check(1 <= rank <= 3, f"src has {rank + 2} axes, expected batch, channels and 1 to 3 spatial axes")
    ends = padding_pairs(padding, rank)
    named = {"kernel": kernel, "strides": strides, "dilations": dilations}
    columns = [integers(name, per_axis(name, value, rank)) for name, value in named.items()]
    for name, column in zip(named, columns, strict=True):
        check(all(1 <= n <= MAX_EXTENT for n in column), f"{name} is {column}, expected values from 1 to {MAX_EXTENT}")
    axes = tuple(
        WindowAxis(size, k, s, d, before, after)
        for size, k, s, d, (before, after) in zip(inputs, *columns, ends, strict=True)
    )
    check_axes(axes)
    return axes


def check_axes(axes: Sequence[WindowAxis]) -> None:
    for position, axis in enumerate(axes):
        pads = f"padding {axis.before, axis.after} of spatial axis {position}"
        check(axis.before >= 0, f"{pads} is negative before the axis; only the end may be cut")
        check(axis.before <= MAX_EXTENT >= axis.after, f"{pads} is over the limit of {MAX_EXTENT}")
        fits = axis.is_open or axis.output > 0 or (axis.output == 0 and axis.input == 0)
        check(fits, f"the kernel spans {axis.reach}, more than the input of {axis.input} with the {pads}")


def ruled_window(
    inputs: Sequence[int], kernel: PerAxis, strides: PerAxis, dilations: PerAxis, padding: Padding, rule: str | None
) -> dict[str, Any]:
    """Return a problem's `axes` and `padding_rule` fields. The rule is applied now wherever that is possible."""
    stated = window_axes([RUNTIME_DIM] * len(inputs), kernel, strides, dilations, padding)
    return sized_window(stated, inputs, rule)


def sized_window(axes: Sequence[WindowAxis], inputs: Sequence[int], rule: str | None) -> dict[str, Any]:
    """Like `ruled_window`, for existing axes. Each open axis takes its size from `inputs`."""
    sized, waits = [], False
    for position, (axis, extent) in enumerate(zip(axes, inputs, strict=True)):
        if axis.is_open and extent != RUNTIME_DIM:
            axis = padded_by(rule, axis._replace(input=extent))
            check_axes([WindowAxis()] * position + [axis])
        elif axis.is_open and rule == "ceil":
            axis = rounding_up(axis)
        elif axis.is_open and rule and axis.stride == 1:  # With stride 1, the padding does not depend on the size.
            axis = padded_by(rule, axis._replace(input=axis.reach))._replace(input=RUNTIME_DIM)
        elif axis.is_open and rule:
            axis, waits = axis._replace(before=RUNTIME_DIM, after=RUNTIME_DIM), True
        sized.append(axis)
    return {"axes": tuple(sized), "padding_rule": rule if waits else None}


def padded_by(rule: str | None, axis: WindowAxis) -> WindowAxis:
    """Return an axis of known size with the padding that "same_upper", "same_lower" or "ceil" gives it."""
    if rule not in SAME_PADDINGS:
        return rounded_up(axis) if rule else axis
    outputs = -(-axis.input // axis.stride)
    total = (outputs - 1) * axis.stride + axis.reach - axis.input
    if axis.reach < axis.stride:  # Only then can the last window end before the input does.
        total = 0 if axis.reach == 1 else max(total, 0)
    before = (total + (rule == "same_lower")) // 2
    return axis._replace(before=before, after=total - before)


def transposed_extents(
    inputs: Sequence[int], kernel: PerAxis, strides: PerAxis, dilations: PerAxis, padding: Padding
) -> tuple[int, ...]:
    """Return a deconvolution's dst sizes: the smallest from which a convolution would give `inputs`."""
    axes = window_axes([RUNTIME_DIM] * len(inputs), kernel, strides, dilations, padding)
    extents = tuple(
        n if n == RUNTIME_DIM else (n - 1) * axis.stride + axis.reach - axis.before - axis.after
        for n, axis in zip(inputs, axes, strict=True)
    )
    is_left = all(n >= 0 or n == RUNTIME_DIM for n in extents)
    check(is_left, f"padding {padding} cuts more than the whole result, leaving {extents}")
    return extents


def rounded_up(axis: WindowAxis) -> WindowAxis:
    """Apply `ceil_mode`: pad for one more window if inputs are left over, unless it would start past the input."""
    overhang = -(axis.input + axis.before + axis.after - axis.reach) % axis.stride
    starts_inside = axis.output * axis.stride < axis.before + axis.input
    return axis._replace(after=axis.after + overhang) if starts_inside else axis


def rounding_up(axis: WindowAxis) -> WindowAxis:
    """Apply `ceil_mode` to an open axis, with one padding that gives the windows of `rounded_up` for every size.

    The last window may not use all of that padding.
    """
    return axis._replace(after=max(axis.after, min(axis.after + axis.stride, axis.reach) - 1))


def window_keywords(axes: Sequence[WindowAxis]) -> dict[str, Any]:
    return {
        "strides": tuple(axis.stride for axis in axes),
        "dilations": tuple(axis.dilation for axis in axes),
        "padding": tuple((axis.before, axis.after) for axis in axes),
    }


def as_3d(axes: tuple[WindowAxis, ...]) -> tuple[WindowAxis, ...]:
    return (WindowAxis(),) * (3 - len(axes)) + axes


def padding_pairs(padding: Padding, rank: int) -> tuple[tuple[int, int], ...]:
    ends = (per_axis("padding of an axis", pad, 2) for pad in per_axis("padding", padding, rank))
    return tuple((integer("padding", before), integer("padding", after)) for before, after in ends)


def per_axis(what: str, value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value] * count
    check(len(values) == count, f"{what} is {value!r}, expected one number or {count} entries")
    return values
