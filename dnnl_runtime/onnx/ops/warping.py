"""GridSample and DeformConv, which sample an image at positions that another tensor gives."""

from __future__ import annotations

import math

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import along, arange, full, move_axis, pick, positions, reduce, where
from dnnl_runtime.graph.building.layers import matmul
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.graph.definition.schemas.windows import sliding_axes
from dnnl_runtime.graph.sizes.symbols import fixed
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.ops.casts import cast
from dnnl_runtime.onnx.ops.convolutions import convolution_attrs
from dnnl_runtime.onnx.ops.interpolation import cubic_taps, linear_taps, pixels_at, weights_of, with_channel_axis

_FARTHEST = 2.0**62


@converts("GridSample")
def _grid_sample(call: Call, x: Traced, grid: Traced) -> Traced:
    count = x.rank - 2
    fits = count > 0 and grid.rank == x.rank and grid.shape[0] == x.shape[0] and grid.shape[-1] == count
    check(fits, f"the input has dims {x.shape} and the grid {grid.shape}, which do not fit")
    names = ("linear", "nearest", "cubic") if call.node.version >= 20 else ("bilinear", "nearest", "bicubic")
    mode = call.choice("mode", *names).removeprefix("bi")
    padding = call.choice("padding_mode", "zeros", "border", "reflection")
    aligns_corners, dims = bool(call["align_corners"]), (*x.shape[:2], *grid.shape[1:-1])
    if not math.prod(dims):
        return full(dims, 0, x.dtype)
    check(x.size, f"the input has dims {x.shape}, so there is no pixel to read")

    real = x.wide_dtype if x.dtype.is_float else DataType.f32 if x.dtype.bits < 32 else DataType.f64
    points = grid.widened().reshape((*[1] * count, dims[0], math.prod(dims[2:]), count))
    coordinates = [_in_pixels(pick(points, -1, -1 - axis), n, aligns_corners) for axis, n in enumerate(x.shape[2:])]
    taps = [(cubic_taps if mode == "cubic" else linear_taps)(each, axis) for axis, each in enumerate(coordinates)]
    pixels = [each.apply("Round") for each in coordinates] if mode == "nearest" else [each.pixels for each in taps]
    padded = [_padded(each, n, padding, aligns_corners) for each, n in zip(pixels, x.shape[2:], strict=True)]
    y = pixels_at(x, positions(points.shape[:-1], count), padded)
    if mode != "nearest":
        y = cast(reduce("Sum", y.to(real) * with_channel_axis(weights_of(taps).to(real)), range(count)), x.dtype)
    return move_axis(y.reshape((dims[0], *dims[2:], dims[1])), x.rank - 1, 1)


def _in_pixels(normalized: Traced, extent: int, aligns_corners: bool) -> Traced:
    """Convert coordinates from [-1, 1] to pixels. As in ONNX Runtime, NaN and huge values go to the first border."""
    coordinates = (normalized + 1) * 0.5 * (extent - 1) if aligns_corners else ((normalized + 1) * extent - 1) * 0.5
    return where(coordinates.apply("Abs") <= _FARTHEST, coordinates, 0 if aligns_corners else -0.5)


def _padded(pixels: Traced, extent: int, padding: str, aligns_corners: bool) -> Traced:
    """Apply the padding mode to pixel indices: clamp them, reflect them, or leave them to read zeros."""
    if padding == "border":
        return pixels.apply("Maximum", 0).apply("Minimum", extent - 1)
    if padding == "zeros":
        return pixels
    period = pixels.like(2 * (extent - aligns_corners)).apply("Maximum", 1)
    phase = pixels % period
    return phase.apply("Minimum", period - phase - (not aligns_corners))


@converts("DeformConv")
def _deform_conv(
    call: Call, x: Traced, w: Traced, offsets: Traced, bias: Traced | None = None, mask: Traced | None = None
) -> Traced:
    attrs, kernel, count = convolution_attrs(call, x, w), fixed(w.shape[2:]), x.rank - 2
    axes, groups, offset_groups = sliding_axes(attrs, x.shape[2:], kernel), call["group"], call["offset_group"]
    (batch, channels), features, outputs = x.shape[:2], w.shape[0], [axis.output for axis in axes]
    fits = groups > 0 and channels == groups * w.shape[1] and not features % groups
    check(fits, f"the input has dims {x.shape} and the weights {w.shape}, which do not fit {groups} groups")
    check(offset_groups > 0 and not channels % offset_groups, f"offset_group does not divide the {channels} channels")
    area, points = math.prod(kernel), math.prod(outputs)
    for name, given, expected in (
        ("offset", offsets, (batch, offset_groups * area * count, *outputs)),
        ("mask", mask, (batch, offset_groups * area, *outputs)),
        ("B", bias, (features,)),
    ):
        check(not given or given.shape == expected, f"{name} has dims {given and given.shape}, expected {expected}")
    if not x.size:
        return (along(bias, 1, x.rank) if bias else x.like(0)).expand((batch, features, *outputs))

    def by_point(tensor: Traced) -> Traced:
        """Reshape to [taps of each axis, batch, output point, kernel position, offset group]."""
        tensor = tensor.widened().reshape((batch, offset_groups, area, points)).transpose((0, 3, 2, 1))
        return tensor.reshape((*[1] * count, *tensor.shape))

    shifts, taps = offsets.reshape((batch, offset_groups * area, count, points)), []
    for number, axis in enumerate(axes):
        origins = (
            (positions(tuple(outputs), number) * axis.stride - axis.before).expand(outputs).reshape((points, 1, 1))
        )
        places = (positions(kernel, number) * axis.dilation).expand(kernel).reshape((area, 1))
        coordinates = by_point(pick(shifts, 2, number)) + (origins + places).to(x.wide_dtype)
        taps.append(linear_taps(where(coordinates.apply("Abs") <= _FARTHEST, coordinates, -2), number))
    images = along(arange(batch), count, count + 4)
    pixels = pixels_at(x, images, [each.pixels for each in taps], arange(offset_groups)).widened()
    weights = weights_of(taps) * by_point(mask) if mask else weights_of(taps)
    columns = reduce("Sum", pixels * with_channel_axis(weights), range(count)).to(x.dtype)

    depth = area * w.shape[1]
    columns = columns.reshape((batch * points, area, groups, w.shape[1])).transpose((2, 0, 1, 3))
    filters = w.reshape((groups, features // groups, w.shape[1], area)).transpose((0, 3, 2, 1))
    y = matmul(
        columns.reshape((groups, batch * points, depth)),
        filters.reshape((groups, depth, features // groups)),
        bias.reshape((groups, 1, features // groups)) if bias else None,
    )
    return move_axis(y.transpose((1, 0, 2)).reshape((batch, *outputs, features)), x.rank - 1, 1)
