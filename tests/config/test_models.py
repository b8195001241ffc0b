import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.numpy import save_file
from support import assert_close, random_array

import dnnl_runtime as dnnl
from dnnl_runtime import config
from dnnl_runtime.config.model.layers import KINDS

X = random_array((2, 4, 5, 6))


@pytest.fixture
def model(tmp_path):
    np.save(tmp_path / "x.npy", X)

    def load(ops, more="", weights=None, inputs="inputs.x = 'x.npy'"):
        save_file(weights or {}, tmp_path / "w.safetensors")
        (tmp_path / "c.toml").write_text(f"[model]\nweights = 'w.safetensors'\n{inputs}\nops = [{ops}]\n{more}")
        return config.load(tmp_path / "c.toml").model

    return load


def run(model):
    return model.compile()(model.inputs)


def test_a_softmax_that_is_bypassed_gives_no_probabilities(model):
    ops = "{ op = 'abs', name = 'a' }, { op = 'softmax' }, { op = 'relu', inputs = 'a', when = false }"
    bypassed = model(ops, inputs="inputs.x.shape = [1, 2]")
    ((best, _),) = bypassed.guesses({"a": np.float32([[0, np.log(3)]])}, None)
    assert best == (1, None, pytest.approx(0.75))


FUNCTIONS = {
    "op = 'abs'": torch.abs,
    "op = 'clip', alpha = 0, beta = 0.5": lambda x: x.clamp(0, 0.5),
    "op = 'elu'": F.elu,
    "op = 'exp'": torch.exp,
    "op = 'gelu_erf'": F.gelu,
    "op = 'gelu_tanh'": lambda x: F.gelu(x, approximate="tanh"),
    "op = 'hardsigmoid'": F.hardsigmoid,
    "op = 'hardswish'": F.hardswish,
    "op = 'log'": torch.log,
    "op = 'logistic'": torch.sigmoid,
    "op = 'mish'": F.mish,
    "op = 'relu', alpha = 0.25": lambda x: F.leaky_relu(x, 0.25),
    "op = 'round'": torch.round,
    "op = 'soft_relu', alpha = 2": lambda x: F.softplus(x, 2),
    "op = 'sqrt'": torch.sqrt,
    "op = 'square'": torch.square,
    "op = 'swish'": F.silu,
    "op = 'tanh'": torch.tanh,
    "op = 'softmax'": lambda x: x.softmax(-1),
    "op = 'softmax', axis = 1, algorithm = 'log'": lambda x: x.log_softmax(1),
    "op = 'pooling', kernel = [2, 3], strides = 2": lambda x: F.max_pool2d(x, (2, 3), 2),
    "op = 'pooling', kernel = 3, padding = 1, algorithm = 'avg_include_padding'": lambda x: F.avg_pool2d(x, 3, 1, 1),
    "op = 'pooling', kernel = 'global'": lambda x: x.amax((2, 3), keepdim=True),
    "op = 'reshape', shape = [0, -1, 3]": lambda x: x.reshape(2, -1, 3),
    "op = 'transpose', axes = [0, 2, 3, 1]": lambda x: x.permute(0, 2, 3, 1),
}
BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "min": np.minimum, "max": np.maximum}


@pytest.mark.parametrize("op", FUNCTIONS)
def test_ops_without_weights(model, op):
    assert_close(run(model(f"{{ {op} }}"))["output"], FUNCTIONS[op](torch.from_numpy(X)).numpy())


@pytest.mark.parametrize("op", BINARY)
def test_ops_of_two_inputs(model, op):
    ops = f"{{ op = 'exp', name = 'e' }}, {{ op = '{op}', inputs = ['x', 'e'] }}"
    assert_close(run(model(ops))["output"], BINARY[op](X, np.exp(X)))


def test_matmul(model):
    ops = "{ op = 'transpose', name = 't', axes = [0, 1, 3, 2] }, { op = 'matmul', inputs = ['x', 't'] }"
    assert_close(run(model(ops))["output"], X @ X.swapaxes(2, 3))


def test_ops_with_weights_and_several_outputs(model):
    ops = """
        { op = "convolution", name = "c", channels = 6, groups = 2, kernel = [2, 3], dilations = [2, 1], padding = [[0, 1], 2], bias = true },
        { op = "batch_normalization", name = "n", epsilon = 0.5 },
        { op = "inner_product", name = "y", weights = "fc", channels = 3 },
    """  # noqa: E501
    dims = {"c.weight": (6, 2, 2, 3), "fc.weight": (3, 192)}
    dims |= dict.fromkeys(["c.bias", "n.running_mean", "n.running_var", "n.weight", "n.bias"], (6,))
    weights = {name: np.abs(random_array(shape, seed=name)).astype(ml_dtypes.bfloat16) for name, shape in dims.items()}
    outputs = run(model(ops, "outputs.c = 'c.npy'", weights))

    kernel, matrix, bias, *statistics = (torch.from_numpy(each.astype(np.float32)) for each in weights.values())
    c = F.conv2d(F.pad(torch.from_numpy(X), (2, 2, 0, 1)), kernel, bias, dilation=(2, 1), groups=2)
    assert outputs.keys() == {"c", "y"}
    assert_close(outputs["c"], c.numpy())
    assert_close(outputs["y"], F.linear(F.batch_norm(c, *statistics, eps=0.5).flatten(1), matrix).numpy())


def test_every_op_is_tested():
    tested = {op.split("'")[1] for op in FUNCTIONS} | BINARY.keys()
    assert KINDS.keys() - tested == {"matmul", "convolution", "batch_normalization", "inner_product"}


def test_blocks_repeat_with_their_own_weights_and_parameters(model):
    blocks = """
        [model.blocks.layer]
        defaults.bend = false
        ops = [{ op = "inner_product", name = "fc", channels = "$width" }, { op = "tanh", when = "$bend" }]
    """
    ops = "{ block = 'layer', name = 'mlp', repeat = 3, with.width = 3, first = { width = 7, bend = true } }"
    a, b, c = (random_array(dims, seed=dims) / 4 for dims in [(7, 120), (3, 7), (3, 3)])
    weights = {"mlp.0.fc.weight": a, "mlp.1.fc.weight": b, "mlp.2.fc.weight": c}
    assert_close(run(model(ops, blocks, weights))["mlp"], np.tanh(X.reshape(2, -1) @ a.T) @ b.T @ c.T)


BLOCK = "[model.blocks.b]\nops = [{ op = 'relu', alpha = '$slope' }]"
FC = "{ op = 'inner_product', name = 'fc', channels = 2 }"


@pytest.mark.parametrize(
    ("ops", "more", "message"),
    [
        ("", "", "model.ops: expected a list of ops"),
        ("'relu'", "", r"model.ops\[1\]: expected a table"),
        ("{ op = 'rellu' }", "", r"ops\[1\].op: .*did you mean 'relu'"),
        ("{ op = 'pooling', kernel = 2, stride = 2 }", "", "stride: unknown key.*did you mean 'strides'"),
        ("{ op = 'pooling' }", "", "kernel: missing"),
        ("{ op = 'pooling', kernel = [2, 2, 2] }", "", "kernel: expected one number, or a list of 2"),
        ("{ op = 'pooling', kernel = 9 }", "", r"ops\[1\]: .*the kernel spans 9"),
        ("{ op = 'convolution', channels = 2, kernel = 1 }", "", "name: missing: a name"),
        ("{ op = 'add' }", "", "inputs: missing: 2 names"),
        ("{ op = 'exp', name = 'big' }, { op = 'add', inputs = ['x', 'bog'] }", "", r"inputs\[2\]: .*mean 'big'"),
        ("{ op = 'exp', name = 'x' }", "", "'x' is taken"),
        ("{ op = 'exp', when = false }", "", "an output is just an input"),
        ("{ op = 'exp', name = 'output' }, { op = 'exp' }", "", "name the last op"),
        ("{ op = 'relu', alpha = '$slope' }", "", "only a block can have"),
        ("{ block = 'bb' }", BLOCK, "did you mean 'b'"),
        ("{ block = 'b' }", BLOCK, r"ops\[1\].with.slope: missing"),
        ("{ block = 'b', with.slop = 1 }", BLOCK, "did you mean 'slope'"),
        ("{ block = 'b', with.slope = 'steep' }", BLOCK, r"model.ops\[1\].with.slope: expected a number"),
        ("{ block = 'b' }", "blocks.b.ops = [{ block = 'c' }]\nblocks.c.ops = [{ block = 'b' }]", "b -> c -> b"),
        ("{ block = 'b', repeat = 9999 }", "blocks.b.ops = [{ op = 'exp', repeat = 9999 }]", "limit of 10,000"),
        ("{ op = 'inner_product', name = 'fc', channels = 40000, repeat = 99 }", "", "weights so far are over"),
        ("{ op = 'exp', name = 'logits' }", "outputs.logit = 'y.npy'", "did you mean 'logits'"),
        ("{ op = 'exp' }", "labels = 'names.txt'", r"labels: needs a result of \[batch, classes\]"),
        (FC.replace("'fc'", "'fx'"), "", "no tensor 'fx.weight'; did you mean 'fc.weight'"),
        (FC, "", r"expected 'fc.weight' with dims \(2, 120\), but w.safetensors has \(2, 3\)"),
    ],
)
def test_mistakes_name_the_file_and_the_key(model, ops, more, message):
    with pytest.raises(dnnl.ConfigError, match=f"c.toml: .*{message}"):
        model(ops, more, {"fc.weight": random_array((2, 3))}).compile()


@pytest.fixture
def pixels_of(model, tmp_path):
    def load(photo, channels=3, preprocessing="", **saving):
        photo.save(tmp_path / "p.png", **saving)
        inputs = f"inputs.x = {{ file = 'p.png', shape = [1, {channels}, 2, 2], photo = {{ {preprocessing} }} }}"
        return model("{ op = 'abs' }", inputs=inputs).inputs["x"][0]

    return load


GREY = np.array([[0, 51, 102, 153], [204, 255, 51, 0]], np.uint8)


def test_a_photo_is_cropped_and_normalised(pixels_of):
    got = pixels_of(Image.fromarray(GREY), preprocessing="mean = [0, 0.5, 1], std = 0.5")
    assert_close(got, [(GREY[:, 1:3] / 255 - mean) / 0.5 for mean in (0, 0.5, 1)])


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "I;16"])
def test_the_mode_of_a_photo_does_not_matter(pixels_of, mode):
    photo = Image.fromarray(GREY * np.uint16(257)) if mode == "I;16" else Image.fromarray(GREY).convert(mode)
    assert_close(pixels_of(photo, channels=1), [GREY[:, 1:3] / 255])


def test_a_photo_is_turned_as_its_camera_says(pixels_of):
    exif = Image.Exif()
    exif[Image.ExifTags.Base.Orientation] = 6
    assert_close(pixels_of(Image.fromarray(np.rot90(GREY)), channels=1, exif=exif), [GREY[:, 1:3] / 255])


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "bfloat16"])
def test_narrow_weights_are_read(model, dtype):
    weight = np.tile(np.float32([[0.5, -3], [1.5, 0]]), 60)
    narrow = {"fc.weight": weight.astype(dtype), "unused": np.int8([1])}
    (got,) = run(model(FC, weights=narrow)).values()
    np.testing.assert_allclose(got, X.reshape(len(X), -1) @ weight.T, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "message"), [("float8_e4m3fn", "quantizes 'fc.weight' with 'fc.weight_scale'"), ("int8", "has I8")]
)
def test_quantized_weights_are_refused(model, dtype, message):
    weights = {"fc.weight": np.ones((2, 120), dtype), "fc.weight_scale": np.float32([2])}
    with pytest.raises(dnnl.ConfigError, match=message):
        run(model(FC, weights=weights))
