"""Ops that make a tensor from a few numbers. Indices come from GenIndex, so their count may change between calls."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.building.algebra import axis_of, diagonals, pick, positions, progression, where
from dnnl_runtime.graph.building.needs import NeedsData
from dnnl_runtime.graph.building.traced import Traced, constant, initializer, name_new
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.ops.casts import cast
from dnnl_runtime.onnx.ops.shapes import extents


@converts("Constant")
def _constant(call: Call) -> Traced:
    check(len(call.node.attrs) == 1, "it needs exactly one attribute")
    ((name, value),) = call.node.attrs.items()
    if "string" in name:
        raise Unimplemented("the type string is not supported")
    return initializer(value) if name == "value" else constant(value, DataType.s64 if "int" in name else DataType.f32)


@converts("ConstantOfShape")
def _constant_of_shape(call: Call, shape: Traced) -> Traced:
    fill = constant(0, DataType.f32) if call["value"] is None else initializer(call["value"])
    return fill.reshape(()).expand(extents(shape))


@converts("Range")
def _range(call: Call, start: Traced, limit: Traced, delta: Traced) -> Traced:
    if start.dtype.is_float:
        count = _float_count(call, *(each.reshape(()) for each in (start, limit, delta)))
    else:
        first, last, step = start.number(), limit.number(), delta.number()
        check(step, "delta is 0")
        count = (last - first + step - (1 if step > 0 else -1)) // step
    wide = start.wide_dtype if start.dtype.is_float else DataType.s64  # limit - start may overflow the type.
    return progression(max(count, 0), start.reshape(()).to(wide), delta.reshape(()).to(wide)).to(start.dtype)


def _float_count(call: Call, start: Traced, limit: Traced, delta: Traced) -> Any:
    """Return the length of a float Range. A kernel computes it, unless the ends are constants or ratios of dims."""
    if all(each.array is not None for each in (start, limit, delta)):
        first, last, step = start.number(), limit.number(), delta.number()
        check(step, "delta is 0")
        check(math.isfinite((last - first) / step), f"there is no end to the range from {first} to {last} by {step}")
        return math.ceil((last - first) / step)
    steps = ((limit.widened() - start.widened()) / delta.widened()).apply("Ceil")
    call.checks.require(delta.differs(0), "delta is 0")
    name_new([count := steps.to(DataType.s64)], call.node.name)
    with suppress(NeedsData):
        return count.number()
    call.checks.require(steps.apply("Abs") < math.inf, "there is no end to the range")
    return call.computed(count)[0].number()


@converts("EyeLike")
def _eye_like(call: Call, x: Traced) -> Traced:
    check(x.rank == 2, f"the input has dims {x.shape}, expected a matrix")
    return diagonals(x).equals(call["k"]).to(call["dtype"] or x.dtype)


@converts("Trilu")
def _trilu(call: Call, x: Traced, k: Traced | None = None) -> Traced:
    check(x.rank >= 2, f"the input has dims {x.shape}, expected matrices")
    border = k.reshape(()).to(DataType.s32) if k else 0
    return where(diagonals(x) >= border if call["upper"] else diagonals(x) <= border, x, 0)


@converts("OneHot")
def _one_hot(call: Call, indices: Traced, depth: Traced, values: Traced) -> Traced:
    axis, count = axis_of(call["axis"], indices.rank + 1), cast(depth, DataType.s64).number()
    check(count > 0, f"depth is {count}, expected 1 or more")
    check(values.shape == (2,), f"values has dims {values.shape}, expected the off and the on value")
    before, after = indices.shape[:axis], indices.shape[axis:]
    indices = cast(indices, DataType.s64).reshape((*before, 1, *after))
    if call.node.version >= 11:
        indices = where(indices < 0, indices + count, indices)
    is_hot = indices.equals(positions((*before, count, *after), axis, DataType.s64))
    return where(is_hot, pick(values, 0, 1), pick(values, 0, 0))
