"""Where eager mode rounds, what it promotes to and which numbers it refuses. Most results must be exactly equal."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch_backend.eager import agrees, compiled, runs_here

f16, bf16 = torch.float16, torch.bfloat16


def exactly(engine, function, *args, **options):
    got = compiled(function, engine=engine, fallback=False, **options)(*args)
    torch.testing.assert_close(got, function(*args), rtol=0, atol=0, equal_nan=True)
    return got


def test_a_single_factor_or_divisor_keeps_the_range_of_f32(any_engine):
    def scaled(x, factor, count, wide, mask):
        mean = (wide * mask).sum() / mask.sum()
        return (
            x * factor,
            mean,
            factor * x,
            x / (1 / factor),
            x * count,
            x * 1e5,
            torch.mul(1e5, x),
            x * np.float64(1e5),
        )

    x, wide = torch.tensor([0.25, 0], dtype=f16), torch.full((300, 300), 0.25, dtype=f16)
    product, mean, *_ = exactly(any_engine, scaled, x, torch.tensor(65536.0), torch.tensor([70000]), wide, wide > 0)
    assert (product.tolist(), mean.item()) == ([16384, 0], 0.25)


@pytest.mark.parametrize("dtype", [f16, bf16], ids=str)
def test_other_numbers_are_rounded_to_16_bits_first(any_engine, dtype):
    def mixed(x, tenth):
        gaps = x - 0.1, 0.1 - x, x + -0.1, x - tenth, x - np.float64(0.1), x - 65536.0, x.clamp(0.1, 0.3) - 0.1
        return *gaps, x % 0.1, x.fmod(0.1), x.clamp(min=0.1) - 0.1, x == 0.1, x.logical_and(tenth * 1e-9), (-x) ** 2049

    assert exactly(any_engine, mixed, torch.tensor([0.1, 1, 2048], dtype=dtype), torch.tensor(0.1))[0][0] == 0


def test_numbers_that_change_between_calls_are_rounded_alike(any_engine):
    def mixed(x, number):
        return x - number, x * number, x / x.shape[0], x - x.shape[0]

    fast = compiled(mixed, engine=any_engine, dynamic=True)
    for length, number in [(3, 0.1), (2049, 0.3), (70000, 70000.0)]:
        x = torch.full((length,), min(number, 0.5), dtype=f16)
        torch.testing.assert_close(fast(x, number), mixed(x, number), rtol=0, atol=0)


def test_the_product_with_alpha_is_rounded_as_in_eager_mode(any_engine):
    def scaled(x, y):
        return torch.sub(x, y, alpha=2), torch.add(-x, y, alpha=2), torch.rsub(y, x, alpha=2), x.sub(y, alpha=1.4999)

    x, y = torch.full((128,), 60000, dtype=f16), torch.full((128,), 40000, dtype=f16)
    assert [each[0] for each in exactly(any_engine, scaled, x, y)] == [-20000, 20000, -20000, 0]
    # For fewer elements than two vectors hold, eager mode does round it.
    assert exactly(any_engine, scaled, x[:3], y[:3], dynamic=False)[0][0] == -math.inf


@pytest.mark.parametrize("dtype", [f16, bf16], ids=str)
def test_steps_and_angles_see_rounded_operands(any_engine, dtype):
    def stepped(x):
        return (x / 0.37).round(), (x * 0.9999).floor(), (x * 1.0001).ceil(), (x * 1.3).trunc(), x * 3.3 % 2

    def waves(x):
        return (x * 77.7).sin(), (x * 55.5).cos()

    x = torch.arange(200, dtype=dtype)
    exactly(any_engine, stepped, x)
    runs_here(waves, x, engine=any_engine)


def test_a_scaled_product_is_rounded_once(any_engine):
    def scores(bias, q, k):
        q, k, rows = q.reshape(4, 3, 64), k.reshape(4, 64, 3), q.reshape(12, 64)
        return (
            torch.baddbmm(bias, q, k, alpha=0.125).softmax(-1),
            torch.baddbmm(bias, q, k, alpha=0.25, beta=0),
            torch.baddbmm(bias[:, :1] - 60000, q, k),
            torch.addmm(bias.view(12, 3) - 50000, rows, k[0], beta=2),
            torch.addmm(bias[0, 0], rows, k[0], alpha=0.5),
        )

    q, k = torch.full((2, 2, 3, 64), 40, dtype=f16), torch.full((2, 2, 64, 3), 40, dtype=f16)
    shares, *others = exactly(any_engine, scores, torch.zeros(4, 3, 3, dtype=f16), q, k)
    assert shares.eq(1 / 3).all()
    assert all(each.isfinite().all() for each in others)


def test_a_scaled_product_fuses_into_attention(any_engine):
    def attend(bias, q):
        return torch.baddbmm(bias, q, q.mT, alpha=0.5).softmax(-1) @ q

    report = runs_here(attend, torch.randn(2, 1, 3), torch.randn(2, 3, 4), engine=any_engine)
    assert "attention" in {step.kind for step in report.steps}


def test_a_factor_of_zero_hides_nan(any_engine):
    def unread(bias, x):
        return (
            torch.addmm(bias, x, x, alpha=0),
            torch.addmm(bias, x, x, alpha=0, beta=2),
            x.addmm(x, x, alpha=0, beta=0),
        )

    got, *_ = exactly(any_engine, unread, torch.tensor([1.0, 2]), torch.full((2, 2), math.nan))
    assert got.tolist() == [[1, 2], [1, 2]]
    for size in (2, 8):
        batch = torch.full((1, size, size), math.nan)
        exactly(any_engine, lambda x: torch.ones(1).baddbmm(x, x, alpha=0), batch, dynamic=False)


@pytest.mark.parametrize("dtype", [torch.float32, f16, bf16], ids=str)
def test_variances_neither_overflow_nor_cancel(any_engine, dtype):
    def spreads(x):
        return x.std(1), x.var(1), x.var(1, correction=0), x[0].std()

    largest = torch.finfo(dtype).max
    rows = [[1e20, -1e20, 3e20, 0], [largest] * 4, [largest, -largest, -largest, -largest / 2], [1e-30, -1e-30, 0, 0]]
    rows += [[1.5e19, -1.5e19, 0, 0], [2**24, 2**24 + 2, 2**24, 2**24], [300, -300, 900, 0], [1234.1] * 4]
    x = torch.tensor(rows).to(dtype)
    got = compiled(spreads, engine=any_engine, fallback=False)(x)
    wanted = [each.to(dtype) for each in spreads(x.double())]
    torch.testing.assert_close(list(got), wanted, rtol=torch.finfo(dtype).eps, atol=0, equal_nan=True)
    assert dtype == f16 or got[-1].item() == pytest.approx(1.7078e20, rel=1e-2)


def test_empty_operands_take_part_in_promotion(any_engine):
    def joined(empty, x):
        return torch.cat([empty, x]) * 2

    for empty, x in [
        (torch.empty(0, dtype=torch.float64), torch.ones(2)),
        (torch.tensor([]), torch.tensor([20000, -3], dtype=torch.int16)),
        (torch.empty(0, dtype=torch.int16), torch.tensor([100, -3], dtype=torch.int8)),
    ]:
        agrees(compiled(joined, engine=any_engine, dynamic=False), joined, empty, x)
    assert exactly(any_engine, joined, torch.tensor([]), torch.tensor([6e4], dtype=f16), dynamic=False) == 120000


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.masked_fill(x > 0, -1e9),
        lambda x: x.masked_fill(x > 0, x.float().sum() * 1e9),
        lambda x: x.int().masked_fill(x > 0, x.long().sum() << 40),
        lambda x: x.float().masked_fill(x > 0, 1e39),
        lambda x: x.bfloat16().masked_fill(x > 0, torch.finfo(torch.float32).min),
        lambda x: x.clone().fill_(-1e9),
        lambda x: torch.full((2,), 70000, dtype=f16) + x,
        lambda x: torch.full_like(x, 1e9),
        lambda x: x.new_full((2,), 1e9),
        lambda x: x.clamp(-1e9, 1e9),
        lambda x: x.to(torch.int8).clamp(max=300),
        lambda x: F.hardtanh(x, -1, 1e9),
        lambda x: F.pad(x, (1, 1), value=-1e9),
        lambda x: torch.where(x > 0, x.float(), 1e39),
        lambda x: torch.add(x, x, alpha=1e9),
        lambda x: x**1e9,
        lambda x: x.int().mul_(0.5),
    ],
)
def test_a_number_that_does_not_fit_raises_the_error_of_eager_mode(any_engine, function):
    x = torch.tensor([1, -0.5], dtype=f16)
    for each in (function, compiled(function, engine=any_engine)):
        with pytest.raises(RuntimeError, match=r"without overflow|can't be cast"):
            each(x)


def test_numbers_that_eager_mode_lets_pass_run_here(any_engine):
    def filled(x, value, byte):
        floats = torch.where(x > 0, x, -1e9), x.masked_fill(x > 0, -math.inf), x.masked_fill(x > 0, value), x < 1e9
        return (
            *floats,
            F.leaky_relu(x, 0.0),
            x.float().mean(dtype=f16),
            byte + 300,
            byte * -1,
            torch.full_like(byte, -1),
        )

    x, byte = torch.tensor([1, -math.inf], dtype=f16), torch.tensor([1, 200], dtype=torch.uint8)
    exactly(any_engine, filled, x, torch.tensor(-math.inf), byte)


def test_integers_wrap_without_going_back_to_pytorch(any_engine):
    def overflowing(whole, real):
        sums = whole.sum(), whole.sum(dtype=torch.int8), whole.int().sum(dtype=torch.int32)
        return *sums, whole * 6364136223846793005 + whole, whole.int(), real.to(torch.uint8), real.to(torch.int8)

    exactly(any_engine, overflowing, torch.tensor([31, 2**62, 2**62 + 200, -3]), torch.tensor([-3.5, 256, 300.7, 1e6]))


def test_interpolation_follows_the_kernels_of_eager_mode(any_engine):
    def resized(x, wide, deep):
        near = [F.interpolate(each, scale_factor=(1.2, 2)) for each in (x, wide, deep)]
        return near, F.interpolate(x, scale_factor=(1.2, 2), mode="bilinear")

    deep = torch.randn(1, 4, 3, 70).to(memory_format=torch.channels_last)
    runs_here(resized, torch.randn(1, 2, 3, 4), torch.randn(1, 1, 3, 70), deep, engine=any_engine)


def test_linear_interpolation_keeps_infinities(any_engine):
    def resized(x):
        options = {"scale_factor": 2}, {"size": 10, "align_corners": True}, {"scale_factor": 2.1}
        return [F.interpolate(x, mode="bilinear", **each) for each in options]

    x = torch.randn(1, 2, 5, 5)
    x[0, 0, 2, 2], x[0, 1, 1, 4], x[0, 1, 4, 0] = math.inf, -math.inf, math.nan
    runs_here(resized, x, engine=any_engine)


def test_interpolation_takes_changing_sizes():
    def resized(x):
        return [F.interpolate(x, scale_factor=(1.2, 2.3), mode=mode) for mode in ("nearest", "bilinear", "bicubic")]

    fast = compiled(resized, dynamic=True)
    for dims in [(7, 6), (3, 3)]:
        assert agrees(fast, resized, torch.randn(2, 2, *dims)).steps


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_interpolation_keeps_its_gradients():
    def resized(x):
        return F.interpolate(x, scale_factor=1.2, mode="linear")

    def tangent(x):
        return torch.func.jvp(resized, (x,), (x * 2,))[1]

    x = torch.randn(1, 1, 3)
    agrees(compiled(tangent), tangent, x)
    with torch.enable_grad():
        x.requires_grad_()
        torch.testing.assert_close(*(torch.autograd.grad(each(x)[0, 0, 1], x) for each in (compiled(resized), resized)))


def test_the_rounding_of_a_saved_mean_does_not_spoil_the_gradient_of_a_short_layer_norm(any_engine):
    """The rounding of a mean near 100 is 4e-6, which eager mode magnifies to errors above 1e-4."""
    rows, cotangent = 100 + torch.randn(64, 1) + torch.tensor([0.0, 0.1, 0.3]), torch.randn(64, 3)

    def normalized(x):
        return F.layer_norm(x, (3,))

    def gradient(function, x):
        with torch.enable_grad():
            return torch.autograd.grad(function(x.requires_grad_()), x, cotangent.to(x.dtype))[0]

    truth = gradient(normalized, rows.double()).float()
    torch.testing.assert_close(gradient(compiled(normalized, engine=any_engine, fallback=False), rows), truth)
