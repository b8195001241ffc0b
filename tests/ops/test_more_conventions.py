"""The array functions of the composed primitives give what PyTorch gives."""

import numpy as np
import pytest
from support import assert_close, random_array

import dnnl_runtime as dnnl
from dnnl_runtime import ops

torch = pytest.importorskip("torch")
F = torch.nn.functional

IMAGE = (2, 6, 5, 4)
# The shapes of the arrays, our call, and PyTorch's.
CALLS = {
    "conv_transpose": (
        [IMAGE, (6, 2, 3, 2), (4,)],
        lambda *t: ops.conv_transpose(*t, 2, (1, 0), 1, 2),
        lambda *t: F.conv_transpose2d(*t, 2, (1, 0), 1, 2),
    ),
    "layer_norm": ([IMAGE], ops.layer_norm, lambda x: F.layer_norm(x, (4,))),
    "layer_norm over two axes": ([IMAGE, (5, 4), (5, 4)], ops.layer_norm, lambda x, *t: F.layer_norm(x, (5, 4), *t)),
    "rms_norm": ([(3, 9), (9,)], ops.rms_norm, lambda x, w: F.rms_norm(x, (9,), w, 1e-5)),
    "group_norm": ([IMAGE, (6,), (6,)], lambda x, *t: ops.group_norm(x, 2, *t), lambda x, *t: F.group_norm(x, 2, *t)),
    "local_response_norm": (
        [IMAGE],
        lambda x: ops.local_response_norm(x, 3, 0.5),
        lambda x: F.local_response_norm(x, 3, 0.5),
    ),
    "prelu": ([IMAGE, (6,)], ops.prelu, F.prelu),
    "where": ([(3, 1), (4,)], lambda a, b: ops.where(a > 0, a, b), lambda a, b: torch.where(a > 0, a, b)),
    "mean": ([IMAGE], lambda x: ops.reduce(x, "mean", (0, -1)), lambda x: x.mean((0, -1))),
    "norm of one element": ([(3, 1)], lambda x: ops.reduce(x, "norm", 1, True), lambda x: x.norm(2, 1, True)),
    "max of everything": ([IMAGE], lambda x: ops.reduce(x, "max"), torch.max),
    "concat": ([(2, 3), (2, 1)], lambda *t: ops.concat(t, -1), lambda *t: torch.cat(t, -1)),
    "take": ([IMAGE], lambda x: ops.take(x, np.array([[-1, 0]]), 1), lambda x: x[:, torch.tensor([[-1, 0]])]),
    "pad": ([IMAGE], lambda x: ops.pad(x, (1, 2, 3, 0), "reflect"), lambda x: F.pad(x, (1, 2, 3, 0), "reflect")),
    "channel_shuffle": ([IMAGE], lambda x: ops.channel_shuffle(x, 2), lambda x: F.channel_shuffle(x, 2)),
    "interpolate": (
        [IMAGE],
        lambda x: ops.interpolate(x, (7, 3), mode="bilinear"),
        lambda x: F.interpolate(x, (7, 3), mode="bilinear"),
    ),
    "attention": ([(2, 5, 8), (2, 7, 8), (2, 7, 3), (5, 7)], ops.attention, F.scaled_dot_product_attention),
}


@pytest.mark.parametrize("name", CALLS)
def test_like_pytorch(name):
    shapes, ours, theirs = CALLS[name]
    arrays = [random_array(shape, seed=position) for position, shape in enumerate(shapes)]
    assert_close(ours(*arrays), theirs(*map(torch.from_numpy, arrays)).numpy())


@pytest.mark.parametrize("name", ["lstm", "gru", "rnn"])
def test_recurrent_layers_take_pytorchs_parameters(name):
    layer, x = getattr(torch.nn, name.upper())(5, 7), torch.randn(4, 3, 5)
    states = [torch.randn(1, 3, 7) for _ in range(1 + (name == "lstm"))]
    with torch.no_grad():
        y, last = layer(x, states if name == "lstm" else states[0])
    got = getattr(ops, name)(x, *(each.detach() for each in layer.parameters()), *(state[0] for state in states))
    for ours, theirs in zip(got, [y, *(state[0] for state in (last if name == "lstm" else [last]))], strict=True):
        assert_close(ours, theirs.numpy())


def test_f64_biases_of_a_recurrent_layer_keep_their_digits():
    x, w = np.zeros((1, 1, 1)), np.zeros((1, 1))
    assert ops.rnn(x, w, w, np.array([0.2]), np.array([0.1]), nonlinearity="relu")[0].item() == 0.2 + 0.1


def test_relu_and_max_pooling_keep_every_digit_of_s64(engine):
    x = np.array([[[2**53, 2**53 + 1, -(2**53) - 1, -(2**60)]]])
    assert ops.eltwise(x, "relu", engine=engine).tolist() == [[[2**53, 2**53 + 1, 0, 0]]]
    assert ops.max_pool(x, 2, padding=[(0, 2)], engine=engine).tolist() == [[[2**53 + 1, -(2**53) - 1, -(2**63)]]]


def test_sums_of_integers_are_s64(engine):
    total = ops.reduce(np.full(5, 2**31 - 1, np.int32), "sum", engine=engine)
    assert total.dtype == np.int64 and total == 5 * (2**31 - 1)


def test_an_index_outside_the_axis_is_refused():
    with pytest.raises(dnnl.InvalidArguments, match="outside the axis of 3"):
        ops.take(np.zeros(3, np.float32), np.array([3]))


def test_products_of_wide_integers_are_exact():
    assert ops.matmul(np.array([[2**31 + 1]]), np.array([[2**30 + 1]])).tolist() == [[(2**31 + 1) * (2**30 + 1)]]


def test_a_scale_factor_gives_pytorchs_size():
    assert ops.interpolate(np.zeros((1, 1, 100), np.float32), scale_factor=0.59).shape == (1, 1, 59)
