"""Det, whose definition is a loop over the rows."""

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, parse, run_node

import dnnl_runtime as dnnl


def test_any_order_takes_the_same_few_kernels(any_engine):
    model = parse("(float[b, n, n] x) => (y) { y = Det(x) }")
    compiled = assert_as_onnxruntime(model, *({"x": floats(3, n, n)} for n in (5, 1, 2)), engine=any_engine)
    misses, x = dnnl.primitive_cache.info().misses, floats(4, 40, 40) / 4
    np.testing.assert_allclose(compiled({"x": x})["y"], np.linalg.det(x.astype(float)), rtol=1e-3)
    assert dnnl.primitive_cache.info().misses == misses


@pytest.mark.parametrize(
    ("x", "want"),
    [
        (np.float32([[[0, 1], [1, 0]], [[0, 1], [0, 2]], [[1, 2], [2, 4]], [[1, np.nan], [0, 1]]]), [-1, 0, 0, np.nan]),
        (np.float64([[1e-200, 1e200], [1, 0]]), -1e200),
        (np.diag(np.float16([1000, 1000, 2**-10])), np.float16(1e6 / 1024)),
        (np.zeros((2, 0, 0), np.float32), [1, 1]),
        (np.zeros((0, 2, 3, 3), np.float32), np.zeros((0, 2))),
    ],
    ids=["singular", "f64", "f16", "no rows", "no matrices"],
)
def test_special_matrices(x, want):
    np.testing.assert_array_equal(run_node("Det", x), np.asarray(want, x.dtype), strict=True)


@pytest.mark.parametrize("dims", [(3,), (2, 3)])
def test_only_squares_have_one(dims):
    with pytest.raises(dnnl.InvalidArguments, match="expected squares"):
        run_node("Det", floats(*dims))
