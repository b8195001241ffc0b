"""Convolution and inner product. Python loops over the taps or over the outputs, whichever are fewer."""

from __future__ import annotations

import itertools
import math

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors
from dnnl_reference.boxes import Array, boxes, part, widen_unless_exact
from dnnl_reference.matmul import Product, biased, factors
from dnnl_reference.windows import crop, taps, window
from dnnl_runtime.plugin import INTERMEDIATE, Convolution, ConvolutionDepthwise, InnerProduct, WindowAxis, require

_CACHED_ELEMENTS = 1 << 16
_STREAMED_ELEMENTS = 1 << 20
_MIN_EXTENT = 256  # The smallest matrix side to pass to BLAS. Below it, the overhead of each call dominates.


class ReferenceConvolution(Reference[Convolution]):
    family = Convolution

    def resolve(self, problem: Convolution) -> Convolution:
        require(problem.algorithm != "winograd", "computes the direct sum, not Winograd's")
        return problem.resolve()

    def compute(self, problem: Convolution, tensors: Tensors) -> Results:
        src, weights = factors(problem, tensors)
        src = src.reshape(problem.mb, problem.g, problem.ic, *problem.src.dims[2:])
        weights = weights if problem.has_group_axis else weights[np.newaxis]
        return with_bias(problem, correlate(src, weights, problem.axes), tensors)


class ReferenceConvolutionDepthwise(Reference[ConvolutionDepthwise]):
    family = ConvolutionDepthwise
    dequantizes = False

    def compute(self, problem: ConvolutionDepthwise, tensors: Tensors) -> Results:
        between = problem.intermediate
        tensors = {**tensors, INTERMEDIATE: np.empty(between.dims, between.dtype.numpy)}
        for convolution, names in problem.parts:
            ReferenceConvolution().run(convolution, {own: tensors[name] for own, name in names.items()})
        return iter(())


class ReferenceInnerProduct(Reference[InnerProduct]):
    family = InnerProduct

    def compute(self, problem: InnerProduct, tensors: Tensors) -> Results:
        src, weights = factors(problem, tensors)
        total = _contract(src[:, np.newaxis], weights[np.newaxis])
        return with_bias(problem, iter([((slice(None), slice(None)), total)]), tensors)


def correlate(src: Array, weights: Array, axes: tuple[WindowAxis, ...]) -> Results:
    """Convolve src [mb, g, ic, input...] with weights [g, oc, ic, kernel...], giving [mb, g * oc, output...]."""
    few_outputs = math.prod(axis.output for axis in axes) <= math.prod(weights.shape[3:])
    return (_by_output if few_outputs else _by_tap)(src, weights, axes)


def with_bias(problem: Product, results: Results, tensors: Tensors) -> Results:
    for box, total in results:
        if "bias" in tensors:
            total = biased(problem, total, part(tensors["bias"].reshape(1, -1, *(1,) * (total.ndim - 2)), box))
        yield box, total


def _by_tap(src: Array, weights: Array, axes: tuple[WindowAxis, ...]) -> Results:
    """A matrix product per tap, over a box of outputs. Channels go last, so that NumPy's inner loops are long."""
    groups, oc, ic = weights.shape[:3]
    src = np.moveaxis(src, (1, 2), (-2, -1))
    weights = widen_unless_exact(np.moveaxis(weights, (0, 2, 1), (-3, -2, -1)))
    positions = max(_CACHED_ELEMENTS // (groups * max(ic, oc)), _MIN_EXTENT)
    for images, *outputs in boxes((len(src), *(axis.output for axis in axes)), positions):
        needed, cropped = zip(*map(crop, axes, outputs), strict=True)
        slab = widen_unless_exact(src[images, *needed])
        extents = [cut.stop - cut.start for cut in outputs]
        total = np.zeros((len(slab), *extents, groups, oc), slab.dtype)
        for tap in itertools.product(*map(taps, cropped, extents)):
            position, reached, inputs = zip(*tap, strict=True)
            total[:, *reached] += _mix_channels(slab[:, *inputs], weights[position])
        yield (images, slice(None), *outputs), np.moveaxis(total.reshape(len(slab), *extents, -1), -1, 1)


def _mix_channels(src: Array, weights: Array) -> Array:
    """Multiply src [..., g, ic] by weights [g, ic, oc] within each group, giving [..., g, oc]."""
    groups, ic, oc = weights.shape
    if ic == 1:  # Depthwise: a BLAS call per group would have nothing to sum.
        return np.asarray(src * weights[:, 0])
    rows = widen_unless_exact(src).reshape(-1, groups, ic).swapaxes(0, 1)
    return np.asarray(rows @ weights).swapaxes(0, 1).reshape(*src.shape[:-1], oc)


def _by_output(src: Array, weights: Array, axes: tuple[WindowAxis, ...]) -> Results:
    """An inner product per output position."""
    for position in itertools.product(*(range(axis.output) for axis in axes)):
        inside, inputs = zip(*map(window, axes, position), strict=True)
        total = _contract(src[..., *inputs], weights[..., *inside])
        box = (slice(None), slice(None), *(slice(at, at + 1) for at in position))
        yield box, total.reshape(*total.shape, *(1,) * len(axes))


def _contract(src: Array, weights: Array) -> Array:
    """Contract src [mb, g, ...] with weights [g, oc, ...] into [mb, g * oc], a piece of the shared axes at a time."""
    mb, (groups, oc) = len(src), weights.shape[:2]
    total = np.zeros((groups, mb, oc), object if src.dtype == object else np.float64)
    for piece in boxes(src.shape[2:], max(_STREAMED_ELEMENTS // (groups * max(mb, oc)), _MIN_EXTENT)):
        index = (slice(None), slice(None), *piece)
        rows = widen_unless_exact(src[index]).reshape(mb, groups, -1)
        columns = widen_unless_exact(weights[index]).reshape(groups, oc, -1)
        total += rows.swapaxes(0, 1) @ columns.swapaxes(1, 2)
    return total.swapaxes(0, 1).reshape(mb, groups * oc)
