"""Winograd's convolution: its range, its plans and its accuracy."""

import itertools
import random

import numpy as np
import pytest
from support import execute_guarded, hostile, md, random_array

import dnnl_runtime as dnnl
from dnnl_cpu_numba import isa
from dnnl_cpu_numba.kernels.winograd import schedule
from dnnl_cpu_numba.primitives import recipe, winograd
from dnnl_runtime.testing import check

NAME = "cpu_numba:winograd_conv"


def random_problem(rng):
    kernel = rng.choice([(3, 3), (3, 3), (5, 5), (2, 2), (1, 7), (3, 1), (4, 3), (3,), (3, 3, 3), (2, 3, 3)])
    padding = [(rng.randrange(taps + 1), rng.randrange(taps + 1)) for taps in kernel]
    extents = [rng.randrange(taps, 6 if len(kernel) - axis == 3 else 40) for axis, taps in enumerate(kernel)]
    mb, ic, oc = rng.choice((1, 2)), rng.choice((1, 7, 16, 40, 144)), rng.choice((3, 16, 50, 80))
    strides = [rng.choice((1, 2)), 1, 1][-len(kernel) :]
    operand = md((1, oc, *[1] * len(kernel)))
    chains = [
        [],
        [dnnl.post.sum(), dnnl.post.eltwise("relu")],
        [dnnl.post.binary("mul", operand), dnnl.post.eltwise("tanh")],
    ]
    return {
        "src": md((mb, ic, *extents), rng.choice(("any", "any", "abx"))),
        "weights": md((oc, ic, *kernel), rng.choice(("any", "any", "abx"))),
        "bias": rng.choice((None, md((oc,)))),
        "padding": padding,
        "strides": strides,
        "post_ops": rng.choice(chains),
    }


@pytest.mark.parametrize("seed", range(10))
def test_any_plan_is_right(machine, monkeypatch, seed):
    rng = random.Random(f"{seed} {machine}")

    def any_plan(images, machine):
        plan = rng.choice(list(schedule.candidates(images, machine)))
        return rng.choice((plan, schedule.without_sharing(plan, machine._replace(threads=2, l2_bytes=1 << 30))))

    monkeypatch.setattr(winograd, "best_plan", any_plan)
    monkeypatch.setattr(winograd, "speedup", lambda images, machine: 2)
    pd = dnnl.convolution_forward("cpu", **random_problem(rng), algorithm=("winograd", "auto")[seed % 2])
    assert pd.impl == NAME
    verdict = check(pd)
    assert verdict.passed, (pd, pd.details, verdict)
    assert verdict.error < 2e-5


@pytest.mark.parametrize("seed", range(4))
def test_any_plan_keeps_hostile_data_in_its_windows(machine, monkeypatch, seed):
    rng, generator = random.Random(f"{seed} {machine}"), np.random.default_rng(seed)
    monkeypatch.setattr(winograd, "best_plan", lambda *args: rng.choice(list(schedule.candidates(*args))))
    monkeypatch.setattr(winograd, "speedup", lambda images, machine: 2)
    problem, padding = random_problem(rng), rng.randrange(3)
    pd = dnnl.convolution_forward("cpu", problem["src"], problem["weights"], padding=padding)
    assert pd.impl == NAME
    for _ in range(25):
        x = hostile.draw(rng.choice(list(hostile.SOURCES.values())), generator, pd.desc("src").dims)
        w = hostile.draw(rng.choice(list(hostile.WEIGHTS.values())), generator, pd.desc("weights").dims)
        y = execute_guarded(pd, {"src": x, "weights": w})["dst"]
        assert hostile.worst_error(y, x, w, padding) < 1e-4, (pd, pd.details)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(("ic", "oc", "side"), [(32, 48, 70), (128, 80, 40), (256, 64, 20)])
def test_few_workers_repeat_the_transforms_that_many_share(monkeypatch, ic, oc, side, is_open):
    arrays = {"src": random_array((1, ic, side, side)), "weights": random_array((oc, ic, 3, 3))}
    src, results = md((1, ic, *[dnnl.RUNTIME_DIM if is_open else side] * 2), "axb"), []
    actual = {"src": md(arrays["src"].shape, "axb"), "dst": md((1, oc, side, side), "axb")} if is_open else None
    host = isa.current_machine()
    for threads in (1, 2, 4, 16):
        monkeypatch.setattr(recipe, "current_machine", lambda n=threads: host._replace(threads=n, l2_bytes=2 << 20))
        pd = dnnl.convolution_forward("cpu", src, md((oc, ic, 3, 3), "any"), padding=1)
        assert pd.impl == NAME
        assert is_open or threads > 4 or "first" not in pd.details
        results.append(execute_guarded(pd, arrays, actual=actual)["dst"])
    assert hostile.worst_error(results[0], *arrays.values(), 1) < 1e-4
    assert all(np.array_equal(each, results[0]) for each in results)


def test_errors_that_add_up_over_the_channels_are_noticed():
    """Sums that go far and return, weights that repeat, and an outlier that has the signs of a filter."""
    rng, shape, filters = np.random.default_rng(0), (2, 128, 24, 24), (32, 128, 3, 3)
    assert "F(6x6" in dnnl.convolution_forward("cpu", md(shape), md(filters), padding=1).details
    sources = ("constant with no data", "equal wide channels", "channels that cancel")
    weights = ("constants that cancel", "positives that cancel", "constant")
    cases = [
        (hostile.draw(hostile.SOURCES[a], rng, shape), hostile.draw(hostile.WEIGHTS[b], rng, filters))
        for a, b, _ in itertools.product(sources, weights, range(3))
    ]
    x, w = random_array(shape), random_array(filters)
    for size in (30, 100, 300, 1000):
        cases.append((np.where(rng.random((2, 1, 24, 24)) < 0.02, size * np.sign(w[:1, :, :1, :1]), x), w))
    assert max(hostile.worst_error(dnnl.ops.conv(x, w, padding=1), x, w, 1) for x, w in cases) < 1e-4


@pytest.mark.parametrize("rectified", [False, True])
def test_ordinary_data_is_not_summed_again(rectified):
    x, w = random_array((1, 64, 48, 48)), random_array((64, 64, 3, 3))
    x = np.maximum(x, 0) if rectified else x
    guarded, plain = (dnnl.ops.conv(x, w, padding=1, algorithm=each) for each in ("auto", "winograd"))
    np.testing.assert_array_equal(guarded, plain)


@pytest.mark.parametrize("offset", [0, 30])
def test_auto_stays_within_its_bound_on_the_largest_tiles(offset):
    """An offset that the filter cancels is the hardest case."""
    x, w = random_array((1, 256, 48, 48)) + offset, random_array((64, 256, 3, 3))
    w -= w.mean((2, 3), keepdims=True)
    assert "F(6x6" in dnnl.convolution_forward("cpu", md(x.shape), md(w.shape)).details
    with dnnl.implementations(order=["reference:*"]):
        want = dnnl.ops.conv(x, w)
    assert np.linalg.norm(dnnl.ops.conv(x, w) - want) < 2e-5 * np.linalg.norm(want)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"algorithm": "direct"}, "not the direct"),
        ({"strides": 2}, "no strides"),
        ({"weights": md((2, 32, 32, 3, 3))}, "no groups"),
        ({"weights": md((64, 64, 1, 1))}, "more than 1x1"),
        ({"src": md((1, 64, 3, 3))}, "not be faster"),
        ({"src": md((1, 64, 30, 30), dtype="bf16")}, "f32 alone"),
    ],
)
def test_it_declines(change, reason):
    pd = dnnl.convolution_forward("cpu", **{"src": md((1, 64, 30, 30)), "weights": md((64, 64, 3, 3)), **change})
    (answer,) = (each for each in pd.explain().candidates if each.impl == NAME)
    assert (answer.status, reason in answer.reason) == ("declines", True)


def test_a_nan_spreads_no_further_than_its_tiles():
    x, w = random_array((1, 32, 60, 60)), random_array((32, 32, 3, 3))
    x[0, 0, 30, 30] = np.nan
    direct, tiled = (np.isnan(dnnl.ops.conv(x, w, algorithm=each)) for each in ("direct", "winograd"))
    assert direct.sum() == 9 * 32
    assert tiled[direct].all()
    assert tiled.sum() == tiled[:, :, 23:36, 23:36].sum()
