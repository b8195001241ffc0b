"""The CPU's own sine and cosine, which reduce the angle themselves up to a bound."""

import numpy as np
import pytest

import dnnl_runtime as dnnl


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_they_round_correctly_for_any_angle(name):
    any_bits = np.random.default_rng(0).integers(0, 2**32, 1 << 18, np.uint32).view(np.float32)
    near_zeros = np.arange(0, 2**22, 11) * (np.pi / 2)
    x = np.concatenate([any_bits, np.float32([0, -0.0, np.inf, -np.inf, 2**22]), near_zeros.astype(np.float32)])
    with dnnl.implementations(order=["cpu_numba:*"], strict=True):
        got = dnnl.ops.eltwise(x, name)
    with np.errstate(invalid="ignore"):
        want = getattr(np, name)(x.astype(np.float64))
    is_number = ~np.isnan(want)
    assert np.array_equal(np.isnan(got), ~is_number)
    got, want = got[is_number], want[is_number]
    assert np.array_equal(np.signbit(got), np.signbit(want))
    assert (np.abs(got - want) / np.spacing(np.abs(want).astype(np.float32))).max() < 0.6
