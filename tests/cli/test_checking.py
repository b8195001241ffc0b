"""The checker must pass what is right and catch each kind of wrong, so it is tried on kernels with planted faults."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import testing
from dnnl_runtime.plugin import (
    CallLaunch,
    Feature,
    Implementation,
    Kernel,
    Matmul,
    Plan,
    hookimpl,
    read_array,
    registry,
    write_array,
)
from dnnl_runtime.testing.comparison import Link, compare
from dnnl_runtime.testing.tolerances import Tolerance


@dataclasses.dataclass(frozen=True)
class PlantedPlan(Plan, Kernel):
    kernel: object

    def build(self):
        return self

    def bind(self, args):
        arrays = {name: read_array(arg.storage.data, arg.desc) for name, arg in args.items()}
        return CallLaunch(lambda: self.kernel(arrays, args["dst"]))


class Planted(Implementation):
    name, device_kind, rank, family, features = "planted:matmul", "cpu", 1000, Matmul, tuple(Feature)
    kernel = None

    def plan(self, problem, device):
        return PlantedPlan(problem.resolve(), self.kernel)

    @hookimpl
    def dnnl_implementations(self):
        return [self]


@pytest.fixture
def verdict_on():
    """Checks a matmul whose kernel is a Python function of the arrays and of dst's argument."""
    planted = Planted()
    registry.register("planted", planted)

    def check(kernel, m=40, k=300, n=50, dtype="f32", dst=None, **options):
        planted.kernel = kernel
        src, weights = md((m, k), dtype=dtype), md((k, n), dtype=dtype)
        return testing.check(dnnl.matmul("cpu", src, weights, dst or md((m, n)), **options))

    yield check
    registry.unregister("planted")


def storing(function):
    def kernel(arrays, dst):
        write_array(dst.storage.data, dst.desc, function(**arrays).astype(dst.desc.dtype.numpy))

    return kernel


def product(src, weights, **others):
    return src @ weights


def one_term_at_a_time(src, weights, **others):
    total = np.zeros((len(src), weights.shape[1]), np.float32)
    for column, row in zip(src.T, weights, strict=True):
        total += np.outer(column, row)
    return total


def through_bf16(src, weights, **others):
    return src.astype(ml_dtypes.bfloat16).astype(np.float32) @ weights


@pytest.mark.parametrize("k", [0, 1, 30, 20_000])
def test_the_least_accurate_order_of_summing_passes(verdict_on, k):
    verdict = verdict_on(storing(one_term_at_a_time), k=k)
    assert verdict.passed and verdict.is_independent, verdict


def test_a_term_left_out_of_a_long_sum_fails(verdict_on):
    verdict = verdict_on(storing(lambda src, weights, dst: src[:, 1:] @ weights[1:]), k=20_000)
    assert "elements are wrong" in verdict.faults[0]


def test_one_wrong_element_is_named(verdict_on):
    def kernel(src, weights, dst):
        result = src @ weights
        result[399, 7] += 1e-3
        return result

    (fault,) = verdict_on(storing(kernel), m=400, n=500).faults
    assert fault.startswith("dst: 1 of 200000 elements are wrong: [399, 7] is")


def test_a_small_bias_in_every_element_fails_in_norm(verdict_on):
    (fault,) = verdict_on(storing(lambda src, weights, dst: src @ weights + 1e-5)).faults
    assert "error in norm" in fault


def test_narrower_arithmetic_needs_fpmath(verdict_on):
    assert not verdict_on(storing(through_bf16)).passed
    assert verdict_on(storing(through_bf16), fpmath="bf16").passed


def test_a_narrow_dst_must_be_rounded_and_not_truncated(verdict_on):
    def truncated(src, weights, dst):
        return ((src @ weights).view(np.uint32) & 0xFFFF0000).view(np.float32)

    assert verdict_on(storing(product), dst=md((40, 50), dtype="bf16")).passed
    assert not verdict_on(storing(truncated), dst=md((40, 50), dtype="bf16")).passed


def test_integer_sums_must_be_exact(verdict_on):
    def off_by(error):
        return storing(lambda src, weights, dst: src.astype(np.int32) @ weights.astype(np.int32) + error)

    assert verdict_on(off_by(0), dtype="s8", dst=md((40, 50), dtype="s32")).passed
    assert not verdict_on(off_by(1), dtype="s8", dst=md((40, 50), dtype="s32")).passed


def test_an_element_left_unwritten_fails(verdict_on):
    def kernel(arrays, dst):
        arrays["dst"][:-1] = product(**arrays)[:-1]

    assert "[39, 0] is nan" in verdict_on(kernel).faults[0]


def test_padding_must_be_zeroed(verdict_on):
    def kernel(arrays, dst):
        storing(product)(arrays, dst)
        dst.storage.data.view(np.float32)[dst.desc.offset((3, 55))] = 1

    assert verdict_on(kernel, dst=md((40, 50), "aB8b")).faults == ("dst: 1 elements of the padding are not zero",)


def test_a_write_past_the_end_fails(verdict_on):
    def kernel(arrays, dst):
        storing(product)(arrays, dst)
        dst.storage.data[dst.byte_offset + dst.desc.nbytes] = 0

    (fault,) = verdict_on(kernel).faults
    assert fault.startswith("dst: bytes outside the tensor were written, at [8000]")


def test_an_ignored_post_op_fails(verdict_on):
    post_ops = [dnnl.post.sum(0.5), dnnl.post.eltwise("relu")]
    assert verdict_on(
        storing(lambda src, weights, dst: np.maximum(src @ weights + dst / 2, 0)), post_ops=post_ops
    ).passed
    assert not verdict_on(storing(lambda src, weights, dst: src @ weights + dst / 2), post_ops=post_ops).passed
    assert not verdict_on(storing(lambda src, weights, dst: np.maximum(src @ weights, 0)), post_ops=post_ops).passed


def test_a_jump_is_forgiven_only_next_to_it(verdict_on):
    def rounded_after(shift):
        return storing(lambda src, weights, dst: np.rint((src @ weights + np.float32(shift)) * 1000))

    post_ops = [dnnl.post.eltwise("linear", 1000), dnnl.post.eltwise("round")]
    verdict = verdict_on(rounded_after(0), m=400, n=500, post_ops=post_ops)
    assert verdict.passed and verdict.error > 0
    assert not verdict_on(rounded_after(2e-4), m=400, n=500, post_ops=post_ops).passed


def test_the_reference_is_known_when_it_meets_itself():
    verdict = testing.check(dnnl.matmul("cpu", md((3, 4)), md((4, 5)), order="reference:*"))
    assert verdict.passed and not verdict.is_independent


def test_skipping_the_reference_does_not_hide_it_from_the_checker(verdict_on):
    with dnnl.implementations(skip="reference:*"):
        assert verdict_on(storing(product)).passed


@pytest.mark.parametrize(("factor", "passes"), [(1 + 5e-5, True), (1 + 2e-4, False), (np.nan, False)])
def test_a_network_must_agree_in_norm(factor, passes):
    want = np.linspace(-1, 1, 10, dtype=np.float32)
    assert testing.check_outputs({"y": want * np.float32(factor)}, {"y": want}).passed == passes
    assert not testing.check_outputs({"y": want[np.newaxis]}, {"y": want}).passed


@pytest.mark.parametrize("want", [np.full(1000, 50_000), np.full(1000, 2**60), np.ones(100_000, bool)])
def test_a_networks_integers_must_be_equal(want):
    got = want.copy()
    assert testing.check_outputs({"y": got}, {"y": want}, norm=2**-6).passed
    assert not testing.check_outputs({"y": got.astype(np.float64)}, {"y": want}).passed
    got[7] = int(want[7]) - 1
    (fault,) = testing.check_outputs({"y": got}, {"y": want}, norm=2**-6).faults
    assert fault == f"y: 1 of {want.size} elements are wrong: [7] is {int(got[7])}, expected {int(want[7])}"


def test_timing_waits_for_an_asynchronous_device(monkeypatch):
    clock, queued = [0.0], []

    def wait():
        clock[0] += sum(queued)
        queued.clear()

    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    timing = testing.measure(lambda: queued.append(1e-4), seconds=0.1, wait=wait)
    assert (timing.best, timing.median) == pytest.approx((1e-4, 1e-4))
    assert timing.runs == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize(
    ("exact", "factor", "got", "passes"),
    [(1e80, 1, np.inf, True), (1e30, 1, np.inf, False), (1e-60, -1, -np.inf, True), (1e-30, -1, -np.inf, False)],
)
def test_a_value_between_post_ops_has_the_range_of_f32(exact, factor, got, passes):
    links = [Link("mul", (np.float64([factor]),)), Link(dnnl.post.eltwise("log"))]
    assert (compare(np.float32([got]), np.float64([exact]), Tolerance(), links).faults == []) == passes
