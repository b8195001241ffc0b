"""Scales, zero points and randomness, with values that are worked out here."""

import numpy as np
import pytest
from support import md, random_array

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM, Quant


def test_padding_stands_for_zero_and_not_for_the_zero_point(target):
    tensors = {"src": md((1, 1, 2), dtype="u8"), "weights": md((1, 1, 3), dtype="s8")}
    data = {"src": [[[130, 131]]], "weights": [[[1, 10, 100]]], "zero_points[src]": 128}
    target.expect(
        [[[320, 32]]], dnnl.convolution_forward, **tensors, padding=1, zero_points={"src": Quant()}, data=data
    )


def test_bias_is_not_scaled_and_dst_is_scaled_last(target):
    tensors = {name: md((1, 1), dtype="s8") for name in ("src", "weights", "dst")} | {"bias": md((1, 1))}
    quantization = {"scales": dict.fromkeys(("src", "weights", "dst"), Quant()), "zero_points": {"dst": Quant()}}
    data = {
        "src": 6,
        "weights": -4,
        "bias": 1,
        "scales[src]": 0.5,
        "scales[weights]": 2,
        "scales[dst]": 0.25,
        "zero_points[dst]": -9,
    }
    target.expect([[83]], dnnl.matmul, **tensors, **quantization, post_ops=[dnnl.post.eltwise("abs")], data=data)


@pytest.mark.parametrize("rows", [3, RUNTIME_DIM])
def test_4_bit_weights_are_decompressed_by_groups(target, rows):
    src, weights = random_array((3, 64), "s8").astype(np.float32), random_array((64, 18), "u4", "weights")
    scales, zero_points = (
        2.0 ** random_array((2, 18), "s4").astype(int).clip(-2, 2),
        random_array((2, 18), "u4", "zero"),
    )
    real = scales.repeat(32, 0) * (weights.astype(int) - zero_points.astype(int).repeat(32, 0))
    target.expect(
        src @ real,
        dnnl.matmul,
        src=md((rows, 64)),
        weights=md(weights.shape, "any", "u4"),
        scales={"weights": Quant(3, (32, 1), "f16")},
        zero_points={"weights": Quant(3, (32, 1), "u4")},
        data={"src": src, "weights": weights, "scales[weights]": scales, "zero_points[weights]": zero_points},
        actual={"src": md((3, 64)), "dst": md((3, 18))},
        exact=True,
    )


def test_mx_scales_are_powers_of_two_and_the_values_saturate(target):
    values = np.zeros((2, 32))
    values[0, :3] = [1000, -3, 0.25]
    want = {"scales[dst]": [[2], [2.0**-127]], "dst": np.pad([[448, -1.5, 0.125], [0, 0, 0]], ((0, 0), (0, 29)))}
    tensors = {"src": md((2, 32)), "dst": md((2, 32), dtype="f8_e4m3")}
    target.expect(
        want, dnnl.reorder, **tensors, scales={"dst": Quant(3, mode="dynamic_mx")}, data={"src": values}, exact=True
    )


@pytest.mark.parametrize("probability", [0, 0.25, 1])
def test_dropout_keeps_its_share_whatever_the_layout(target, probability):
    data = {"src": 3, "dropout[probability]": probability, "dropout[seed]": 7}
    results = [
        outputs
        for tag in ("ab", "ba")
        for outputs in target.run(
            dnnl.reorder, src=md((100, 100)), dst=md((100, 100), tag), dropout=dnnl.Dropout(mask=True), data=data
        ).values()
    ]
    kept = results[0]["dropout[mask]"]
    assert kept.mean() == pytest.approx(1 - probability, abs=0.02 * (0 < probability < 1))
    for outputs in results:
        np.testing.assert_allclose(outputs["dst"], kept * (3 / (1 - probability) if probability < 1 else 0), rtol=1e-6)


def test_dropout_draws_the_published_philox_words(target):
    """Random123's known answer for a zero counter and key is 6627e8d5 e169c58d bc57ac4c 9b00dbd8."""
    for probability, kept in ((0x6627E8 / 2**24, [1, 1, 1, 1]), (0x6627E9 / 2**24, [0, 1, 1, 1]), (0.7, [0, 1, 1, 0])):
        data = {"dropout[probability]": probability, "dropout[seed]": 0}
        target.expect(
            {"dropout[mask]": kept},
            dnnl.reorder,
            src=md((4,)),
            dst=md((4,)),
            dropout=dnnl.Dropout(mask=True),
            data=data,
        )


def test_stochastic_rounding_is_right_on_average(target):
    tensors = {"src": md((20_000,)), "dst": md((20_000,), dtype="bf16")}
    for outputs in target.run(dnnl.reorder, **tensors, rounding="stochastic", data={"src": 1 + 2.0**-9}).values():
        rounded = outputs["dst"].astype(np.float64)
        assert set(rounded) == {1, 1 + 2.0**-7} and np.mean(rounded > 1) == pytest.approx(0.25, abs=0.015)


@pytest.mark.parametrize("zero_point", [300, 10_000, -(2**31)])
def test_zero_points_far_outside_the_data_do_not_wrap(target, zero_point):
    tensors = {"src": md((2, 64), dtype="u8"), "weights": md((64, 3), dtype="s8"), "dst": md((2, 3))}
    data = {"src": 3, "weights": 3, "zero_points[src]": zero_point, "zero_points[weights]": zero_point}
    zero_points = {"src": Quant(), "weights": Quant(2)}
    target.expect(
        np.full((2, 3), 64.0 * (3 - zero_point) ** 2), dnnl.matmul, **tensors, zero_points=zero_points, data=data
    )
    copy = {"src": tensors["src"], "dst": md((2, 64)), "zero_points": {"src": Quant()}}
    target.expect(
        np.full((2, 64), 3.0 - zero_point), dnnl.reorder, **copy, data={"src": 3, "zero_points[src]": zero_point}
    )
