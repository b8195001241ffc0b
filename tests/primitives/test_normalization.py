import numpy as np
import pytest
from support import md, random_array

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM

AFFINE = {"use_scale": True, "use_shift": True}
GLOBAL = {"use_global_stats": True}
TRAINING = {"prop_kind": "forward_training"}

BATCH_NORMS = {
    "inference": {"src": md((2, 19, 5, 6), "nhwc"), **GLOBAL, **AFFINE},
    "plain in place": {"src": md((2, 3, 5, 7)), **GLOBAL, **AFFINE, "in_place": "src"},
    "scale alone": {"src": md((5, 18)), **GLOBAL, "use_scale": True, "epsilon": 0.5},
    "shift alone, blocked": {"src": md((2, 11, 3, 3), "nChw8c"), **GLOBAL, "use_shift": True},
    "relu": {"src": md((2, 4, 21)), **GLOBAL, "fuse_norm_relu": True},
    "add and relu": {"src": md((2, 17, 3, 3), "nhwc"), **GLOBAL, **AFFINE, "fuse_norm_add_relu": True},
    "global stats in training": {"src": md((2, 3, 4)), **GLOBAL, **TRAINING},
    "hidden stats": {"src": md((3, 5, 2, 3, 4)), **AFFINE},
    "hidden stats in place": {"src": md((3, 20, 5), "nwc"), "fuse_norm_add_relu": True, "in_place": "src"},
    "training": {"src": md((4, 19, 5, 5), "nhwc"), **TRAINING, **AFFINE},
    "training blocked into plain": {"src": md((3, 5, 4, 4), "nChw4c"), "dst": md((3, 5, 4, 4)), **TRAINING},
    "training on a view": {"src": md((4, 6, 30)).submemory((3, 4, 21), (1, 1, 5)), **TRAINING},
    "one value per channel": {"src": md((1, 6)), **TRAINING, **AFFINE},
    "bf16": {"src": md((2, 19, 3, 3), "nhwc", "bf16"), **GLOBAL, **AFFINE},
}


@pytest.mark.parametrize("name", BATCH_NORMS)
def test_batch_normalization(target, name):
    target.check(dnnl.batch_normalization_forward, **BATCH_NORMS[name])


def test_variance_survives_a_large_mean(target):
    signs = np.resize([1, -1], (2, 3, 32))
    want = {"dst": signs, "mean": np.full(3, 4096), "variance": np.ones(3)}
    problem = {"src": md(signs.shape), "epsilon": 0, **TRAINING}
    target.expect(want, dnnl.batch_normalization_forward, **problem, data={"src": 4096 + signs})


SOFTMAXES = {
    "rows": {"src": md((5, 1000)), "axis": 1},
    "short rows in place": {"src": md((37, 3)), "axis": -1, "in_place": "src"},
    "columns": {"src": md((7, 35)), "axis": 0},
    "middle axis, log": {"src": md((2, 9, 3, 6)), "axis": 1, "algorithm": "log"},
    "channels last, log": {"src": md((2, 21, 3, 2), "nhwc"), "axis": 1, "algorithm": "log"},
    "along the blocks": {"src": md((2, 11, 3), "aBc8b"), "axis": 1},
    "across the blocks": {"src": md((2, 11, 3), "aBc8b"), "axis": 2},
    "into another layout": {"src": md((4, 18), strides=(40, 2)), "dst": md((4, 18), "ba"), "axis": 1},
    "one element": {"src": md((1,)), "axis": 0},
    "f16": {"src": md((3, 40), dtype="f16"), "axis": 1},
    "bf16 into f32": {"src": md((3, 40), dtype="bf16"), "dst": md((3, 40)), "axis": 1},
}


@pytest.mark.parametrize("name", SOFTMAXES)
def test_softmax(target, name):
    target.check(dnnl.softmax_forward, **SOFTMAXES[name])


@pytest.mark.parametrize("algorithm", ["accurate", "log"])
def test_softmax_of_extreme_rows(target, algorithm):
    rows = random_array((6, 21)) + np.reshape([1e4, -1e4, 0, 0, 0, 0], (6, 1))
    rows[2, ::2], rows[3], rows[4, 20], rows[5, 3] = -np.inf, -np.inf, np.nan, np.inf
    target.check(dnnl.softmax_forward, src=md(rows.shape), axis=1, algorithm=algorithm, data={"src": rows})


@pytest.mark.parametrize("scale", [1e-33, -1e-33, 1e38, -1e38])
def test_softmax_with_an_extreme_scale(target, scale):
    problem = {"src": md((2, 1000)), "axis": 1, "scales": {"src": dnnl.Quant()}}
    data = {"src": 7, "scales[src]": scale}
    target.expect(np.full((2, 1000), scale / 1000), dnnl.softmax_forward, **problem, data=data, rtol=5e-7, atol=0)


def test_inf_as_zero_across_rows_keeps_nan(target):
    data = {"src": [[-np.inf, 0, np.nan], [-np.inf, -np.inf, -np.inf]]}
    want = [[0, 1, np.nan], [0, 0, np.nan]]
    target.expect(want, dnnl.softmax_forward, src=md((2, 3)), axis=0, inf_as_zero=True, data=data)


@pytest.mark.parametrize("dims", [(1, 1), (3, 45)])
def test_softmax_with_runtime_dims(target, dims):
    actual = {"src": md(dims), "dst": md(dims)}
    target.check(dnnl.softmax_forward, src=md((RUNTIME_DIM, RUNTIME_DIM)), axis=1, actual=actual)


def test_an_outlier_in_first_place_does_not_spoil_the_mean(target):
    row = np.concatenate([np.float32([1000]), random_array((100_000,)) / 100])
    for outputs in target.run(
        dnnl.layer_normalization_forward, src=md(row.shape), **TRAINING, data={"src": row}
    ).values():
        assert outputs["mean"] == pytest.approx(row.mean(dtype=np.float64), rel=1e-5)


def test_statistics_are_right_when_the_start_of_a_row_is_unlike_the_rest(target):
    rows = random_array((4, 256))
    rows[0, :64] += 1e4
    rows[1, 64:] += 1e4
    rows[2, -1], rows[3, -1] = np.inf, np.nan
    problem = {"src": md(rows.shape), **TRAINING}
    target.check(dnnl.layer_normalization_forward, **problem, data={"src": rows})


@pytest.mark.parametrize("in_place", [None, "src"])
def test_narrow_groups_with_channels_last(target, in_place):
    image = random_array((2, 15, 9, 11)) + np.repeat([1e3, 0, -1e3], 5).reshape(15, 1, 1)
    problem = {"src": md(image.shape, "nhwc"), "groups": 3, **AFFINE, **TRAINING}
    target.check(dnnl.group_normalization_forward, **problem, data={"src": image}, in_place=in_place)
