"""Passes over images with an open batch and open extents, at sizes that the generated cases do not reach."""

import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM as N
from dnnl_runtime import testing

IMAGES = ((1, 1, 1), (2, 9, 150), (1, 70, 3), (0, 5, 4), (2, 0, 4))


@pytest.mark.parametrize(
    ("describe", "keywords"),
    [
        (dnnl.batch_normalization_forward, {}),
        (dnnl.group_normalization_forward, {"groups": 4}),
        (dnnl.group_normalization_forward, {"groups": 20}),
    ],
)
def test_statistics_of_an_image_in_many_chunks(target, describe, keywords):
    image = md((N, 20, N, N), "axb")
    for pd in target.accepting(describe, src=image, dst=image, **keywords):
        for batch, *extents in IMAGES:
            actual = dict.fromkeys(("src", "dst"), md((batch, 20, *extents), "axb"))
            assert not testing.check(pd, actual=actual, fence="end").faults, (batch, extents)


@pytest.mark.parametrize("algorithm", ["sum", "max"])
def test_a_reduction_of_an_image_in_many_chunks(target, algorithm):
    descs = {"src": md((N, 20, N, N), "axb"), "dst": md((N, 20, 1, 1), "axb")}
    for pd in target.accepting(dnnl.reduction, **descs, algorithm=algorithm):
        for batch, *extents in IMAGES[:-1]:
            actual = {"src": md((batch, 20, *extents), "axb"), "dst": md((batch, 20, 1, 1), "axb")}
            assert not testing.check(pd, actual=actual, fence="end").faults, (batch, extents)


@pytest.mark.parametrize("algorithm", ["nearest", "linear"])
def test_resampling_whose_positions_need_64_bits(target, algorithm):
    line = md((1, 2, N), "axb")
    for pd in target.accepting(dnnl.resampling_forward, src=line, dst=line, algorithm=algorithm):
        actual = {"src": md((1, 2, 70_001), "axb"), "dst": md((1, 2, 90_007), "axb")}
        assert not testing.check(pd, actual=actual, fence="end").faults
