"""Resize. It is separable, so each axis is one gather with weights that follow from the sizes alone."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dnnl_runtime.device import check_room
from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.building.algebra import along, axes_of, reduce, where
from dnnl_runtime.graph.building.folding import Array
from dnnl_runtime.graph.building.traced import Traced, constant, op
from dnnl_runtime.graph.sizes.layouts import replaced
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts

MOST_EXTENT = 1 << 24
_TRANSFORMS = (
    *("asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
)


class _Axis(NamedTuple):
    number: int
    old: int
    new: int
    scale: float
    exact: float
    """The new extent before it was rounded."""
    region: tuple[float, float]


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

    result, outside = x if mode == "nearest" else x.widened(), []
    for axis in axes:
        places = _places(axis, transform)
        result = _nearest(call, result, axis, places) if mode == "nearest" else _blended(call, result, axis, places)
        if transform == "tf_crop_and_resize":
            outside.append(
                along(constant((places < 0) | (places > axis.old - 1), DataType.boolean), axis.number, x.rank)
            )
    for is_outside in outside:
        result = where(is_outside, result.like(call["extrapolation_value"]), result)
    return result.to(x.dtype)


def _plan(call: Call, x: Traced, region: list[float], scales: list[float], sizes: list[int]) -> list[_Axis]:
    """The axes that change. The others may stay symbols."""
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
        old = int(x.shape[number])
        check(old, f"axis {number} is empty")
        exact = old * scales[position] if scales else int(sizes[position])
        check(0 <= exact < MOST_EXTENT, f"axis {number} would have {exact} elements")
        new = int(exact + 0.5) if sizes else int(np.float32(exact))
        axes.append(_Axis(number, old, new, exact / old, exact, (start, end)))
    return axes


def _is_the_primitives(call: Call, x: Traced, axes: list[_Axis], transform: str) -> bool:
    is_centred = transform in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel") and not call["antialias"]
    return is_centred and x.rank <= 5 and all(axis.number >= 2 and axis.new == axis.exact > 1 for axis in axes)


def _places(axis: _Axis, transform: str) -> Array:
    """Where on the old axis each new element lies."""
    check_room(32 * axis.new)
    steps, (start, end) = np.arange(axis.new, dtype=np.float64), axis.region
    if transform in ("align_corners", "tf_crop_and_resize"):
        if axis.new <= 1:
            return steps + (0 if transform == "align_corners" else (start + end) / 2 * (axis.old - 1))
        return start * (axis.old - 1) + steps * (end - start) * (axis.old - 1) / (axis.new - 1)
    if transform == "asymmetric" or (transform == "pytorch_half_pixel" and axis.new == 1):
        return steps / axis.scale
    shift = {"tf_half_pixel_for_nn": 0.5, "half_pixel_symmetric": axis.old / 2 * (1 - axis.new / (axis.exact or 1))}
    return (steps + 0.5) / axis.scale - 0.5 + shift.get(transform, 0)


def _nearest(call: Call, x: Traced, axis: _Axis, places: Array) -> Traced:
    places = places.astype(np.float32).astype(np.float64)  # A scale in f32 must not turn 5 into 4.9999998.
    rule = call.choice("nearest_mode", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    if call.node.version < 11 and axis.scale < 1:
        rule = "ceil"
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rule, 0)
    indices = (np.floor if rule in ("floor", "round_prefer_ceil") else np.ceil)(places + shift)
    return _take(x, axis, indices)


def _blended(call: Call, x: Traced, axis: _Axis, places: Array) -> Traced:
    is_cubic = call.choice("mode", "linear", "cubic") == "cubic"
    stretch = max(1 / axis.scale, 1) if call["antialias"] and axis.scale else 1
    reach = math.ceil((2 if is_cubic else 1) * stretch)
    check_room(64 * (axis.new + 1) * reach)
    taps = np.add.outer(np.floor(places), np.arange(1 - reach, reach + 1))
    distance = np.abs(taps - places[:, np.newaxis]) / stretch
    weights = _cubic(distance, call["cubic_coeff_a"]) if is_cubic else np.maximum(1 - distance, 0)
    if call["exclude_outside"]:
        weights *= (taps >= 0) & (taps < axis.old)
    totals = weights.sum(axis=1, keepdims=True)
    weights /= np.where(totals == 0, 1, totals)
    factors = constant(weights, x.dtype).reshape(replaced((1,) * x.rank, axis.number, *weights.shape))
    return reduce("Sum", _take(x, axis, taps) * factors, [axis.number + 1])


def _cubic(distance: Array, a: float) -> Array:
    """Keys' kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _take(x: Traced, axis: _Axis, indices: Array) -> Traced:
    inside = np.clip(indices, 0, axis.old - 1).astype(np.int32)
    return op("Gather", x, constant(inside, DataType.s32), axis=axis.number)
