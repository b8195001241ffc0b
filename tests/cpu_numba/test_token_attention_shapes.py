"""The attention of one query, with the vectors and registers of other machines."""

import pytest
from support import Target

import dnnl_runtime as dnnl


@pytest.mark.parametrize(("heads", "shared", "depth", "width"), [(16, 2, 72, 200), (9, 3, 3, 2)])
def test_on_other_machines(machine, heads, shared, depth, width):
    Target("cpu", "cpu_numba:token_attention").check(
        dnnl.attention,
        query=dnnl.MemoryDesc((2, heads, 1, depth), "f32", "abdc"),
        key=dnnl.MemoryDesc((1, shared, 147, depth)),
        value=dnnl.MemoryDesc((1, shared, 147, width), "f32", "abcd"),
        mask=dnnl.MemoryDesc((2, heads, 1, 147), "boolean"),
        post_ops=[dnnl.post.eltwise("relu")],
    )
