"""The same arguments give what PyTorch gives, on every plugin."""

import numpy as np
import pytest
from support import assert_close, random_array

import dnnl_runtime as dnnl
from dnnl_runtime import ops

torch = pytest.importorskip("torch")
F = torch.nn.functional


def tensors(*arrays):
    return [None if array is None else torch.from_numpy(array).double() for array in arrays]


def assert_like_torch(got, want):
    assert type(got) is np.ndarray and got.dtype == np.float32
    assert_close(got, want.numpy())


CONVOLUTIONS = {
    "defaults": ((2, 3, 8, 8), (5, 3, 3, 3), {}),
    "1d": ((2, 4, 19), (6, 2, 3), {"stride": 2, "padding": 3, "dilation": 2, "groups": 2}),
    "per axis": ((1, 3, 9, 11), (4, 3, 3, 2), {"stride": (2, 1), "padding": [1, 2], "dilation": (1, 3)}),
    "depthwise 3d": ((1, 4, 5, 5, 5), (8, 1, 2, 2, 2), {"groups": 4, "padding": "valid"}),
    "same with an even kernel": ((1, 2, 7, 8), (3, 2, 4, 2), {"padding": "same", "dilation": (1, 3)}),
    "no batch axis": ((4, 6, 6), (6, 2, 3, 3), {"groups": 2}),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.thinned
def test_conv(engine, name):
    x_shape, w_shape, keywords = CONVOLUTIONS[name]
    arrays = random_array(x_shape, seed="x"), random_array(w_shape, seed="w"), random_array(w_shape[:1])
    want = getattr(F, f"conv{len(w_shape) - 2}d")(*tensors(*arrays), **keywords)
    assert_like_torch(ops.conv(*arrays, **keywords, engine=engine), want)


def test_conv_with_post_ops(engine):
    x, w, skip, gain = (random_array(dims, seed=dims) for dims in [(2, 3, 6, 6), (5, 3, 3, 3), (2, 5, 4, 4), (5, 1, 1)])
    got = ops.conv(x, w, post_ops=[("add", skip), dnnl.post.eltwise("relu", 0.1), ("mul", gain), "tanh"], engine=engine)
    x, w, skip, gain = tensors(x, w, skip, gain)
    assert_like_torch(got, torch.tanh(F.leaky_relu(F.conv2d(x, w) + skip, 0.1) * gain))


@pytest.mark.parametrize(
    ("a", "b"),
    [((4, 5), (5, 6)), ((5,), (5,)), ((5,), (2, 5, 6)), ((2, 4, 5), (5,)), ((2, 1, 4, 5), (3, 5, 6)), ((4, 0), (0, 6))],
    ids=str,
)
def test_matmul(engine, a, b):
    a, b = random_array(a, seed="a"), random_array(b, seed="b")
    want = torch.matmul(*tensors(a, b))
    bias, gain = random_array(want.shape[-1:]), random_array(want.shape, seed="gain")
    got = ops.matmul(a, b, bias, [("mul", gain)], engine=engine)
    assert_like_torch(got, (want + torch.from_numpy(bias)) * torch.from_numpy(gain))


@pytest.mark.parametrize("batch", [(), (3,), (2, 3)], ids=str)
def test_linear(engine, batch):
    arrays = random_array((*batch, 7), seed="x"), random_array((5, 7), seed="w"), random_array((5,))
    assert_like_torch(ops.linear(*arrays, engine=engine), F.linear(*tensors(*arrays)))


def test_linear_on_images_is_the_inner_product(engine):
    arrays = random_array((2, 3, 4, 4), seed="x"), random_array((5, 3, 4, 4), seed="w"), random_array((5,))
    x, w, bias = tensors(*arrays)
    assert_like_torch(ops.linear(*arrays, ["relu"], engine=engine), F.linear(x.flatten(1), w.flatten(1), bias).relu())


@pytest.mark.parametrize("arguments", [(2,), (3, 2, 1), ((2, 3), (1, 2), (1, 0), 2), (3, 2, 1, 1, True)], ids=str)
def test_max_pool(engine, arguments):
    x = random_array((2, 3, 8, 9))
    assert_like_torch(ops.max_pool(x, *arguments, engine=engine), F.max_pool2d(*tensors(x), *arguments))


@pytest.mark.parametrize("arguments", [(2,), (3, 2, 1), (3, 2, 1, False, False), (3, 2, 1, True)], ids=str)
def test_avg_pool(engine, arguments):
    x = random_array((2, 3, 8, 9))
    assert_like_torch(ops.avg_pool(x, *arguments, engine=engine), F.avg_pool2d(*tensors(x), *arguments))


@pytest.mark.parametrize("size", range(1, 9))
def test_ceil_mode_for_every_small_geometry(size):
    x = random_array((1, 2, size), "f64")
    geometries = [
        (k, s, p) for k in range(1, 5) for s in range(1, 5) for p in range(k // 2 + 1) if size + 2 * p + s > k
    ]
    with dnnl.implementations(order="reference:*"):
        for window in geometries:
            assert_close(ops.max_pool(x, *window, 1, True), F.max_pool1d(*tensors(x), *window, 1, True), exact=True)
            for counted in (True, False):
                want = F.avg_pool1d(*tensors(x), *window, True, counted)
                assert_close(ops.avg_pool(x, *window, True, counted), want, rtol=1e-14, atol=1e-14)


def test_softmax(engine):
    x = random_array((3, 4, 5))
    assert_like_torch(ops.softmax(x, engine=engine), F.softmax(*tensors(x), -1))
    assert_like_torch(ops.log_softmax(x, axis=1, engine=engine), F.log_softmax(*tensors(x), 1))


def test_batch_norm(engine):
    x = random_array((2, 3, 4, 5))
    mean, variance, weight, bias = np.abs(random_array((4, 3), seed="statistics"))
    want = F.batch_norm(*tensors(x, mean, variance, weight, bias), eps=0.125)
    assert_like_torch(ops.batch_norm(x, mean, variance, weight, bias, eps=0.125, engine=engine), want)
    want = F.batch_norm(*tensors(x, None, None, None, bias), training=True)
    assert_like_torch(ops.batch_norm(x, bias=bias, engine=engine), want)


def test_eltwise(engine):
    x = random_array((5, 7))
    assert_like_torch(ops.eltwise(x, "soft_relu", alpha=2.0, engine=engine), F.softplus(*tensors(x), beta=2))


def test_binary_broadcasts_ranks_and_numbers(engine):
    a, b = random_array((4, 1, 3), seed="a"), random_array((5, 1), seed="b")
    assert_like_torch(ops.binary(a, b, "sub", engine=engine), torch.sub(*tensors(a, b)))
    assert_like_torch(ops.binary(2, b, "div", engine=engine), 2 / tensors(b)[0])
    assert_like_torch(ops.binary(a, 0.5, "gt", engine=engine), tensors(a)[0] > 0.5)


TYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int8, torch.bool]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("algorithm", ["mul", "div"])
def test_binary_promotes_types(dtype, algorithm):
    a = torch.tensor([3, 1]).to(dtype)
    numbers = [2.0] if dtype == torch.bool else [2.0, 2]
    with dnnl.implementations(order="reference:*"):
        for b in [*(torch.tensor([2, 1]).to(other) for other in TYPES), *numbers]:
            got, want = dnnl.asmemory(ops.binary(a, b, algorithm)), getattr(torch, algorithm)(a, b)
            torch.testing.assert_close(torch.from_dlpack(got), want, rtol=0, atol=0)
