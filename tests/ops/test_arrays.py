"""What the functions take, what they return, and what they remember between calls."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from support import assert_close, random_array

import dnnl_runtime as dnnl
from dnnl_runtime import ops

BASE = random_array((6, 8))
AWKWARD = {
    "transposed": BASE.T,
    "sliced": BASE[1:, ::3],
    "reversed": BASE[::-1],
    "broadcast": np.broadcast_to(BASE[0], (6, 8)),
    "overlapping": np.lib.stride_tricks.sliding_window_view(BASE[0], 3),
    "unaligned": np.frombuffer(b"\0" + BASE.tobytes(), np.float32, offset=1).reshape(6, 8),
    "scalar": np.float32(-3),
    "empty": BASE[:0],
}


@pytest.mark.parametrize("name", AWKWARD)
def test_any_array_will_do(engine, name):
    x = AWKWARD[name]
    result = ops.eltwise(x, "abs", engine=engine)
    assert_close(result, np.abs(x), exact=True)
    assert result.flags.writeable and not np.shares_memory(result, x)


def test_a_memory_will_do(engine):
    assert_close(ops.eltwise(dnnl.asmemory(BASE).to("aB4b", engine), "abs", engine=engine), np.abs(BASE), exact=True)


def test_an_engine_may_be_named(any_engine):
    assert_close(ops.eltwise(BASE, "abs", engine=any_engine.kind), np.abs(BASE), exact=True)


def test_a_convolution_keeps_the_axis_order_of_its_input(engine):
    x, w = random_array((2, 3, 5, 5)), random_array((4, 3, 2, 2))
    plain, last = ops.conv(x, w, engine=engine), ops.conv(ops.reorder(x, "nhwc"), w, engine=engine)
    assert plain.flags.c_contiguous and last.transpose(0, 2, 3, 1).flags.c_contiguous
    assert_close(last, plain)


def test_reorder_changes_order_and_type():
    result = ops.reorder(np.array([[1.5, 300], [-0.5, -300]], np.float32), "ba", "s8")
    assert result.dtype == np.int8 and result.flags.f_contiguous and result.tolist() == [[2, 127], [0, -128]]


def test_four_bit_arrays_are_packed_and_unpacked():
    values = np.array([-8, 7, 3], ml_dtypes.int4)
    assert ops.reorder(ops.reorder(values, dtype="f32"), dtype="s4").tolist() == [-8, 7, 3]


def test_int8_products_come_back_as_s32():
    a, b = np.full((1, 2, 1), 255, np.uint8), np.full((1, 2, 1), 127, np.int8)
    for result in (ops.conv(a, b), ops.matmul(a[..., 0], b[0]), ops.linear(a, b)):
        assert result.dtype == np.int32 and result.item() == 64770


def test_batch_norm_converts_its_statistics():
    result = ops.batch_norm(np.float32([[3, 5]]), np.float64([1, 1]), np.float16([4, 0, 16])[::2], eps=0)
    assert result.tolist() == [[1, 1]]


def test_each_call_reads_the_arrays_anew_and_keeps_its_result(engine):
    x, w = np.ones((1, 2, 3, 3), np.float32), np.ones((4, 2, 3, 3), np.float32)
    first = ops.conv(x, w, engine=engine)
    w *= 2
    second = ops.conv(x, w, engine=engine)
    assert (first == 18).all() and (second == 36).all()


def test_a_mutable_argument_is_read_anew():
    x, alpha = np.float32([1]), np.array(2.0)
    assert ops.eltwise(x, "linear", alpha) == 2
    alpha += 1
    assert ops.eltwise(x, "linear", alpha) == 3


def test_a_repeated_call_plans_nothing():
    ops.softmax(BASE)
    before = dnnl.primitive_cache.info()
    ops.softmax(BASE + 1)
    assert dnnl.primitive_cache.info() == before


def test_clearing_the_primitive_cache_plans_anew():
    ops.softmax(BASE)
    dnnl.primitive_cache.clear()
    ops.softmax(BASE)
    assert dnnl.primitive_cache.info().misses == 1


def test_a_remembered_call_still_obeys_the_overrides(monkeypatch):
    ops.softmax(BASE)
    with dnnl.implementations(skip="*"), pytest.raises(dnnl.Unimplemented, match="skipped"):
        ops.softmax(BASE)
    monkeypatch.setenv("DNNL_IMPL_SKIP", "*")
    with pytest.raises(dnnl.Unimplemented, match="skipped"):
        ops.softmax(BASE)


def test_a_strict_order_need_not_name_the_reorders():
    x, w = np.ones((1, 3, 3, 2), np.float32).transpose(0, 3, 1, 2), np.ones((4, 2, 2, 2), np.float32)
    with dnnl.implementations(order="reference:convolution", strict=True):
        assert (ops.conv(x, w) == 8).all()


def test_threads_share_a_recipe(engine):
    def product(value):
        return ops.matmul(np.full((8, 16), value, np.float32), np.ones((16, 8), np.float32), engine=engine)

    with ThreadPoolExecutor(4) as pool:
        assert all((result == 16 * value).all() for value, result in enumerate(pool.map(product, range(64))))


IMAGE, KERNELS = np.ones((1, 4, 5, 5), np.float32), np.ones((6, 4, 3, 3), np.float32)
MISTAKES = {
    "x: expected a NumPy array or a DLPack tensor, got a list": lambda: ops.softmax([1.0]),
    "complex64 has no counterpart": lambda: ops.softmax(np.ones(2, np.complex64)),
    "did you mean 'relu'": lambda: ops.eltwise(BASE, "rellu"),
    "axis is 2": lambda: ops.softmax(BASE, 2),
    "groups is 4, expected a divisor": lambda: ops.conv(IMAGE, KERNELS, groups=4),
    "src has 4 channels": lambda: ops.conv(IMAGE, KERNELS, groups=2),
    "they need the same rank": lambda: ops.conv(BASE, KERNELS),
    "'same' needs a stride of 1": lambda: ops.conv(IMAGE, KERNELS, stride=2, padding="same"),
    "padding is 'full'": lambda: ops.conv(IMAGE, KERNELS, padding="full"),
    "strides is {2}": lambda: ops.conv(IMAGE, KERNELS, stride={2}),
    "bias has dims (4,)": lambda: ops.conv(IMAGE, KERNELS, np.ones(4, np.float32)),
    "post_ops[0] is SumOp": lambda: ops.conv(IMAGE, KERNELS, post_ops=[dnnl.post.sum()]),
    "post_ops is 'relu', expected a list": lambda: ops.conv(IMAGE, KERNELS, post_ops="relu"),
    "post_ops[0] has dims": lambda: ops.conv(IMAGE, KERNELS, post_ops=[("add", BASE)]),
    "neither may be a scalar": lambda: ops.matmul(BASE, np.float32(1)),
    "their last axes must be equal": lambda: ops.linear(BASE, BASE.T),
    "do not broadcast": lambda: ops.binary(BASE, BASE.T, "add"),
    "s64 cannot hold": lambda: ops.binary(np.int8([1]), 2**70, "add"),
    "the kernel spans 6": lambda: ops.max_pool(IMAGE, 6),
    "1 to 3 spatial axes": lambda: ops.avg_pool(BASE, 2, ceil_mode=True),
    "scale has shape (3,), expected (4,)": lambda: ops.batch_norm(IMAGE, weight=np.ones(3, np.float32)),
    "or neither": lambda: ops.batch_norm(IMAGE, np.ones(4, np.float32)),
    "has blocks": lambda: ops.reorder(IMAGE, "nChw8c"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(dnnl.InvalidArguments) as raised:
        MISTAKES[message]()
    assert message in str(raised.value)
