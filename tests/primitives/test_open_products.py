"""Matmuls whose right side has runtime dims, across the borders of their bands, panels and stretches of the depth."""

import numpy as np
import pytest
from support.compare import assert_close

import dnnl_runtime as dnnl

SIZES = [(1, 9, 70), (2, 300, 5), (3, 256, 64), (6, 1, 17), (7, 257, 65), (193, 520, 130), (40, 0, 20)]


@pytest.mark.parametrize("has_relu", [False, True])
@pytest.mark.parametrize("tag", ["abc", "acb"])
def test_one_kernel_serves_all_sizes(tag, has_relu):
    engine, rng = dnnl.Engine("cpu"), np.random.default_rng(0)
    src, weights, dst = (dnnl.MemoryDesc([dnnl.RUNTIME_DIM] * 3, "f32", each) for each in ("abc", tag, "abc"))
    with dnnl.implementations(order=["cpu_numba:*"], strict=True):
        product = dnnl.Primitive(
            dnnl.matmul(engine, src, weights, dst, post_ops=[dnnl.post.eltwise("relu")] * has_relu)
        )
    for m, k, n in SIZES:
        a, b = rng.standard_normal((2, m, k), np.float32), rng.standard_normal((1 + m % 2, k, n), np.float32)
        given = dnnl.Memory(dnnl.MemoryDesc(b.shape, "f32", tag))
        given.write(b)
        result = dnnl.asmemory(np.full((2, m, n), np.nan, np.float32))
        product.execute(dnnl.Stream(engine), src=dnnl.asmemory(a), weights=given, dst=result)
        want = np.float32(a.astype(float) @ b)
        assert_close(result.numpy(), np.maximum(want, 0) if has_relu else want)
