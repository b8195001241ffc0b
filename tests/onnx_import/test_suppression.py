"""NonMaxSuppression beside ONNX Runtime."""

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, node_model, parse, run_node

import dnnl_runtime as dnnl

OPEN = """(float[images, n, 4] boxes, float[images, classes, n] scores, int64[1] most, float[1] iou, float[1] least)
    => (y) {{ y = NonMaxSuppression<center_point_box = {}>(boxes, scores, most, iou, least) }}"""


def detections(images, classes, count):
    """On a coarse grid, so that scores tie, overlaps meet the threshold exactly, and some boxes have no area."""
    rng = np.random.default_rng(count)
    boxes = rng.integers(-1, 12, (images, count, 4)).astype(np.float32)
    return boxes, rng.integers(-4, 30, (images, classes, count)).astype(np.float32) / 32


def call(dims, most, iou, least):
    boxes, scores = detections(*dims)
    numbers = {"most": np.int64([most]), "iou": np.float32([iou]), "least": np.float32([least])}
    return {"boxes": boxes, "scores": scores, **numbers}


@pytest.mark.parametrize("centred", [0, 1])
def test_open_sizes_and_settings_from_the_call(centred, any_engine):
    calls = [
        call((2, 3, 70), 2**63 - 1, 0.5, 0.25),
        call((2, 5, 2100), 2**63 - 1, 0.25, -np.inf),
        call((3, 2, 5000), 7, 1 / 3, 0.5),
        call((2, 2, 300), 200, 1, 0),
        call((2, 2, 64), 50, 0, 0),
        call((2, 2, 65), 0, 0.5, 0),
        call((2, 2, 65), -3, 0.5, 0),
        call((2, 2, 9), 5, 0.5, 2),
        call((1, 1, 1), 5, 0.5, -1),
        call((1, 2, 0), 5, 0.5, 0),
    ]
    with dnnl.implementations(skip=["reference:*"]):
        assert_as_onnxruntime(parse(OPEN.format(centred)), *calls, engine=any_engine)


@pytest.mark.parametrize("settings", [[], [np.int64([4])], [np.int64(2**63 - 1), np.float32(0.4)]])
@pytest.mark.parametrize("implementations", ["reference:*", "cpu_numba:*"])
def test_constant_settings_and_defaults(settings, implementations):
    boxes, scores = detections(2, 3, 150)
    scores[0, 0, :3] = -np.inf, np.inf, -0.0
    with dnnl.implementations(order=[implementations]):
        assert_as_onnxruntime(*node_model("NonMaxSuppression", boxes, scores, *settings, constant=(2, 3)))


def test_nan_fails_a_threshold_and_else_comes_first():
    boxes, scores = np.float32([[[0, 0, 1, 1], [0, 0, 1, 1], [np.nan, 0, 1, 1]]]), np.float32([[[1, np.nan, 0.5]]])
    for engine in (None, "cpu"):
        arrays = boxes, scores, np.int64([9]), np.float32([0.5])
        assert run_node("NonMaxSuppression", *arrays, engine=engine)[:, 2].tolist() == [1, 2]
        assert run_node("NonMaxSuppression", *arrays, np.float32([0]), engine=engine)[:, 2].tolist() == [0, 2]


def test_bad_input_is_named():
    boxes, scores = detections(1, 2, 5)
    with pytest.raises(dnnl.InvalidArguments, match="iou_threshold must lie from 0 to 1"):
        run_node("NonMaxSuppression", boxes, scores, np.int64([3]), np.float32([1.5]))
    with pytest.raises(dnnl.InvalidArguments, match=r"boxes has dims \(1, 4, 4\), expected \(1, 5, 4\)"):
        run_node("NonMaxSuppression", boxes[:, :4], scores)
