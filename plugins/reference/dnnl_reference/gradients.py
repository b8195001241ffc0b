"""Deconvolution, and the backward passes of convolution, deconvolution and inner product.

Each windowed pass is one of three contractions: a correlation, its transpose, or the gradient of the weights. A
deconvolution is a convolution in which src and dst swap roles.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import Array, widen, widen_unless_exact
from dnnl_reference.convolution import correlate, with_bias
from dnnl_reference.matmul import factors
from dnnl_reference.rounding import store
from dnnl_reference.windows import each_tap
from dnnl_runtime.plugin import (
    ConvolutionBackwardData,
    ConvolutionPass,
    Deconvolution,
    DeconvolutionBackwardData,
    InnerProductBackwardData,
    InnerProductBackwardWeights,
    WindowAxis,
    require,
)


class _Direct(Reference[ConvolutionPass]):
    def resolve(self, problem: ConvolutionPass) -> ConvolutionPass:
        require(problem.algorithm != "winograd", "computes the direct sum, not Winograd's")
        return problem.resolve()


class ReferenceDeconvolution(_Direct):
    family = Deconvolution

    def compute(self, problem: ConvolutionPass, tensors: Tensors) -> Results:
        assert isinstance(problem, Deconvolution)
        src, weights = factors(problem, tensors)
        total = _scatter(_grouped(problem, src), _weights(problem, {"weights": weights}), problem.axes)
        return with_bias(problem, whole(total), tensors)


class ReferenceConvolutionBackwardData(_Direct):
    family = ConvolutionBackwardData

    def compute(self, problem: ConvolutionPass, tensors: Tensors) -> Results:
        weights = _weights(problem, tensors).swapaxes(1, 2)
        return whole(_scatter(_grouped(problem, tensors["diff_dst"]), weights, problem.axes))


class ReferenceDeconvolutionBackwardData(_Direct):
    family = DeconvolutionBackwardData

    def compute(self, problem: ConvolutionPass, tensors: Tensors) -> Results:
        weights = _weights(problem, tensors).swapaxes(1, 2)
        return correlate(_grouped(problem, tensors["diff_dst"]), weights, problem.axes)


class ReferenceWeightsGradient(_Direct):
    def compute(self, problem: ConvolutionPass, tensors: Tensors) -> Results:
        src, diff_dst = _grouped(problem, tensors["src"]), _grouped(problem, tensors["diff_dst"])
        total = np.zeros((problem.g, problem.oc, problem.ic, *(axis.kernel for axis in problem.axes)))
        for position, outputs, inputs in each_tap(problem.axes):
            of_src, of_dst = (outputs, inputs) if problem.is_transposed else (inputs, outputs)
            total[position] = _by_channel(diff_dst[of_dst]) @ _by_channel(src[of_src]).swapaxes(1, 2)
        _store_bias_gradient(tensors)
        return whole(total.reshape(problem.weights_dims))


class ReferenceInnerProductBackwardData(Reference[InnerProductBackwardData]):
    family = InnerProductBackwardData

    def compute(self, problem: InnerProductBackwardData, tensors: Tensors) -> Results:
        return whole(np.tensordot(widen(tensors["diff_dst"]), widen(tensors["weights"]), 1))


class ReferenceInnerProductBackwardWeights(Reference[InnerProductBackwardWeights]):
    family = InnerProductBackwardWeights

    def compute(self, problem: InnerProductBackwardWeights, tensors: Tensors) -> Results:
        _store_bias_gradient(tensors)
        return whole(np.tensordot(widen(tensors["diff_dst"]).T, widen(tensors["src"]), 1))


def _store_bias_gradient(tensors: Tensors) -> None:
    if "diff_bias" in tensors:
        diff_dst = widen(tensors["diff_dst"])
        store(tensors["diff_bias"], diff_dst.sum((0, *range(2, diff_dst.ndim))))


def _grouped(problem: ConvolutionPass, image: Array) -> Array:
    """Split the channels by group, giving [mb, g, channels, spatial...]."""
    return widen_unless_exact(image).reshape(len(image), problem.g, image.shape[1] // problem.g, *image.shape[2:])


def _weights(problem: ConvolutionPass, tensors: Tensors) -> Array:
    return widen_unless_exact(tensors["weights"] if problem.has_group_axis else tensors["weights"][np.newaxis])


def _by_channel(image: Array) -> Array:
    """Turn [mb, g, channels, spatial...] into [g, channels, mb * spatial]."""
    return np.moveaxis(image, 0, 2).reshape(*image.shape[1:3], -1)


def _scatter(image: Array, weights: Array, axes: Sequence[WindowAxis]) -> Array:
    """A transposed convolution: [mb, g, c, output...] and [g, d, c, kernel...] give [mb, g * d, input...]."""
    (groups, channels), inputs = weights.shape[:2], [axis.input for axis in axes]
    total = np.zeros((len(image), groups, channels, *inputs), image.dtype)
    for position, outputs, reached in each_tap(axes):
        total[reached] += np.einsum("gdc,ngc...->ngd...", weights[position], image[outputs], optimize=True)
    return total.reshape(len(image), groups * channels, *inputs)
