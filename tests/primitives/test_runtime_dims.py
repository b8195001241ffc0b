"""One descriptor with runtime dims, at the extents where kernels break: none, one, and a tail past a vector."""

import re

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM as N
from dnnl_runtime import testing

EXTENTS = (0, 1, 37)


def check(target, describe, actual, **problem):
    """`actual` gives the descriptors for an extent."""
    for pd in target.accepting(describe, **problem):
        for extent in EXTENTS:
            assert not testing.check(pd, actual=actual(extent)).faults, (pd.impl, extent)


@pytest.mark.parametrize("dtype", ["s32", "s64"])
def test_gather_along_a_runtime_axis(target, dtype):
    problem = {"src": md((3, N)), "indices": md((N,), dtype=dtype), "axis": 1}
    limits = np.iinfo(dnnl.DataType.of(dtype).numpy)
    indices = [0, -1, 1, -2, 36, 37, -37, -38, limits.min, limits.max]
    for extent in EXTENTS:
        actual = {"src": md((3, extent)), "indices": md((10,), dtype=dtype), "dst": md((3, 10))}
        src = np.arange(1, 3 * extent + 1).reshape(3, extent)
        want = [[row[i] if -extent <= i < extent else 0 for i in indices] for row in src]
        target.expect(want, dnnl.gather, **problem, actual=actual, data={"src": src, "indices": indices})


@pytest.mark.parametrize(("algorithm", "dtype"), [("mean", "f32"), ("max", "s8")])
def test_a_reduction_over_a_runtime_axis(target, algorithm, dtype):
    problem = {"src": md((N, N), dtype=dtype), "dst": md((N, 1)), "algorithm": algorithm}
    check(target, dnnl.reduction, lambda n: {"src": md((3, n), dtype=dtype), "dst": md((3, 1))}, **problem)


def test_a_runtime_dim_of_dst_is_not_reduced():
    primitive = dnnl.Primitive(dnnl.reduction("cpu", md((N, N)), md((N, 1)), algorithm="sum"))
    with pytest.raises(dnnl.InvalidArguments, match=r"reduced axes are \(1,\)"):
        primitive.bind({"src": dnnl.Memory(md((4, 5)), "cpu"), "dst": dnnl.Memory(md((1, 1)), "cpu")})


def test_concat_along_a_runtime_axis(target):
    def actual(n):
        return {"srcs[0]": md((2, n)), "srcs[2]": md((2, 18)), "dst": md((2, n + 21))}

    check(target, dnnl.concat, actual, srcs=[md((2, N)), md((2, 3)), md((N, N))], axis=1)


def test_broadcast_views_with_attributes(target):
    def tensors(n, stride):
        src, operand = md((n, n), dtype="u8", strides=(0, stride)), md((n, n), strides=(stride, 0))
        return {"src": src, "dst": md((n, n)), "post_ops[0]": operand}

    def actual(n):
        return tensors(n, 2) | {"scales[src]": md((n, 1))}

    src, dst, operand = tensors(N, N).values()
    attributes = {"scales": {"src": dnnl.Quant(1)}, "zero_points": {"src": dnnl.Quant()}}
    check(target, dnnl.reorder, actual, src=src, dst=dst, post_ops=[dnnl.post.binary("add", operand)], **attributes)


@pytest.mark.parametrize(("src_type", "k"), [("f32", 21), ("bf16", 1100), ("u8", 1100)])
def test_matmul_keeps_its_tiles_with_runtime_rows(target, src_type, k):
    def tensors(batch, rows):
        residual = md((1, rows, 70), strides=(0, 80, 1))
        return {"src": md((batch, rows, k), dtype=src_type), "dst": md((batch, rows, 70)), "post_ops[0]": residual}

    src, dst, residual = tensors(N, N).values()
    problem = {"src": src, "dst": dst, "bias": md((1, 1, 70)), "post_ops": [dnnl.post.binary("add", residual)]}
    problem["weights"] = md((1, k, 70), "any", "s8" if src_type == "u8" else src_type)
    if src_type == "u8":
        problem["scales"] = {"src": dnnl.Quant(), "weights": dnnl.Quant(4)}
    if target.pattern in ("cpu_numba:*", "ocl:*"):
        assert re.search(
            "tiles in jobs|gemm_(tiled|register|tensor|streamed)", target.accepting(dnnl.matmul, **problem)[0].details
        )
    check(target, dnnl.matmul, lambda n: tensors(3, n), **problem)
