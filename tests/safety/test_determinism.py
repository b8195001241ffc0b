"""With `deterministic`, neither the run nor the number of threads changes a bit."""

from functools import partial

import pytest
from support import execute_guarded, md

import dnnl_runtime as dnnl
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.device import host
from dnnl_runtime.testing.data import random_inputs

IMAGE, FILTERS, ROWS = md((2, 200, 14, 14), "nhwc"), md((80, 200, 3, 3)), md((300, 700))
OUT = md((2, 80, 12, 12), "nhwc")
# Long sums, which a kernel might be tempted to share among threads.
PROBLEMS = {
    "direct": partial(dnnl.convolution_forward, src=IMAGE, weights=FILTERS, algorithm="direct"),
    "winograd": partial(dnnl.convolution_forward, src=IMAGE, weights=FILTERS, algorithm="winograd"),
    "weights gradient": partial(dnnl.convolution_backward_weights, src=IMAGE, diff_weights=FILTERS, diff_dst=OUT),
    "matmul": partial(dnnl.matmul, src=md((40, 3000)), weights=md((3000, 130))),
    "reduction": partial(dnnl.reduction, src=ROWS, dst=md((1, 1)), algorithm="sum"),
    "softmax": partial(dnnl.softmax_forward, src=ROWS, axis=0),
    "batch norm": partial(dnnl.batch_normalization_forward, src=IMAGE, prop_kind="forward_training"),
    "scan": partial(dnnl.scan, src=ROWS, axis=0),
    "scatter": partial(
        dnnl.scatter, src=md((9, 700)), indices=md(ROWS.dims, dtype="s32"), updates=ROWS, algorithm="sum"
    ),
    "attention": partial(dnnl.attention, **dict.fromkeys(("query", "key", "value"), md((1, 2, 150, 32)))),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_thread_count_gives_the_same_bits(monkeypatch, name):
    results = set()
    for threads in (1, 2, 2, 7, 48):
        monkeypatch.setattr(host, "_threads", threads)  # Plans are then those of a machine with so many cores.
        pd = PROBLEMS[name]("cpu", deterministic=True, order="cpu_numba:*", strict=True)
        outputs = execute_guarded(pd, random_inputs(problem_of(pd)))
        results.add(b"".join(values.tobytes() for values in outputs.values()))
    assert len(results) == 1
