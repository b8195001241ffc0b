"""Dims that obey a linear equality share one compilation, and a dim that cannot is named in a warning."""

import warnings

import numpy as np
import onnx
import pytest
from support import random_array

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_runtime.graph.sizes.symbols import Sizes, specialized

DECODER = """
    <ir_version: 10, opset_import: ["": 21]>
    step (float[p] past, float[s] new, float[t] mask) => (float[t] y) {
        all = Concat<axis = 0>(past, new)
        y = Add(all, mask)
    }"""


@pytest.mark.parametrize("new", [1, 3])
def test_a_mask_as_long_as_the_past_and_the_new_compiles_once(any_engine, new):
    model, compilations = dnnl.onnx.compile(onnx.parser.parse_model(DECODER), any_engine), set()
    for past in range(2, 12):
        inputs = {"past": random_array((past,)), "new": random_array((new,)), "mask": random_array((past + new,))}
        want = np.concatenate([inputs["past"], inputs["new"]]) + inputs["mask"]
        np.testing.assert_array_equal(model(inputs)["y"], want)
        compilations.add(model.partitions[0])
    assert len(compilations) == 1
    inputs["mask"] = np.float32([5])
    np.testing.assert_array_equal(model(inputs)["y"], np.concatenate([inputs["past"], inputs["new"]]) + 5)
    with pytest.raises(dnnl.InvalidArguments):
        model(inputs | {"mask": random_array((past + new + 1,))})


@pytest.mark.parametrize(
    ("equality", "seen", "others", "refused"),
    [
        (lambda a, b, c: a + b == c, (2, 3, 5), (7, 1, 8), (7, 1, 9)),
        (lambda a, b, c: a - b + 1 == c, (9, 3, 7), (4, 4, 1), (4, 4, 2)),
        (lambda a, b, c: 2 * a == b and a + b == c, (2, 4, 6), (5, 10, 15), (5, 10, 16)),
        (lambda a, b, c: a + 1 == b and int(a) > 0, (2, 3, 5), (2, 3, 9), (3, 4, 5)),
        (lambda a, b, c: 2 * a == 3 * b, (3, 2, 5), (3, 2, 9), (6, 4, 5)),
    ],
)
def test_a_compilation_admits_the_sizes_that_obey_its_equalities(equality, seen, others, refused):
    scope, holds = specialized(lambda scope: equality(*scope.extents), seen, [None] * 3)
    assert holds
    assert [scope.admits(Sizes(each)) for each in (seen, others, refused)] == [True, True, False]


def test_compiling_again_and_again_warns_once_with_the_dim_and_the_op():
    graph = dnnl.graph.Graph()
    x = graph.input("image", (1, "channels", 2))
    window = {"kernel": (2,), "strides": (1,), "pads_begin": (0,), "pads_end": (0,), "data_format": "NCX"}
    graph.output("y", graph.op("MaxPool", x, name="pairs", **window))
    model = dnnl.graph.compile(graph)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for channels in range(2, 8):
            image = np.arange(2 * channels, dtype=np.float32).reshape(1, channels, 2)
            assert model({"image": image})["y"][0, -1, 0] == 2 * channels - 1
    (warning,) = caught
    assert "axis 1 (channels) of input 'image', because MaxPool 'pairs' needs a known size" in str(warning.message)
