"""A scale such as 1/300, which f32 cannot hold, resizes any length with one compilation."""

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, parse

import dnnl_runtime as dnnl
from dnnl_runtime.graph.sizes.symbols import scaled


@pytest.mark.parametrize("scale", [1 / 300, 0.7])
def test_one_compilation_serves_all_lengths(scale):
    text = '(float[1, 2, n] x) => (y) { y = Resize<mode = "linear">(x, "", scales) }'
    model, calls = parse(text, scales=np.float32([1, 1, scale])), [{"x": floats(1, 2, n)} for n in (600, 900, 1199)]
    compiled = assert_as_onnxruntime(model, *calls)
    listing, misses = compiled.listing(), dnnl.primitive_cache.info().misses
    compiled({"x": floats(1, 2, 3000)})
    assert (compiled.listing(), dnnl.primitive_cache.info().misses) == (listing, misses)


def test_the_extent_is_that_of_the_product_in_f32():
    generator = np.random.default_rng(0)
    for numerator, denominator in generator.integers(1, 1025, (500, 2)).tolist():
        scale, most = np.float32(numerator / denominator), 2**22 // numerator
        for extent in (denominator, 3 * denominator - 1, most // denominator * denominator, most - 1):
            assert scaled(extent, float(scale)) == int(np.float32(extent) * scale)
