"""RoiAlign, which pools each box of an image into a fixed number of bins."""

from __future__ import annotations

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import along, arange, full, move_axis, pick, reduce, where
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.ops.interpolation import Taps, linear_taps, pixels_at, weights_of, with_channel_axis

_RANK = 7
_BOXES, _BINS, _SAMPLES, _TAPS = 0, (1, 2), (3, 5), (4, 6)
"""The axes of the tables. Each pair is for the height and the width."""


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
    taps, counts = zip(*(_sampled(call, corners, axis, bins[axis], x.shape[2 + axis]) for axis in (0, 1)), strict=True)
    pixels = pixels_at(x, along(images, _BOXES, _RANK), [each.pixels for each in taps]).widened()
    # The standard's maximum is over the weighted taps, and not over the points that they add up to.
    y = reduce("Sum" if is_average else "Max", pixels * with_channel_axis(weights_of(taps)), (*_SAMPLES, *_TAPS))
    if is_average:
        y = y / (counts[0] * counts[1]).apply("Maximum", 1).reshape((boxes.shape[0], 1, 1, 1))
    return move_axis(y.to(x.dtype), 3, 1)


def _sampled(call: Call, corners: Traced, axis: int, bins: int, extent: int) -> tuple[Taps, Traced]:
    """Along one axis, the taps of all samples, and for each box the number of samples in a bin."""
    is_centred = call.choice("coordinate_transformation_mode", "output_half_pixel", "half_pixel") == "half_pixel"
    start, end = (along(pick(corners, 1, column - axis), _BOXES, _RANK) - is_centred / 2 for column in (1, 3))
    size = (end - start if is_centred else (end - start).apply("Maximum", 1)) / bins
    origins = start + along(arange(bins, size.dtype), _BINS[axis], _RANK) * size
    if most := call["sampling_ratio"]:
        counts = full(size.shape, most, size.dtype)
        numbers = along(arange(most, size.dtype), _SAMPLES[axis], _RANK)
    else:
        counts = where(size > 0, size.apply("Ceil"), 0)
        # The samples of a large bin lie over half a pixel apart, so a run of this many covers the whole image.
        needed = counts.apply("Minimum", 2 * extent + 8)
        skipped = ((-1 - origins) / (size / counts)).apply("Floor") - 2
        skipped = where(skipped > 0, skipped.apply("Minimum", counts - needed), 0)
        most = reduce("Max", needed).apply("Maximum", 1).to(DataType.s64).number()
        numbers = skipped + along(arange(most, size.dtype), _SAMPLES[axis], _RANK)
        if call.choice("mode", "avg", "max") == "max":  # A sample that is repeated changes no maximum.
            numbers = numbers.apply("Minimum", (counts - 1).apply("Maximum", 0))
    coordinates = origins + (numbers + 0.5) * size / counts
    is_read = (coordinates >= -1) & (coordinates <= extent) & (numbers < counts)
    inside = coordinates.apply("Maximum", 0).apply("Minimum", extent - 1)
    if not call["sampling_ratio"] and call.choice("mode", "avg", "max") == "avg":
        return _merged_taps(where(is_read, inside, float("inf")), axis), counts
    pixels, weights = linear_taps(where(is_read, inside, -2), _TAPS[axis])
    return Taps(pixels.apply("Minimum", extent - 1), weights), counts


def _merged_taps(coordinates: Traced, axis: int) -> Taps:
    """One tap for each pixel, which neighbouring samples share. They lie at most a pixel apart, or at infinity."""
    samples = [_SAMPLES[axis]]
    steps = along(arange(coordinates.shape[_SAMPLES[axis]] + 1, coordinates.dtype), _TAPS[axis], _RANK)
    pixels = reduce("Min", coordinates, samples, keep=True).apply("Floor") + steps
    distances = (coordinates - pixels).apply("Abs")
    weights = reduce("Sum", where(distances < 1, 1 - distances, 0), samples, keep=True)
    return Taps(where(weights > 0, pixels, -1), weights)
