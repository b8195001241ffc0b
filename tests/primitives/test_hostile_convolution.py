"""What `auto` promises of every input: an output follows its own window, whatever lies beside it."""

import math

import numpy as np
import pytest
from support import hostile, md, padded, random_array

import dnnl_runtime as dnnl

SOURCE, WEIGHTS = (1, 32, 28, 28), (32, 32, 3, 3)


def test_a_nan_reaches_only_the_windows_that_hold_it(any_engine):
    x = random_array(SOURCE)
    x[0, 5, 14, 14] = np.nan
    is_nan = np.isnan(dnnl.ops.conv(x, random_array(WEIGHTS), padding=1, engine=any_engine))
    assert is_nan[:, :, 13:16, 13:16].sum() == is_nan.sum() == 288


def test_an_outlier_leaves_the_other_windows_alone(any_engine):
    x, w = random_array(SOURCE), random_array(WEIGHTS)
    before = dnnl.ops.conv(x, w, padding=1, engine=any_engine)
    x[0, 5, 14, 14] = 1e9
    change = dnnl.ops.conv(x, w, padding=1, engine=any_engine) - before
    change[:, :, 13:16, 13:16] = 0
    assert abs(change).max() < 1e-4 * abs(before).max()


def test_an_empty_window_gives_exactly_zero(any_engine):
    mask, ones = np.float32(np.random.default_rng(0).random(SOURCE) < 0.002), np.ones(WEIGHTS, np.float32)
    y = dnnl.ops.conv(mask, ones, padding=1, engine=any_engine)
    np.testing.assert_array_equal(y != 0, hostile.exact_convolution(mask, ones, 1) > 0)


def test_a_sum_near_the_largest_float_stays_finite(any_engine):
    x, w = np.full(SOURCE, 1e36, np.float32), np.ones(WEIGHTS, np.float32)
    assert hostile.worst_error(dnnl.ops.conv(x, w, padding=1, engine=any_engine), x, w, 1) < 1e-4


@pytest.mark.parametrize("fill", hostile.SOURCES)
def test_hostile_sources_and_weights(any_engine, fill):
    rng = np.random.default_rng(list(fill.encode()))
    for name, weights in hostile.WEIGHTS.items():
        x, w = hostile.draw(hostile.SOURCES[fill], rng, SOURCE), hostile.draw(weights, rng, WEIGHTS)
        assert hostile.worst_error(dnnl.ops.conv(x, w, padding=1, engine=any_engine), x, w, 1) < 1e-4, name


@pytest.mark.parametrize("name", padded.PASSES)
def test_the_padding_makes_no_nan(target, name):
    describe, problem = padded.case(name)
    target.check(describe, **problem)


@pytest.mark.parametrize(
    ("source", "weights"),
    [((1, 512, 4, 4), (8, 512, 3, 3)), ((1, 5000, 3), (8, 5000, 1)), ((1, 4, 4100), (4, 1, 1, 4096))],
)
def test_a_large_term_does_not_swallow_a_long_sum(target, source, weights):
    x, terms = np.ones(source, np.float32), math.prod(weights[len(weights) - len(source) + 1 :])
    x[(0,) * x.ndim] = 2**24
    problem = {"src": md(source), "weights": md(weights), "data": {"src": x, "weights": 1}}
    for impl, outputs in target.run(dnnl.convolution_forward, **problem).items():
        assert outputs["dst"].flat[0] == pytest.approx(2**24 + terms - 1, rel=1e-4), impl
