"""The portable kernels that only a GPU is given, on any device."""

import numpy as np
import pytest
from support import Target, execute_guarded, md, padded

import dnnl_runtime as dnnl
from dnnl_ocl import interop
from dnnl_runtime import RUNTIME_DIM, Quant, testing
from dnnl_runtime.plugin import Argument, formula

RELU = dnnl.post.eltwise("relu")
STRIDED = {"strides": (2, 3), "padding": 1}
IMAGE, FILTERS, RESULT = md((3, 32, 9, 8), "nhwc"), md((2, 20, 16, 3, 2), "any"), md((3, 40, 5, 3), "any")

CASES = {
    "gemv, 4 bits": (
        "gemv",
        dnnl.matmul,
        {
            "src": md((2, 192), dtype="f16"),
            "weights": md((192, 11), "any", "s4"),
            "scales": {"weights": Quant(3, (64, 1), "f16")},
            "zero_points": {"weights": Quant(2)},
        },
    ),
    "gemv, 8 bits": (
        "gemv",
        dnnl.matmul,
        {"src": md((1, 4112)), "weights": md((4112, 9), "ba", "u8"), "post_ops": [RELU]},
    ),
    "gemv, floats": ("gemv", dnnl.matmul, {"src": md((3, 1, 40)), "weights": md((1, 40, 5), "any", "bf16")}),
    "gemv, odd start and fractional zero points": (
        "gemv",
        dnnl.matmul,
        {
            "src": md((1, 64)),
            "weights": dnnl.MemoryDesc((64, 3), "u4", "ba", offset0=1),
            "zero_points": {"weights": Quant(2, dtype="f32")},
        },
    ),
    "gemv, blocks of rows": (
        "gemv",
        dnnl.matmul,
        {
            "src": md((RUNTIME_DIM, 96)),
            "weights": md((96, 19), "any", "u4"),
            "scales": {"weights": Quant(3, (32, 1), "bf16", tag="any")},
            "actual": {"src": md((7, 96)), "dst": md((7, 19))},
        },
    ),
    "gemv beside tiles": (
        "gemv (4 columns, groups of 32), then gemm_tiled",
        dnnl.matmul,
        {
            "src": md((RUNTIME_DIM, 40)),
            "weights": md((40, 9), "any"),
            "actual": {"src": md((3, 40)), "dst": md((3, 9))},
        },
    ),
    "rows of several axes": ("gemm_tiled", dnnl.matmul, {"src": md((2, 6, 32), "acb"), "weights": md((1, 32, 32))}),
    "parts": ("gemm_parts", dnnl.matmul, {"src": md((7, 3001)), "weights": md((3001, 10)), "bias": md((1, 10))}),
    "transpose": (
        "transpose",
        dnnl.reorder,
        {"src": md((2, 70, 5, 7), dtype="f16"), "dst": md((2, 70, 5, 7), "nhwc", "f16")},
    ),
    "transpose and convert": ("transpose", dnnl.reorder, {"src": md((33, 130)), "dst": md((33, 130), "Ab16a", "s8")}),
    "depthwise runs": (
        "depthwise",
        dnnl.convolution_forward,
        {
            "src": md((2, 16, 40, 37), "nhwc", "f16"),
            "weights": md((16, 1, 1, 3, 3), "any", "f16"),
            "strides": (1, 2),
            "padding": 1,
        },
    ),
    "depthwise blocks that overhang": (
        "depthwise",
        dnnl.convolution_forward,
        {
            "src": md((3, 20, 41, 37), "nhwc", "f16"),
            "weights": md((20, 1, 1, 5, 5), "any", "f16"),
            "post_ops": [dnnl.post.sum(), dnnl.post.eltwise("swish", 1.0)],
        },
    ),
    "phases": (
        "gemm_tiled",
        dnnl.convolution_backward_data,
        {"diff_src": md(IMAGE.dims, "aBcd5b"), "weights": FILTERS, "diff_dst": RESULT, **STRIDED},
    ),
    "gradient": (
        "gemm_tiled",
        dnnl.convolution_backward_weights,
        {"src": IMAGE, "diff_weights": FILTERS, "diff_bias": md((40,)), "diff_dst": RESULT, **STRIDED},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_kernel_agrees_with_the_reference(engine, name):
    kernel, describe, problem = CASES[name]
    keywords = {key: value for key, value in problem.items() if key != "actual"}
    pd = describe(interop.masked(engine, "type=gpu,compute_units=2,tensor_cores=0"), **keywords)
    assert kernel in pd.details
    assert testing.check(pd, actual=problem.get("actual")).faults == ()


@pytest.mark.parametrize(("name", "units"), [("forward", 1), *((name, 132) for name in padded.PASSES)])
def test_the_zeros_in_a_tile_make_no_nan(engine, name, units):
    describe, problem = padded.case(name, stride=1 + (name == "backward to the data"))
    Target(interop.masked(engine, f"type=gpu,compute_units={units}"), "ocl:tiled_*").check(describe, **problem)


def test_the_zeros_of_a_depthwise_block_make_no_nan(engine):
    rng, dims = np.random.default_rng(0), {"src": (2, 16, 21, 19), "weights": (16, 1, 1, 3, 3)}
    data = {name: np.float32(rng.integers(-2, 3, each)) for name, each in dims.items()}
    data["weights"][1, ..., 0, 0], data["weights"][9, ..., 2, 2], data["src"][0, 5, 3, 3] = np.inf, np.nan, -np.inf
    descs = {name: md(each, "any") for name, each in dims.items()}
    target = Target(interop.masked(engine, "type=gpu,compute_units=1"), "ocl:depthwise_*")
    target.check(dnnl.convolution_forward, **descs, padding=1, data=data)


@pytest.mark.parametrize("depth", [3072, 5000])
def test_a_large_term_does_not_swallow_a_tile_s_long_sum(engine, depth):
    x = np.ones((300, depth), np.float32)
    x[:, 0] = 2**24
    tiled = Target(interop.masked(engine, "type=gpu,compute_units=1"), "ocl:tiled_*")
    problem = {"src": md(x.shape), "weights": md((depth, 256))}
    assert "parts" not in tiled.accepting(dnnl.matmul, **problem)[0].details
    want = np.full((300, 256), 2**24 + depth - 1)
    tiled.expect(want, dnnl.matmul, **problem, data={"src": x, "weights": 1}, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("dtype", "values"), [("f32", [-3e38, 3e38, 3e38, -3e38, 1e8, -1e8, 1]), ("s32", [2**31 - 1, 5, -7])]
)
def test_a_scan_in_chunks_keeps_the_bits_of_one_running_sum(engine, dtype, values):
    row = np.resize(np.array(values, dnnl.DataType(dtype).numpy), 2100)
    pd = dnnl.scan(interop.masked(engine, "type=gpu"), md((RUNTIME_DIM,), dtype=dtype))
    for length in (0, 7, 64, 1024, row.size):
        actual = dict.fromkeys(("src", "dst"), md((length,), dtype=dtype))
        got = execute_guarded(pd, {"src": row[:length]}, actual=actual, in_place="src")["dst"]
        assert got.tobytes() == row[:length].cumsum(dtype=row.dtype).tobytes()


@pytest.mark.parametrize("gap", [0, 1])
def test_a_runtime_stride_is_not_taken_to_be_aligned(engine, gap):
    planned = dnnl.MemoryDesc((RUNTIME_DIM, 8), strides=(RUNTIME_DIM, 1))
    pd = dnnl.eltwise_forward(interop.masked(engine, "type=gpu"), planned, planned, algorithm="abs")
    actual = dnnl.MemoryDesc((3, 8), strides=(8 + gap, 1))
    assert testing.check(pd, actual={"src": actual, "dst": actual}).faults == ()
    (step,), memory = pd._plan.steps, dnnl.Memory(actual, pd.engine)
    args = dict.fromkeys(("src", "dst"), Argument(memory.storage, actual))
    assert bool(formula.evaluate(step.alignment.misfit, args)) == bool(gap)


@pytest.mark.parametrize(("cell", "limits"), [("lstm", ""), ("gru", ""), ("lstm", ",local_memory=1024")])
def test_a_work_group_takes_its_sequences_through_all_steps(engine, cell, limits):
    """With too little local memory, the states pass from one stage to the next through global memory."""
    weights = md((1, 2, 40, 3 + (cell == "lstm"), 40), "any")
    tensors = {"weights_layer": weights, "weights_iter": weights, "lengths": md((RUNTIME_DIM,), dtype="s32")}
    device, src = interop.masked(engine, f"type=gpu{limits}"), md((RUNTIME_DIM, RUNTIME_DIM, 40))
    pd = getattr(dnnl, f"{cell}_forward")(device, src, direction="bidirectional_concat", **tensors)
    actual = {"src_layer": md((5, 6, 40)), "dst_layer": md((5, 6, 80)), "lengths": md((6,), dtype="s32")}
    assert testing.check(pd, actual=actual).faults == ()


def test_a_norm_of_a_sum_of_several_tensors_is_one_kernel(engine):
    graph = dnnl.graph.Graph()
    a, b, c = (graph.input(name, (128, 768), "f32") for name in "abc")
    gamma, beta = (graph.constant(np.full(768, value, np.float32)) for value in (2, 1))
    total = graph.op("Add", graph.op("Add", a, b), c)
    graph.output("y", graph.op("LayerNorm", total, gamma, beta, keep_stats=False))
    (step,) = dnnl.graph.compile(graph, interop.masked(engine, "type=gpu,compute_units=132,tensor_cores=0")).steps
    assert step.pd.details.count("formula") == 1
