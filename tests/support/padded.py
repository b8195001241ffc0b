"""Passes of a padded convolution in which infinities and NaN stand opposite the padding."""

import numpy as np

import dnnl_runtime as dnnl
from support.data import md

# For each pass: its function, the factor that has the padding, the other factor, and the result.
PASSES = {
    "forward": (dnnl.convolution_forward, "src", "weights", "dst"),
    "backward to the data": (dnnl.convolution_backward_data, "diff_dst", "weights", "diff_src"),
    "backward to the weights": (dnnl.convolution_backward_weights, "src", "diff_dst", "diff_weights"),
}


def case(name, dtype="f32", *, channels=20, stride=1):
    """The function and the keywords for `Target.check`. Small whole numbers give the same sums in every precision."""
    describe, padded, spoiled, result = PASSES[name]
    outputs, rng = 5 // stride + 1, np.random.default_rng(0)
    dims = {"src": (2, channels, 6, 6), "weights": (40, channels, 3, 3), "dst": (2, 40, outputs, outputs)}
    descs = {role: md(dims[role.removeprefix("diff_")], "any", dtype) for role in (padded, spoiled, result)}
    data = {role: np.float32(rng.integers(-2, 3, descs[role].dims)) for role in (padded, spoiled)}
    for channel, corner, value in [(0, 0, np.inf), (13, -1, np.nan), (-1, 0, -np.inf), (10, -1, np.inf)]:
        data[spoiled][channel % len(data[spoiled]), channel, corner, corner] = value
    return describe, {**descs, "strides": stride, "padding": 1, "data": data}
