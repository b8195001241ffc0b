"""How near a result must be to the right one."""

import ml_dtypes
import numpy as np

import dnnl_runtime as dnnl

F32_TOLERANCE = 1e-5


def assert_close(got, want, *, rtol=None, atol=None, exact=False, what="result"):
    """Each element is within `rtol * |want| + atol`; infinities and NaN must match, and integers be equal.

    Left out, `rtol` is one unit in the last place of a narrow type, and `atol` is what summing in f32 may lose:
    1e-5 of the largest value.
    """
    dtype = dnnl.DataType.of(got.dtype)
    assert got.shape == np.shape(want), f"{what} has shape {got.shape}, expected {np.shape(want)}"
    if not dtype.is_float:
        np.testing.assert_array_equal(got.astype(np.int64), np.asarray(want).astype(np.int64), err_msg=what)
        return
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN.
        got, want = got.astype(np.float64), np.asarray(want).astype(np.float64)
    if exact:
        rtol = atol = 0
    if rtol is None:
        rtol = max(float(ml_dtypes.finfo(dtype.numpy).eps), F32_TOLERANCE)
    if atol is None:
        atol = F32_TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, equal_nan=True, err_msg=what)
