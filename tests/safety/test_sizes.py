"""Sizes that overflow or exceed memory are refused before anything is allocated."""

import numpy as np
import pytest
from onnx_import.models import parse
from support import md

import dnnl_runtime as dnnl
import dnnl_runtime.onnx

HUGE = 2**24


def ones(*dims):
    return np.broadcast_to(np.float32(1), dims)


def run_onnx(nodes, x=None, **constants):
    x = ones(2, 2) if x is None else x
    model = parse(f"(float{list(x.shape)} x) => (y) {{ {nodes} }}", **constants)
    return dnnl.onnx.compile(model)({"x": x})


def of_constant(array):
    graph = dnnl.graph.Graph()
    graph.output("y", graph.op("Exp", graph.constant(array)))
    return dnnl.graph.compile(graph)


def interpolated(dims, scale):
    graph = dnnl.graph.Graph()
    return graph.op("Interpolate", graph.input("x", dims), mode="nearest", scales=[scale])


EXCESSES = {
    "memory": (lambda: dnnl.Memory(md((HUGE, HUGE))), "cannot allocate"),
    "dims": (lambda: md((HUGE, HUGE, HUGE)), "overflows"),
    "blocks": (lambda: dnnl.asmemory(ones(1, 1)).to("AB9999999a9999999b"), "cannot allocate"),
    "result": (lambda: dnnl.ops.matmul(ones(HUGE, 1), ones(1, HUGE)), "cannot allocate"),
    "pooling": (lambda: dnnl.ops.max_pool(ones(1, 1, 2, 2), 2**20, 1, 2**20 - 1), "cannot allocate|overflows"),
    "taps": (lambda: dnnl.ops.conv(ones(1, 1, 2, 2), ones(1, 1, 2**20, 1), padding=2**20), "cannot allocate"),
    "padding": (lambda: dnnl.ops.conv(ones(1, 1, 1), ones(1, 1, 1), padding=2**62), "over the limit"),
    "dense": (lambda: dnnl.SparseMemory(dnnl.SparseDesc((HUGE, HUGE), "f32", "coo", nnz=0)).numpy(), "cannot allocate"),
    "constant": (lambda: of_constant(ones(HUGE, HUGE)), "cannot allocate"),
    "beside an open dim": (lambda: interpolated((None, 10**400, 4), 1.0), "overflow"),
    "without a layout": (lambda: dnnl.graph.LogicalTensor(0, "f32", (2**63,), "any"), "overflow"),
    "scaled": (lambda: interpolated((1, 8, 4), 1e38), "overflow"),
    "factors": (lambda: dnnl.resampling_forward("cpu", md((1, 1, 8)), factors=1e38), "overflow"),
    "scale_factor": (lambda: dnnl.ops.interpolate(ones(1, 1, 8), scale_factor=1e308), "overflow"),
    "input": (lambda: run_onnx("y = ReduceSum(x)", ones(HUGE, HUGE)), "cannot allocate"),
    "tile": (lambda: run_onnx("y = Tile(x, n)", n=[HUGE, HUGE]), "cannot allocate"),
    "empty": (lambda: run_onnx("y = ConstantOfShape(n)", n=[0, 2**62, 2**62]), "overflows"),
    "range": (lambda: run_onnx("y = Range(a, b, a)", a=1, b=2**45), "cannot allocate"),
}


@pytest.mark.parametrize("name", EXCESSES)
def test_an_excess_is_refused(name):
    attempt, message = EXCESSES[name]
    with pytest.raises(dnnl.Error, match=message):
        attempt()
