"""Integer results that a detour through floats, or through a saturating kernel, would spoil."""

import numpy as np
import pytest
from onnx_import.models import run_node


def wrap32(number):
    return (number + 2**31) % 2**32 - 2**31


@pytest.mark.parametrize("constant", [(), (1,)])
def test_powers_keep_all_64_bits(constant):
    pairs = {(3, 39): 3**39, (-7, 21): -(7**21), (-2, 63): -(2**63), (0, 0): 1, (2**31 + 1, 2): (2**31 + 1) ** 2}
    pairs |= {(2, -1): 0, (-1, -3): -1, (-1, 2**62 + 1): -1, (1, -64): 1, (2, 64): 2**63 - 1, (-3, 129): -(2**63)}
    bases, exponents = np.int64(list(pairs)).T
    assert run_node("Pow", bases, exponents, constant=constant).tolist() == list(pairs.values())


def test_powers_wrap_in_32_bits():
    bases, exponents = [65537, 3, -3, 2, 7], [2, 39, 2**40 + 2**29 + 1, 2**30, 0]
    got = run_node("Pow", np.int32(bases), np.int64(exponents), constant=(1,))
    assert got.tolist() == [wrap32(pow(b, e, 2**32)) for b, e in zip(bases, exponents, strict=True)]


def test_a_whole_constant_exponent_may_be_a_float():
    assert run_node("Pow", np.int64([3, 1 - 2**21]), np.float32([39, 3]), constant=(1,)).tolist() == [
        3**39,
        (1 - 2**21) ** 3,
    ]


def test_a_large_odd_exponent_keeps_the_sign_of_a_float():
    exponents = np.int64([2**24 + 1, -(2**53) - 1, 2**24, -3, -1])
    assert run_node("Pow", np.float32([-1, -1, -1, -2, 0]), exponents).tolist() == [-1, -1, 1, -0.125, np.inf]


def test_a_product_wraps_though_it_passes_64_bits():
    factors, want = np.int32([100001] * 5), wrap32(100001**5)
    assert run_node("ReduceProd", factors, keepdims=0) == want
    scattered = run_node("ScatterElements", np.int32([1, 9]), np.int64([0] * 5), factors, reduction="mul")
    assert scattered.tolist() == [want, 9]


def test_a_mean_is_exact_though_its_sum_passes_64_bits():
    rows = np.int64([[2**62, 2**62, 2**62 + 4], [-(2**63), -(2**63), 1 - 2**63], [7, -3, -5], [-9, 5, 5]])
    assert run_node("ReduceMean", rows, opset=13, axes=[1], keepdims=0).tolist() == [2**62 + 1, 1 - 2**63, 0, 0]
    data, updates = np.int64([2**62, -1, 5]), np.int64([2**62, 2**62, -2])
    scattered = run_node("ScatterElements", data, np.int64([0, 0, 1]), updates, opset=29, reduction="mean")
    assert scattered.tolist() == [2**62, -2, 5]


@pytest.mark.parametrize("constant", [(), (0,)])
def test_a_large_integer_is_rounded_to_a_float_once(constant):
    assert run_node("Cast", np.int64([2**60 + 2**36 + 1]), to=1, constant=constant).tolist() == [2**60 + 2**37]
