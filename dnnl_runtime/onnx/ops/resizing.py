"""Resize. It is separable, so each axis is one gather with weights that follow from the sizes alone."""

from __future__ import annotations

import math
from typing import NamedTuple

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.building.algebra import along, arange, axes_of, reduce, repeat, take_nearest, where
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.sizes.layouts import replaced
from dnnl_runtime.graph.sizes.symbols import hint, same, scaled
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.ops.interpolation import cubic_weight

MOST_EXTENT = 1 << 24
_NEAREST_MODES = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
_TRANSFORMS = (
    *("asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
)


class _Axis(NamedTuple):
    number: int
    old: int
    new: int
    scale: float | None
    """None if the model gives the new extent instead of a scale."""
    region: tuple[float, float]

    @property
    def is_whole(self) -> bool:
        """Whether the new extent needed no rounding."""
        numerator, denominator = (self.scale or 1).as_integer_ratio()
        return self.scale is None or same(self.old * numerator, self.new * denominator)

    def unscaled(self, x: Traced) -> Traced:
        return x / self.scale if self.scale else x * self.old / self.new


@converts("Resize", "Upsample")
def _resize(call: Call, x: Traced, *inputs: Traced | None) -> Traced:
    given = [each.numbers() if each and each.size else [] for each in inputs]
    region, scales, sizes = [*given, [], [], []][:3] if call.node.version >= 11 else ([], given[0], [])
    mode = call.choice("mode", "nearest", "linear", "cubic")
    transform = call.choice("coordinate_transformation_mode", *_TRANSFORMS)
    if mode != "nearest" and not x.dtype.is_float:
        raise Unimplemented(f"{mode} interpolation is not supported for {x.dtype}")
    axes = _plan(call, x, region if transform == "tf_crop_and_resize" else [], scales, sizes)
    if axes and mode == "linear" and _is_the_primitives(call, x, axes, transform):
        extents = {axis.number: axis.new for axis in axes}
        spatial = [extents.get(number, x.shape[number]) for number in range(2, x.rank)]
        return op("Interpolate", x, mode="linear", sizes=spatial, data_format="NCX")

    if mode == "nearest" and _only_repeats(call, axes, transform):
        for axis in axes:
            x = repeat(x, axis.number, hint(axis.new) // hint(axis.old))
        return x

    result, outside = x if mode == "nearest" else x.widened(), []
    for axis in axes:
        places = _places(axis, transform, DataType.f32 if mode == "nearest" else result.dtype)
        result = _nearest(call, result, axis, places) if mode == "nearest" else _blended(call, result, axis, places)
        if transform == "tf_crop_and_resize":
            outside.append(along((places < 0) | (places > axis.old - 1), axis.number, x.rank))
    for is_outside in outside:
        result = where(is_outside, result.like(call["extrapolation_value"]), result)
    return result.to(x.dtype)


def _plan(call: Call, x: Traced, region: list[float], scales: list[float], sizes: list[int]) -> list[_Axis]:
    """Validate the arguments, and describe each axis that changes."""
    numbers = axes_of(call["axes"] or range(x.rank), x.rank)
    check(bool(scales) != bool(sizes), "it needs either scales or sizes")
    check(len(scales or sizes) == len(numbers), f"{scales or sizes} is not one number for each of {len(numbers)} axes")
    check(all(0 < scale < math.inf for scale in scales), f"the scales {scales} must be positive")
    check(len(region) in (0, 2 * len(numbers)), f"roi is {region}, expected two numbers for each axis")
    check(all(map(math.isfinite, region)), f"roi is {region}, expected finite numbers")
    policy = call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller") if sizes else "stretch"
    if policy != "stretch":
        ratios = [int(size) / max(int(x.shape[number]), 1) for size, number in zip(sizes, numbers, strict=True)]
        scales = [min(ratios) if policy == "not_larger" else max(ratios)] * len(numbers)

    axes = []
    for position, number in enumerate(numbers):
        start, end = region[position :: len(numbers)] or (0.0, 1.0)
        is_kept = scales[position] == 1 if scales else same(sizes[position], x.shape[number])
        if is_kept and (start, end) == (0, 1):
            continue
        old, scale = x.shape[number], scales[position] if scales else None
        check(old, f"axis {number} is empty")
        new = sizes[position] if scale is None else int(int(old) * scale + 0.5) if sizes else scaled(old, scale)
        check(0 <= new < MOST_EXTENT, f"axis {number} would have {new} elements")
        axes.append(_Axis(number, old, new, scale, (start, end)))
    return axes


def _is_the_primitives(call: Call, x: Traced, axes: list[_Axis], transform: str) -> bool:
    is_centred = transform in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel") and not call["antialias"]
    return is_centred and x.rank <= 5 and all(axis.number >= 2 and axis.is_whole and axis.new > 1 for axis in axes)


def _only_repeats(call: Call, axes: list[_Axis], transform: str) -> bool:
    """Whether each element is simply repeated a known number of times, which needs no indices."""
    rule = call.choice("nearest_mode", *_NEAREST_MODES)
    is_centred = transform in ("half_pixel", "pytorch_half_pixel") and rule.startswith("round")
    if not is_centred and (transform, rule) != ("asymmetric", "floor"):
        return False
    return all(axis.is_whole and same(hint(axis.new) // hint(axis.old) * axis.old, axis.new) for axis in axes)


def _places(axis: _Axis, transform: str, dtype: DataType) -> Traced:
    """Return each output element's coordinate on the input axis. Dividing last keeps whole coordinates exact."""
    steps, (start, end) = arange(axis.new, dtype), axis.region
    if transform in ("align_corners", "tf_crop_and_resize"):
        last = steps.like(axis.old - 1)
        if axis.new <= 1:
            return steps + last * (0 if transform == "align_corners" else (start + end) / 2)
        return steps * (end - start) * last / (axis.new - 1) + last * start
    if transform == "asymmetric" or (transform == "pytorch_half_pixel" and axis.new <= 1):
        return axis.unscaled(steps)
    centres = axis.unscaled(steps + 0.5)
    if transform == "half_pixel_symmetric":
        centres += (steps.like(axis.old) - axis.unscaled(steps.like(axis.new))) / 2
    return centres if transform == "tf_half_pixel_for_nn" else centres - 0.5


def _nearest(call: Call, x: Traced, axis: _Axis, places: Traced) -> Traced:
    rule = call.choice("nearest_mode", *_NEAREST_MODES)
    if call.node.version < 11 and axis.scale and axis.scale < 1:
        rule = "ceil"
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rule, 0)
    indices = (places + shift).apply("Floor" if rule in ("floor", "round_prefer_ceil") else "Ceil")
    return take_nearest(x, axis.number, indices)


def _blended(call: Call, x: Traced, axis: _Axis, places: Traced) -> Traced:
    is_cubic = call.choice("mode", "linear", "cubic") == "cubic"
    stretch = 1.0
    if call["antialias"] and axis.new:
        stretch = max(1 / axis.scale if axis.scale else int(axis.old) / int(axis.new), 1)
    reach, places = math.ceil((2 if is_cubic else 1) * stretch), along(places, 0, 2)
    taps = places.apply("Floor") + (arange(2 * reach, x.dtype) + (1 - reach))
    distance = (taps - places).apply("Abs") / stretch
    if is_cubic:
        weights = where(distance < 2, cubic_weight(distance, call["cubic_coeff_a"]), 0)
    else:
        weights = (1 - distance).apply("Maximum", 0)
    if call["exclude_outside"]:
        weights = where((taps >= 0) & (taps < axis.old), weights, 0)
    totals = reduce("Sum", weights, [1], keep=True)
    weights /= where(totals.differs(0), totals, 1)
    factors = weights.reshape(replaced((1,) * x.rank, axis.number, *weights.shape))
    return reduce("Sum", take_nearest(x, axis.number, taps) * factors, [axis.number + 1])
