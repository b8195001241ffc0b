"""Layers that exporters spell out in several nodes, which must take no more steps than the layer does."""

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, parse

f32 = np.float32
WEIGHTS = floats(24, 16, 1, 1)


def kinds(model):
    """The kinds of step, without the copies at the ports."""
    return [step.kind for n, step in enumerate(model.steps) if step.kind != "reorder" or 0 < n < len(model.steps) - 1]


def images(dims, height=6):
    return [{"x": floats(2, 16, height + more, 5 + more)} for more in range(1 if dims[0].isdecimal() else 3)]


@pytest.mark.parametrize("dims", ["2, 16, 6, 5", "n, 16, h, w"])
@pytest.mark.parametrize("groups", [1, 4, 24, 5])
def test_a_group_norm_reads_its_image_without_a_copy(any_engine, dims, groups):
    text = f"""(float[{dims}] x) => (y) {{
        image = Conv(x, w) shape = Shape(image) rows = Reshape(image, split)
        normal = InstanceNormalization(rows, gamma, beta) back = Reshape(normal, shape)
        scaled = Mul(back, scale) y = Relu(scaled)
    }}"""
    parameters = {"gamma": floats(groups), "beta": floats(groups)[::-1].copy(), "scale": floats(24, 1, 1)}
    model = parse(text, w=WEIGHTS, split=[0, groups, -1], **parameters)
    compiled = assert_as_onnxruntime(model, *images(dims)[: 1 if groups == 5 else None], engine=any_engine)
    if groups != 5:  # Five groups do not hold whole channels.
        assert kinds(compiled) == ["convolution", "group_normalization"]


def test_a_batch_norm_of_rows_is_the_post_ops_of_a_dense_layer(any_engine):
    text = """(float[2, 7, 16] x) => (y) {
        product = MatMul(x, w) rows = Reshape(product, flat)
        normal = BatchNormalization(rows, gamma, beta, mean, variance) back = Reshape(normal, whole) y = Add(back, x)
    }"""
    gamma, beta, mean, spread = floats(4, 16)
    vectors = {"gamma": gamma, "beta": beta, "mean": mean, "variance": spread**2 + f32(0.1)}
    model = parse(text, w=floats(16, 16), flat=[14, 16], whole=[2, 7, 16], **vectors)
    assert kinds(assert_as_onnxruntime(model, {"x": floats(2, 7, 16)}, engine=any_engine)) == ["matmul"]


@pytest.mark.parametrize("dims", ["2, 16, 6, 5", "n, 16, h, w"])
@pytest.mark.parametrize("bounds", ["zero", "zero, one", '"", one'])
def test_padding_that_is_clipped_in_floats_needs_no_stage_of_its_own(dims, bounds):
    text = f"""(float[{dims}] x) => (y) {{
        sizes = Shape(x) real = Cast<to = 1>(sizes) missing = Sub(least, real) clipped = Clip(missing, {bounds})
        after = Cast<to = 7>(clipped) pads = Concat<axis = 0>(before, after) y = Pad(x, pads)
    }}"""
    model = parse(text, least=f32([2, 16, 9, 6]), zero=f32(0), one=f32(1), before=[0] * 4)
    assert "stage" not in assert_as_onnxruntime(model, *images(dims)).explain()


@pytest.mark.parametrize("mode", ["linear", "cubic", "nearest"])
def test_a_resize_with_aligned_corners_keeps_the_channels_last(any_engine, mode):
    text = f"""(float[2, 16, 6, 5] x) => (y) {{
        image = Conv(x, w)
        large = Resize<mode = "{mode}", coordinate_transformation_mode = "align_corners">(image, "", "", sizes)
        y = Conv(large, last)
    }}"""
    model = parse(text, w=WEIGHTS, last=floats(16, 24, 1, 1), sizes=[2, 24, 14, 12])
    compiled = assert_as_onnxruntime(model, *images("2"), engine=any_engine)
    assert any_engine.kind != "cpu" or "reorder" not in kinds(compiled)


@pytest.mark.parametrize("dims", ["2, 16, 6, 5", "n, 16, h, w"])
def test_an_activation_of_tokens_joins_the_convolution_that_made_them(any_engine, dims):
    text = f"""(float[{dims}] x) => (y) {{
        image = Conv(x, w) rows = Reshape(image, flat) tokens = Transpose<perm = [0, 2, 1]>(rows)
        gate = Sigmoid(tokens) y = Mul(tokens, gate)
    }}"""
    compiled = assert_as_onnxruntime(parse(text, w=WEIGHTS, flat=[0, 0, -1]), *images(dims), engine=any_engine)
    assert kinds(compiled) == ["convolution"]


def test_a_constant_is_clipped_as_an_input_is(any_engine):
    values = f32([np.nan, -np.inf, -3, 0.25, 7, np.inf])
    text = "(float[6] x) => (y, z) { y = Clip(x, low, high) z = Clip(c, low, high) }"
    model = parse(text, c=values, low=f32(-1), high=f32(6))
    for got in assert_as_onnxruntime(model, engine=any_engine)({"x": values}).values():
        np.testing.assert_array_equal(got, [np.nan, -1, -1, 0.25, 6, 6])
