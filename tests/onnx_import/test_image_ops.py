"""The ops that read or write images at places that the data gives, beside ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, node_model, parse, run_node

import dnnl_runtime as dnnl
import dnnl_runtime.onnx

f32 = np.float32
IMAGES = floats(2, 3, 6, 7)
BOXES = f32([[0, 0, 5, 4], [-3, 1.2, 9.5, 3], [2, 2, 2, 2], [5, 4, 1, 1], [-90, -70, 160, 80], [30, 30, 40, 40]])
OWNERS = np.array([0, 1, 1, 0, 1, 0])


def assert_node(op_type, *arrays, engine="cpu", **keywords):
    assert_as_onnxruntime(*node_model(op_type, *arrays, **keywords), engine=engine)


def assert_compiled_once(text, calls, engine, **initializers):
    model = assert_as_onnxruntime(parse(text, **initializers), calls[0], engine=engine)
    listing = model.listing()
    for inputs in calls[1:]:
        model(inputs)
        assert model.listing() == listing
    assert_as_onnxruntime(parse(text, **initializers), *calls[1:], engine=engine)
    assert not any(step.impl.startswith("reference") for step in model.steps)


@pytest.mark.parametrize(
    ("mode", "padding", "align_corners"),
    [*itertools.product(["linear", "nearest", "cubic"], ["zeros", "border", "reflection"], [0, 1])],
)
def test_grid_sample(mode, padding, align_corners):
    grid = floats(2, 4, 5, 2) * 2
    grid[0, 0] = [[np.nan, 0.1], [0.2, np.inf], [-np.inf, np.nan], [1e30, -1e30], [1, -1]]
    assert_node("GridSample", IMAGES, grid, mode=mode, padding_mode=padding, align_corners=align_corners)


def test_grid_sample_of_volumes_and_single_pixels(any_engine):
    assert_node(
        "GridSample", floats(2, 2, 3, 4, 5), floats(2, 3, 2, 4, 3), engine=any_engine, padding_mode="reflection"
    )
    got = run_node("GridSample", f32([[[[7]]]]), floats(1, 2, 2, 2) * 9, padding_mode="reflection", align_corners=1)
    assert got.tolist() == [[[[7, 7], [7, 7]]]]


def test_a_nan_pixel_reaches_only_the_points_near_it():
    image = f32([[[[np.nan, 1, 2, 3]]]])
    got = run_node("GridSample", image, f32([[[[-0.7, 0], [0.25, 0], [5, 0], [-5, 0], [1e9, 0]]]]))
    np.testing.assert_array_equal(got.ravel(), [np.nan, 2, 0, 0, 0])


def test_grid_sample_with_open_sizes(any_engine):
    text = "(float[n, 3, h, w] x, float[n, i, j, 2] grid) => (y) { y = GridSample(x, grid) }"
    calls = [{"x": floats(n, 3, h, h + 2), "grid": floats(n, h - 1, 9, 2)} for n, h in ((2, 5), (3, 8))]
    assert_compiled_once(text, calls, any_engine)


@pytest.mark.parametrize(
    ("mode", "ratio", "coordinates"), [*itertools.product(["avg", "max"], [0, 2], ["half_pixel", "output_half_pixel"])]
)
def test_roi_align(mode, ratio, coordinates):
    attrs = {"output_height": 2, "output_width": 3, "spatial_scale": 0.9, "coordinate_transformation_mode": coordinates}
    assert_node("RoiAlign", IMAGES, BOXES, OWNERS, mode=mode, sampling_ratio=ratio, **attrs)


def test_roi_align_with_open_sizes(any_engine):
    text = """(float[n, 3, h, w] x, float[r, 4] boxes, int64[r] owners) => (y) {
        y = RoiAlign<sampling_ratio = 2, output_height = 2, output_width = 2>(x, boxes, owners) }"""
    calls = [{"x": floats(n, 3, n + 4, 9), "boxes": BOXES[: n + 2], "owners": OWNERS[: n + 2]} for n in (2, 3)]
    assert_compiled_once(text, calls, any_engine)


def test_adaptive_sampling_compiles_for_no_box_of_its_own(any_engine):
    text = """(float[2, 3, 6, 7] x, float[r, 4] boxes, int64[r] owners) => (y) {
        y = RoiAlign<output_height = 2, output_width = 2>(x, boxes, owners) }"""
    calls = [{"x": IMAGES, "boxes": BOXES[:n] * n, "owners": OWNERS[:n]} for n in (2, 3, 5)]
    assert_compiled_once(text, calls, any_engine)


def test_a_huge_box_costs_no_more_than_the_image():
    got = run_node("RoiAlign", np.ones((1, 1, 4, 4), f32), f32([[0, 0, 1e9, 1e9]]), OWNERS[:1])
    np.testing.assert_allclose(got.ravel(), [25 / 1e18], rtol=1e-5)


@pytest.mark.parametrize(("groups", "offset_groups", "has_mask"), [(1, 1, False), (2, 3, True)])
def test_deform_conv(any_engine, groups, offset_groups, has_mask):
    offsets = floats(2, offset_groups * 12, 3, 7) * 2
    offsets[0, 0, 0, :2] = 1e20, -np.inf
    mask = floats(2, offset_groups * 6, 3, 7) if has_mask else None
    arrays = floats(2, 6, 6, 7), floats(4, 6 // groups, 3, 2), offsets, floats(4), mask
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 2]}
    assert_node("DeformConv", *arrays, engine=any_engine, group=groups, offset_group=offset_groups, **window)


def test_deform_conv_with_open_sizes(any_engine):
    text = """(float[n, 3, h, w] x, float[n, 18, h, w] offsets) => (y) {
        y = DeformConv<pads = [1, 1, 1, 1]>(x, weights, offsets) }"""
    calls = [{"x": floats(n, 3, n + 4, 9), "offsets": floats(n, 18, n + 4, 9)} for n in (2, 3)]
    assert_compiled_once(text, calls, any_engine, weights=floats(4, 3, 3, 3))


def test_col2im_with_open_sizes(any_engine):
    text = """(float[n, 12, count] columns, float[h, w] like) => (y) {
        image = Shape(like)
        y = Col2Im<strides = [2, 1], dilations = [1, 2], pads = [1, 0, 1, 2]>(columns, image, block) }"""
    calls = [{"columns": floats(n, 12, (h + 1) // 2 * w), "like": floats(h, w)} for n, h, w in ((2, 6, 7), (3, 9, 4))]
    assert_compiled_once(text, calls, any_engine, block=[3, 2])


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("dims", [(9,), (6, 7), (4, 5, 6)])
def test_max_pool_gives_the_first_of_equal_peaks(dims, order):
    count, x = len(dims), floats(2, 3, *dims).round() - 3
    window = {"kernel_shape": [2] * count, "strides": [2] * count, "dilations": [2] * count, "pads": [1] * 2 * count}
    assert_node("MaxPool", x, outputs=2, storage_order=order, ceil_mode=1, **window)


def test_max_pool_points_to_its_nan():
    model, inputs = node_model("MaxPool", f32([[[1, np.nan, -np.inf, -np.inf]]]), outputs=2, kernel_shape=[2])
    assert dnnl_runtime.onnx.compile(model)(inputs)["second"].tolist() == [[[1, 1, 2]]]


def test_unpooling_with_open_sizes(any_engine):
    text = """(float[n, 3, h, w] x) => (y) {
        peaks, indices = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        shape = Shape(x)
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(peaks, indices, shape) }"""
    assert_compiled_once(text, [{"x": floats(2, 3, 6, 9)}, {"x": floats(4, 3, 11, 8)}], any_engine)


@pytest.mark.parametrize(("bands", "length", "lowest", "highest"), [(80, 400, 0, 8000), (5, 33, 310.5, 7000)])
def test_mel_weight_matrix(bands, length, lowest, highest):
    assert_node("MelWeightMatrix", bands, length, 16_000, f32(lowest), f32(highest))


@pytest.mark.parametrize(
    ("op_type", "arrays", "attrs", "dims"),
    [
        ("GridSample", [IMAGES, floats(2, 0, 5, 2)], {}, (2, 3, 0, 5)),
        ("RoiAlign", [IMAGES, BOXES[:0], OWNERS[:0]], {}, (0, 3, 1, 1)),
        ("DeformConv", [IMAGES[:0], floats(4, 3, 1, 1), floats(0, 2, 6, 7)], {}, (0, 4, 6, 7)),
        ("Col2Im", [floats(0, 4, 4), [3, 3], [2, 2]], {}, (0, 1, 3, 3)),
        ("MaxUnpool", [floats(0, 1, 2), np.zeros((0, 1, 2), int)], {"kernel_shape": [2]}, (0, 1, 3)),
        ("MaxPool", [IMAGES[:0]], {"kernel_shape": [2, 2], "outputs": 2}, (0, 3, 5, 6)),
    ],
)
def test_empty_tensors(op_type, arrays, attrs, dims):
    assert run_node(op_type, *arrays, engine="cpu", **attrs).shape == dims


@pytest.mark.parametrize(
    ("message", "op_type", "arrays", "attrs"),
    [
        ("do not fit", "GridSample", [IMAGES, floats(2, 4, 5, 3)], {}),
        ("no pixel to read", "GridSample", [IMAGES[:, :, :0], floats(2, 4, 5, 2)], {}),
        ("index is outside", "RoiAlign", [IMAGES, BOXES, OWNERS + 1], {}),
        ("index is outside", "RoiAlign", [IMAGES, BOXES, OWNERS - 1], {}),
        ("not finite", "RoiAlign", [IMAGES, f32([[0, 0, np.nan, np.inf]]), OWNERS[:1]], {}),
        ("offset has dims", "DeformConv", [IMAGES, floats(4, 3, 1, 1), floats(2, 2, 6, 6)], {}),
        (r"expected \(batch, channels \* 4, 4\)", "Col2Im", [floats(1, 4, 5), [3, 3], [2, 2]], {}),
        ("index is outside", "MaxUnpool", [floats(1, 1, 2), [[[0, 3]]]], {"kernel_shape": [2]}),
        ("index is outside", "MaxUnpool", [floats(1, 1, 2), [[[0, -1]]]], {"kernel_shape": [2]}),
        ("within 0 to 8000", "MelWeightMatrix", [8, 400, 16_000, f32(0), f32(9000)], {}),
    ],
)
def test_bad_input_is_named(message, op_type, arrays, attrs):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        run_node(op_type, *arrays, **attrs)
