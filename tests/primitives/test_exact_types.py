"""Wide integers lose no digit, and narrow floats round once."""

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl

TOP, BOTTOM = 2**63 - 1, -(2**63)


def s64(*dims):
    return md(dims, dtype="s64")


@pytest.mark.parametrize(
    ("algorithm", "want"),
    [("add", [2**53 + 3, TOP, BOTTOM + 1, 2**32]), ("mul", [2**54 + 2, TOP, BOTTOM, 2**62]), ("gt", [1, 1, 0, 0])],
)
def test_s64_binary_is_exact_and_saturates(target, algorithm, want):
    data = {"src0": np.array([2**53 + 1, TOP - 1, BOTTOM, 2**31]), "src1": np.array([2, 5, 1, 2**31])}
    target.expect(want, dnnl.binary, src0=s64(4), src1=s64(4), algorithm=algorithm, data=data)


@pytest.mark.parametrize(("algorithm", "want"), [("sum", [2**60 + 1, TOP]), ("mul", [BOTTOM, 0])])
def test_an_s64_reduction_saturates_only_at_the_end(target, algorithm, want):
    data = {"src": np.array([[TOP, 2**60 + 1, -TOP], [TOP, TOP, 0]])}
    target.expect(
        np.reshape(want, (2, 1)), dnnl.reduction, src=s64(2, 3), dst=s64(2, 1), algorithm=algorithm, data=data
    )


def test_booleans_reduce_as_any_and_all(target):
    flags, tensors = (
        [[0, 1, 0], [1, 1, 1], [0, 0, 0]],
        {"src": md((3, 3), dtype="boolean"), "dst": md((3, 1), dtype="boolean")},
    )
    for algorithm, want in (("max", [[1], [1], [0]]), ("min", [[0], [1], [0]])):
        target.expect(want, dnnl.reduction, **tensors, algorithm=algorithm, data={"src": flags})


def test_int8_sums_that_outgrow_s32_are_exact(target):
    tensors = {"src": md((1, 70_000), dtype="u8"), "weights": md((70_000, 1), dtype="s8"), "dst": s64(1, 1)}
    target.expect([[-255 * 128 * 70_000]], dnnl.matmul, **tensors, data={"src": 255, "weights": -128})


@pytest.mark.parametrize("dtype", ["f8_e5m2", "f8_e4m3", "f4_e2m1", "e8m0", "s4"])
def test_every_code_of_a_narrow_type_widens_exactly(target, dtype):
    narrow = dnnl.DataType.of(dtype)
    codes = np.arange(2**narrow.bits, dtype=np.uint8).view(narrow.numpy)
    tensors = {"src": md(codes.shape, dtype=dtype), "dst": md(codes.shape)}
    target.expect(codes.astype(np.float32), dnnl.reorder, **tensors, data={"src": codes}, exact=True)


@pytest.mark.parametrize("dtype", ["f8_e5m2", "f8_e4m3", "f4_e2m1", "e8m0", "u4"])
def test_every_tie_and_its_neighbours_narrow_as_the_reference_does(target, dtype):
    bits = (np.arange(2**16, dtype=np.uint32) << 16)[:, np.newaxis] + np.array([0, 1, 0xFFFF], np.uint32)
    values = bits.view(np.float32).ravel()
    target.check(
        dnnl.reorder, src=md(values.shape), dst=md(values.shape, dtype=dtype), data={"src": values}, exact=True
    )


@pytest.mark.parametrize("dtype", ["s32", "s64", "f64"])
def test_a_wide_number_just_past_a_tie_rounds_once(target, dtype):
    above_tie = 2**30 + 2**22 + 1  # f32 would drop the 1, and leave a tie that goes down.
    tensors = {"src": md((2,), dtype=dtype), "dst": md((2,), dtype="bf16")}
    want = [2**30 + 2**23, -(2**30 + 2**23)]
    target.expect(want, dnnl.reorder, **tensors, data={"src": [above_tie, -above_tie]}, exact=True)


def test_an_s32_bias_is_added_exactly(target):
    tensors = {"src": md((1, 1), dtype="s8"), "weights": md((1, 2), dtype="s8"), "bias": md((1, 2), dtype="s32")}
    data = {"src": 1, "weights": 1, "bias": [[2**24 + 2, 2**31 - 1]]}
    target.expect([[2**24 + 3, 2**31 - 1]], dnnl.matmul, **tensors, data=data)


def test_a_long_product_of_integers_saturates(target):
    tensors = {"src": md((200_001,), dtype="s32"), "dst": md((1,), dtype="s32")}
    target.expect([-(2**31)], dnnl.reduction, **tensors, algorithm="mul", data={"src": 1 - 2**31})
