"""The fault of NVIDIA's assembler in nested minima and maxima. The kernels here meet it on Hopper, without the edit."""

import numpy as np
import pyopencl as cl
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_ocl import interop
from dnnl_ocl.runtime.ptx_faults import with_extremes_apart
from dnnl_runtime import RUNTIME_DIM, testing

INNER, BARRIER = b"max.s32 \t%r4, %r1, %r3;", b"\n\tprmt.b32 %r4, %r4, %r4, 0x3210;"


@pytest.mark.parametrize(
    ("before", "after", "is_at_risk"),
    [
        (b"neg.s32 %r3, %r2;", b"max.s32 %r6, %r4, %r5;", True),
        (b"mad.lo.s32 %r7, %r2, -1, %r9; mov.u32 %r3, %r7;", b"mov.b32 %r8, %r4; max.s32 %r6, %r5, %r8;", True),
        (b"neg.s32 %r3, %r2;", b"min.s32 %r6, %r4, %r5;", False),
        (b"neg.s32 %r30, %r2; ld.global.u32 %r3, [%rd1];", b"max.s32 %r6, %r4, %r5;", False),
    ],
)
def test_only_extremes_at_risk_are_kept_apart(before, after, is_at_risk):
    assert with_extremes_apart(before + INNER + after) == before + INNER + BARRIER * is_at_risk + after


def test_nested_extremes_keep_their_negations(engine):
    source = """kernel void nested(global int4 *rows) {
        const int4 x = rows[get_global_id(0)];
        rows[get_global_id(0)].xy = (int2)(max(max(x.x, -x.y), x.z), min(min(-x.z, -x.w), x.x));
    }"""
    x = np.random.default_rng(0).integers(-99, 99, (64, 4), np.int32)
    memory, queue = dnnl.asmemory(x.copy(), engine), interop.cl_queue(dnnl.Stream(engine))
    cl.Kernel(engine.device.compiler.compile("nested", source), "nested")(
        queue, (64,), None, interop.cl_buffer(memory)
    ).wait()
    assert memory.numpy()[:, :2].tolist() == [[max(a, -b, c), min(-c, -d, a)] for a, b, c, d in x.tolist()]


def test_a_product_that_clamps_its_lines_twice(engine):
    def descs(n):
        return {"src": md((4, n, 17), "cab"), "weights": md((4, 17, n), "bac"), "dst": md((4, n, n))}

    pd = dnnl.matmul(interop.masked(engine, "type=gpu"), **descs(RUNTIME_DIM))
    assert (pd.impl, testing.check(pd, actual=descs(7)).faults) == ("ocl:tiled_matmul", ())
