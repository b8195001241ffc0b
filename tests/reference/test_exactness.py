"""What PyTorch cannot vouch for: layouts, single rounding, and the bound on temporaries."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Target, md
from support.layouts import layouts, strided, tagged

import dnnl_runtime as dnnl

REFERENCE = Target("cpu", "reference:*")


@given(layouts("s32"), st.data())
def test_a_reorder_moves_each_element_to_its_offset(src, data):
    dst = data.draw(tagged(src.desc.dims, "s32") | strided(src.desc.dims, "s32"))
    before = np.arange(src.desc.offset0 + src.desc.span, dtype=np.int32)
    after = np.full(dst.desc.offset0 + dst.desc.span, -1, np.int32)
    want = after.copy()
    want[dst.offsets] = 0
    want[dst.logical] = src.logical
    (pd,) = REFERENCE.accepting(dnnl.reorder, src=src.desc, dst=dst.desc)
    memories = {"src": dnnl.Memory(src.desc, buffer=before), "dst": dnnl.Memory(dst.desc, buffer=after)}
    dnnl.Primitive(pd).execute(dnnl.Stream(), **memories)
    assert np.array_equal(after, want)


@pytest.mark.parametrize(
    ("source", "dtype", "values", "want"),
    [
        ("f64", "bf16", [1 + 2**-8 + 2**-40], [1 + 2**-7]),
        ("f64", "f16", [1 + 2**-11 + 2**-40], [1 + 2**-10]),
        ("s64", "f32", [2**60 + 2**36 + 1, -(2**60) - 2**36 - 1], [2**60 + 2**37, -(2**60) - 2**37]),
        ("f64", "s64", [2.0**63, -(2.0**64), np.nan], [2**63 - 1, -(2**63), 0]),
        ("f32", "f8_e4m3", [464, 465], [448, np.nan]),
        ("f32", "f4_e2m1", [0.25, 0.75, 5, -100, np.inf], [0, 1, 4, -6, 6]),
        ("f32", "e8m0", [1.99, 2, 0.3], [1, 2, 0.25]),
    ],
)
def test_a_conversion_rounds_once(source, dtype, values, want):
    src, dst = md((len(values),), dtype=source), md((len(values),), dtype=dtype)
    REFERENCE.expect(want, dnnl.reorder, src=src, dst=dst, data={"src": values}, exact=True)


def repeating(*dims):
    """A large tensor that takes the bytes of one element."""
    return md(dims, strides=(0,) * len(dims))


LARGE = {
    "convolution": (dnnl.convolution_forward, {"src": repeating(1, 64, 1024, 1024), "weights": repeating(2, 64, 1, 2)}),
    "matmul": (dnnl.matmul, {"src": repeating(8192, 8192), "weights": repeating(8192, 1)}),
    "inner product": (dnnl.inner_product_forward, {"src": repeating(1, 8192), "weights": repeating(8192, 8192)}),
    "pooling": (dnnl.pooling_forward, {"src": repeating(1, 1024, 256, 256), "kernel": 256}),
}


@pytest.mark.parametrize("name", LARGE)
def test_temporaries_are_far_smaller_than_the_tensors(name):
    describe, problem = LARGE[name]
    (pd,) = REFERENCE.accepting(describe, **problem)
    memories = {name: dnnl.Memory(desc, buffer=np.ones(desc.span, np.float32)) for name, desc in pd.arguments.items()}
    tracemalloc.start()
    try:
        dnnl.Primitive(pd).execute(dnnl.Stream(), **memories)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 * max(desc.size for desc in pd.arguments.values())
