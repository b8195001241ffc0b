"""RoiAlign, which pools each box of an image into a fixed number of bins."""

from __future__ import annotations

from typing import NamedTuple

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import along, arange, full, move_axis, pick, reduce, where
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.ops.interpolation import Taps, linear_taps, pixels_at, weights_of, with_channel_axis

_RANK = 7
_BOXES, _BINS, _SAMPLES, _TAPS = 0, (1, 2), (3, 5), (4, 6)
"""The axes of the intermediate tensors. Each pair is for the height and the width."""


class _Bins(NamedTuple):
    """The bins of all boxes, along one axis of the image."""

    axis: int
    extent: int
    origins: Traced
    size: Traced
    counts: Traced
    """For each box, the number of samples in one bin."""

    @property
    def needed(self) -> Traced:
        """The samples that can matter. In a large bin they are over half a pixel apart, so few cover the image."""
        return self.counts.apply("Minimum", 2 * self.extent + 8)


@converts("RoiAlign")
def _roi_align(call: Call, x: Traced, boxes: Traced, images: Traced) -> Traced:
    check(x.rank == 4, f"the input has dims {x.shape}, expected batch, channels, height and width")
    fits = boxes.rank == 2 and boxes.shape[1] == 4 and images.shape == boxes.shape[:1]
    check(fits, f"rois has dims {boxes.shape} and batch_indices {images.shape}, expected (n, 4) and (n,)")
    bins, ratio = (call["output_height"], call["output_width"]), call["sampling_ratio"]
    check(min(bins) > 0, f"the output's height and width are {bins}, expected 1 or more")
    check(ratio >= 0, f"sampling_ratio is {ratio}, expected 0 or more")
    is_average = call.choice("mode", "avg", "max") == "avg"
    call.checks.indices(images, x.shape[0], from_end=False)
    if not (x.size and boxes.size):
        return full((boxes.shape[0], x.shape[1], *bins), 0, x.dtype)
    corners = boxes.widened() * call["spatial_scale"]
    call.checks.require(corners.apply("Abs") < float("inf"), "a box has a coordinate that is not finite")
    axes = [_bins(call, corners, axis, bins[axis], x.shape[2 + axis]) for axis in (0, 1)]
    most = [ratio, ratio]
    if not ratio:  # Every box gets as many samples as the largest needs.
        largest = (reduce("Max", each.needed).apply("Maximum", 1).to(DataType.s64) for each in axes)
        most = [each.number() for each in call.computed(*largest)]
    taps = [_taps(each, count, not ratio, is_average) for each, count in zip(axes, most, strict=True)]
    pixels = pixels_at(x, along(images, _BOXES, _RANK), [each.pixels for each in taps]).widened()
    # The standard takes the maximum over the weighted taps, not over the interpolated points.
    y = reduce("Sum" if is_average else "Max", pixels * with_channel_axis(weights_of(taps)), (*_SAMPLES, *_TAPS))
    if is_average:
        y = y / (axes[0].counts * axes[1].counts).apply("Maximum", 1).reshape((boxes.shape[0], 1, 1, 1))
    return move_axis(y.to(x.dtype), 3, 1)


def _bins(call: Call, corners: Traced, axis: int, count: int, extent: int) -> _Bins:
    is_centred = call.choice("coordinate_transformation_mode", "output_half_pixel", "half_pixel") == "half_pixel"
    start, end = (along(pick(corners, 1, column - axis), _BOXES, _RANK) - is_centred / 2 for column in (1, 3))
    size = (end - start if is_centred else (end - start).apply("Maximum", 1)) / count
    origins = start + along(arange(count, size.dtype), _BINS[axis], _RANK) * size
    ratio = call["sampling_ratio"]
    counts = full(size.shape, ratio, size.dtype) if ratio else where(size > 0, size.apply("Ceil"), 0)
    return _Bins(axis, extent, origins, size, counts)


def _taps(bins: _Bins, samples: int, is_adaptive: bool, is_average: bool) -> Taps:
    axis, extent, origins, size, counts = bins
    numbers = along(arange(samples, size.dtype), _SAMPLES[axis], _RANK)
    if is_adaptive:
        before_the_image = ((-1 - origins) / (size / counts)).apply("Floor") - 2
        numbers = numbers + where(before_the_image > 0, before_the_image.apply("Minimum", counts - bins.needed), 0)
        if not is_average:  # Repeating a sample does not change the maximum.
            numbers = numbers.apply("Minimum", (counts - 1).apply("Maximum", 0))
    coordinates = origins + (numbers + 0.5) * size / counts
    is_read = (coordinates >= -1) & (coordinates <= extent) & (numbers < counts)
    inside = coordinates.apply("Maximum", 0).apply("Minimum", extent - 1)
    if is_adaptive and is_average:
        return _merged_taps(where(is_read, inside, float("inf")), axis)
    pixels, weights = linear_taps(where(is_read, inside, -2), _TAPS[axis])
    return Taps(pixels.apply("Minimum", extent - 1), weights)


def _merged_taps(coordinates: Traced, axis: int) -> Taps:
    """Merge the samples' taps into one for each pixel. Samples are at most a pixel apart, or infinite if unused."""
    samples = [_SAMPLES[axis]]
    steps = along(arange(coordinates.shape[_SAMPLES[axis]] + 1, coordinates.dtype), _TAPS[axis], _RANK)
    pixels = reduce("Min", coordinates, samples, keep=True).apply("Floor") + steps
    distances = (coordinates - pixels).apply("Abs")
    weights = reduce("Sum", where(distances < 1, 1 - distances, 0), samples, keep=True)
    return Taps(where(weights > 0, pixels, -1), weights)
