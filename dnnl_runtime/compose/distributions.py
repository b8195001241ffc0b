"""Uniform and normal random tensors.

The four words from one Philox counter go to different vectors of dst, so no counter is evaluated twice.
"""

from __future__ import annotations

import ml_dtypes

from dnnl_runtime.compose.butterflies import turned
from dnnl_runtime.compose.randomness import halves_of, philox
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import FALSE, Value, ceil_div, less, product, unravel, var
from dnnl_runtime.problems import Random

_COUNTERS = 16
"""The Philox counters per block of elements. `Random` defines this number, so it is the same on every device."""


def random(task: Task[Random]) -> None:
    dst, is_normal = task["dst"], task.problem.algorithm == "normal"
    size, per_block = product(dst.dims), _COUNTERS * (2 if dst.dtype == "f64" else 4)
    block, lane = var("block", ceil_div(size, per_block)), var("lane", _COUNTERS)
    key, offset = ([number.to("s32"), (number >> 32).to("s32")] for number in (task["key"][[0]], task["key"][[1]]))
    words = philox([*offset, *halves_of(block * _COUNTERS + lane)], key)
    if dst.dtype == "f64":
        numbers = [_fraction(high, 27) + _fraction(low, 26) * 2.0**-27 for high, low in _pairs(words)]
    else:  # Draw no more bits than the significand of dst holds, or rounding could give exactly 1.
        digits = 24 if is_normal else ml_dtypes.finfo(dst.dtype.numpy).nmant + 1  # type: ignore[no-untyped-call]
        numbers = [_fraction(word, digits) for word in words]
    if is_normal:
        numbers = [each for pair in _pairs(numbers) for each in _normal_pair(*pair)]
    positions = (block * per_block + lane + _COUNTERS * turn for turn in range(len(numbers)))
    stores = [
        dst.store(unravel(position, dst.dims), number, inside)
        for position, number in zip(positions, numbers, strict=True)
        if (inside := less(position, size)) is not FALSE
    ]
    task.script.run([block, lane], *stores)


def _pairs(values: list[Value]) -> list[tuple[Value, Value]]:
    return list(zip(values[::2], values[1::2], strict=True))


def _fraction(word: Value, digits: int) -> Value:
    """Return the top `digits` bits of a word as an exact float in [0, 1)."""
    return (word >> 32 - digits).to("f32" if digits <= 24 else "f64") * 2.0**-digits


def _normal_pair(first: Value, second: Value) -> tuple[Value, Value]:
    radius, quarters = ((1 - first).function("log") * -2).function("sqrt"), (second * 4).function("round")
    point = turned(quarters.to("s32"), second * 4 - quarters).scaled(radius)
    return point.real, point.imag
