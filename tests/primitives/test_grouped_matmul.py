"""The grouped matmul against loops of NumPy's products. The values are small integers, so every sum is exact."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import execute_guarded, md

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM as N
from dnnl_runtime.sequencer import Frame

ENDS = md((4,), dtype="s32")
# Each row has the ends that a call gives, and where the groups then stop among 9 rows.
CLAMPED = [
    ([2, 2, 8, 9], [2, 2, 8, 9]),
    ([0, 0, 0, 0], [0, 0, 0, 0]),
    ([1, 3, 3, 6], [1, 3, 3, 6]),
    ([5, 2, 7, 1], [5, 5, 7, 7]),
    ([-(2**31), 4, 2**31 - 1, 10], [0, 4, 9, 9]),
]


def integers(*dims):
    return np.random.default_rng(dims).integers(-3, 4, dims).astype(np.float32)


def spans(stops):
    return [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]


def test_one_kernel_serves_any_rows_and_any_ends(target):
    """The experts are large enough for a matmul of their own. One group spans several bands of rows."""
    k, n = 260, 35
    weights, bias, gains = integers(4, k, n), integers(4, n), integers(4, 1, 1) + 4
    post_ops = [dnnl.post.binary("mul", md(gains.shape)), dnnl.post.binary("add", md((N, 1)))]
    pds = target.accepting(
        dnnl.grouped_matmul, src=md((N, k)), weights=md(weights.shape), ends=ENDS, bias=md((4, n)), post_ops=post_ops
    )
    calls = [(9, 9, ends, stops) for ends, stops in CLAMPED]
    if target.engine.is_host:
        calls += [(1, 1, [0, 1, 1, 1], [0, 1, 1, 1]), (400, 1, [3, 3, 396, 399], [3, 3, 396, 399])]
    else:  # OpenCL compiles slowly, and the conformance cases reach the composed implementation.
        pds = pds[:1]
    for pd in pds:
        for rows, shifted_rows, ends, stops in calls:
            src, shifts, want = integers(rows, k), integers(shifted_rows, 1), np.zeros((rows, n))
            for group, span in enumerate(spans(stops)):
                want[span] = ((src @ weights[group] + bias[group]) * gains[group] + shifts)[span]
            data = {"src": src, "weights": weights, "ends": np.int32(ends), "bias": bias}
            data |= {"post_ops[0]": gains, "post_ops[1]": shifts}
            actual = {"src": md(src.shape), "dst": md(want.shape), "post_ops[1]": md(shifts.shape)}
            assert np.array_equal(execute_guarded(pd, data, actual=actual)["dst"], want), (pd.impl, ends)


def test_a_single_row_in_a_later_group():
    a, b = integers(1, 4), integers(3, 4, 2)
    assert np.array_equal(dnnl.ops.grouped_matmul(a, b, [0, 1, 1]), a @ b[1])


def test_groups_along_the_sum(target):
    src, weights = integers(5, 9), integers(9, 18)
    for pd in target.accepting(dnnl.grouped_matmul, src=md(src.shape), weights=md(weights.shape), ends=ENDS):
        for ends, stops in CLAMPED:
            got = execute_guarded(pd, {"src": src, "weights": weights, "ends": np.int32(ends)})["dst"]
            assert np.array_equal(got, [src[:, span] @ weights[span] for span in spans(stops)]), (pd.impl, ends)


def test_large_experts_take_the_kernel_for_packed_4_bit_weights():
    pytest.importorskip("dnnl_cpu_numba")
    weights, scales = md((4, 1024, 256), "any", "s4"), {"weights": dnnl.Quant(7, (32, 1), "f16", tag="any")}
    pd = dnnl.grouped_matmul("cpu", md((6, 1024)), weights, ENDS, scales=scales)
    alone = dnnl.matmul(
        "cpu", md((N, 1024)), md((1024, 256), "any", "s4"), scales={"weights": dnnl.Quant(3, (32, 1), "f16", tag="any")}
    )
    assert (pd.impl, pd.details) == ("cpu_numba:matmul_per_group", f"for each group ({alone.details})")
    src, levels, steps = integers(6, 1024), integers(4, 1024, 256), 2 ** integers(4, 32, 256)
    data = {"src": src, "weights": levels, "scales[weights]": steps, "ends": np.int32([1, 1, 4, 6])}
    want = [src[span] @ (levels * steps.repeat(32, 1))[group] for group, span in enumerate(spans([1, 1, 4, 6]))]
    assert np.array_equal(execute_guarded(pd, data)["dst"], np.concatenate(want))


def test_a_group_without_rows_adds_no_nan():
    a, b = integers(3, 4), integers(3, 4, 2)
    b[1], a[2] = np.nan, np.nan
    got = dnnl.ops.grouped_matmul(a, b, [1, 1, 2])
    assert got.tolist() == [(a[0] @ b[0]).tolist(), (a[1] @ b[2]).tolist(), [0, 0]]


@pytest.mark.parametrize(
    ("weights", "ends", "message"),
    [
        ((2, 4, 5), [2, 1], r"ends\[1\] is 1, which is less than the 2 before it"),
        ((2, 4, 5), [-1, 1], r"ends\[0\] is -1"),
        ((2, 4, 5), [1, 4], "the last of ends is 4, but a has only 3 rows"),
        ((4, 5), [1, 2**32 + 1], "but a has only 4 columns"),
        ((2, 4, 5), [1.0, 3.0], "expected a sequence of integers"),
        ((2, 4, 5), np.float32([1, 3]), "expected an integer for each group"),
        ((2, 4, 5), [1, 2, 3], "ends is for 3 groups"),
        ((2, 3, 5), [1, 3], "the columns of src must equal the rows of weights"),
    ],
)
def test_the_array_function_names_a_mistake(weights, ends, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        dnnl.ops.grouped_matmul(integers(3, 4), integers(*weights), ends)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"ends": md((4,), dtype="s64")}, "expected an s32 vector"),
        ({"ends": md((N,), dtype="s32")}, "with a known length"),
        ({"bias": md((3, 5))}, "that of the groups and the columns"),
        ({"post_ops": [dnnl.post.binary("mul", md((4, 3, 5)))]}, "an operand by group"),
    ],
)
def test_the_descriptor_names_a_mistake(keywords, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        dnnl.grouped_matmul("cpu", md((3, 2)), md((4, 2, 5)), **{"ends": ENDS} | keywords)


def test_threads_submit_one_launch(monkeypatch):
    ends, weights, src = [60, 62, 64], integers(3, 256, 256), integers(128, 256)[:64]
    pd = dnnl.grouped_matmul("cpu", md(src.shape), md(weights.shape), md((3,), dtype="s32"))
    assert pd.impl.endswith("matmul_per_group")
    room = np.full((128, 256), 777, np.float32)
    data = {"src": src, "weights": weights, "ends": np.int32(ends), "dst": room[:64]}
    launches = dnnl.Primitive(pd).bind({name: dnnl.asmemory(array, "cpu") for name, array in data.items()})
    want = np.concatenate([src[span] @ each for span, each in zip(spans(ends), weights, strict=True)])
    resizing, met = Frame.resize, threading.Barrier(2)

    def resize(frame, sizes):
        """If both threads can be here at once, each goes on with the sizes of whichever came last."""
        resizing(frame, sizes)
        with contextlib.suppress(threading.BrokenBarrierError):
            met.wait(0.1)

    monkeypatch.setattr(Frame, "resize", resize)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: dnnl.Stream("cpu").submit(launches).wait(), range(2)))
    assert met.broken, "two threads were between the groups of one launch at once"
    assert np.array_equal(room[:64], want)
    assert (room[64:] == 777).all()


def test_an_operand_may_have_a_runtime_number_of_groups():
    post_ops = [dnnl.post.binary("add", md((N, 1, 5)))]
    pd = dnnl.grouped_matmul("cpu", md((6, 4)), md((4, 4, 5)), ENDS, post_ops=post_ops)
    assert pd.impl.endswith("composed_grouped_matmul")
    with pytest.raises(dnnl.InvalidArguments, match="the number of groups must be known"):
        dnnl.grouped_matmul("cpu", md((6, 4)), md((N, 4, 5)), ENDS)
    with pytest.raises(dnnl.InvalidArguments, match="ends"):
        dnnl.ops.grouped_matmul(integers(6, 4), integers(2, 4, 5), [[1], [2, 3]])
