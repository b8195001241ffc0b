"""A slice of the random graphs; `make test-graphs` runs thousands."""

import pytest
from random_graphs.comparing import through_onnx, through_torch


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.thinned
def test_a_random_model_agrees_with_onnx_runtime(any_engine, seed):
    through_onnx(seed + 100 * (any_engine.kind != "cpu"), any_engine)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.thinned
def test_a_random_model_gives_the_same_in_stages(any_engine, seed):
    through_onnx(seed + 400 + 100 * (any_engine.kind != "cpu"), any_engine, has_detours=True)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.thinned
def test_a_random_module_agrees_with_eager_mode(any_engine, seed):
    through_torch(seed + 200 + 100 * (any_engine.kind != "cpu"), any_engine)
