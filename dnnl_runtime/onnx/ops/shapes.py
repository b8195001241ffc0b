"""Ops that query a shape, or rearrange a tensor's elements into another shape."""

from __future__ import annotations

import math

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import axes_of, tile
from dnnl_runtime.graph.building.traced import Traced, constant, op
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts


@converts("Shape")
def _shape(call: Call, x: Traced) -> Traced:
    return constant(x.shape[call["start"] : call["end"]], DataType.s64)


@converts("Size")
def _size(call: Call, x: Traced) -> Traced:
    return constant(x.size, DataType.s64)


@converts("Reshape")
def _reshape(call: Call, x: Traced, shape: Traced) -> Traced:
    return x.reshape(op("StaticReshape", x, shape=shape.numbers(), special_zero=not call["allowzero"]).shape)


@converts("Flatten")
def _flatten(call: Call, x: Traced) -> Traced:
    axis = call["axis"]
    check(-x.rank <= axis <= x.rank, f"axis is {axis}, but the input has {x.rank} axes")
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def _squeeze(call: Call, x: Traced, axes: Traced | None = None) -> Traced:
    named = call.numbers("axes", axes)
    dropped = [axis for axis, n in enumerate(x.shape) if n == 1] if named is None else axes_of(named, x.rank)
    check(all(x.shape[axis] == 1 for axis in dropped), f"the axes {dropped} of {x.shape} are not all 1")
    return x.reshape(n for axis, n in enumerate(x.shape) if axis not in dropped)


@converts("Unsqueeze")
def _unsqueeze(call: Call, x: Traced, axes: Traced | None = None) -> Traced:
    named, extents = call.numbers("axes", axes) or [], iter(x.shape)
    added = axes_of(named, x.rank + len(named))
    return x.reshape([1 if axis in added else next(extents) for axis in range(x.rank + len(added))])


@converts("Transpose")
def _transpose(call: Call, x: Traced) -> Traced:
    return x.transpose(call["perm"] or reversed(range(x.rank)))


@converts("Expand")
def _expand(call: Call, x: Traced, shape: Traced) -> Traced:
    return x.expand(extents(shape))


@converts("Tile")
def _tile(call: Call, x: Traced, repeats: Traced) -> Traced:
    counts = extents(repeats)
    check(len(counts) == x.rank, f"repeats is {counts}, but the input has {x.rank} axes")
    return tile(x, counts)


@converts("DepthToSpace")
def _depth_to_space(call: Call, x: Traced) -> Traced:
    n, c, h, w, side = _blocks(call, x)
    check(not c % side**2, f"blocks of {side} by {side} do not divide the {c} channels")
    c //= side**2
    if call.choice("mode", "DCR", "CRD") == "DCR":
        x = x.reshape((n, side, side, c, h, w)).transpose((0, 3, 4, 1, 5, 2))
    else:
        x = x.reshape((n, c, side, side, h, w)).transpose((0, 1, 4, 2, 5, 3))
    return x.reshape((n, c, h * side, w * side))


@converts("SpaceToDepth")
def _space_to_depth(call: Call, x: Traced) -> Traced:
    n, c, h, w, side = _blocks(call, x)
    check(not h % side and not w % side, f"blocks of {side} by {side} do not divide {h} by {w}")
    order = (0, 3, 5, 1, 2, 4) if call.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    x = x.reshape((n, c, h // side, side, w // side, side)).transpose(order)
    return x.reshape((n, c * side**2, h // side, w // side))


def extents(shape: Traced) -> list[int]:
    numbers = shape.numbers()
    check(all(extent >= 0 for extent in numbers), f"the dims {numbers} must not be negative")
    return numbers


def _blocks(call: Call, x: Traced) -> tuple[int, ...]:
    check(x.rank == 4, f"the input has dims {x.shape}, expected batch, channels, height and width")
    check(call["blocksize"] > 0, f"blocksize is {call['blocksize']}, expected 1 or more")
    return (*x.shape, call["blocksize"])
