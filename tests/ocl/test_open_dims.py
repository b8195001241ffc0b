"""One set of kernels for every size: the tiles that follow the rows, and the kernels that stand behind the fastest."""

import contextlib

import numpy as np
import pyopencl as cl
import pytest
from ocl.emulation import emulated_instructions, pretending
from support import md

import dnnl_runtime as dnnl
from dnnl_ocl import interop
from dnnl_ocl.codegen.extents import Reciprocal
from dnnl_ocl.codegen.step import defines, header
from dnnl_ocl.primitives import tilings
from dnnl_ocl.runtime.programs import Compiler
from dnnl_runtime import RUNTIME_DIM as N
from dnnl_runtime import testing
from dnnl_runtime.plugin import Argument, formula


def image(batch, channels, *extents, dtype="f32"):
    return md((batch, channels, *extents), "axb", dtype=dtype)


def steps_of(pd):
    return [step for part in getattr(pd._plan, "parts", [pd._plan]) for step in part.steps]


def value(number, descs):
    return formula.evaluate(number, {name: Argument(None, desc) for name, desc in descs.items()})


def check_every_kernel(pd, monkeypatch, sizes):
    """`sizes` has the dims of src and dst of some executions, which between them must run every step."""
    dnnl.Primitive(pd)
    monkeypatch.setattr(Compiler, "build", lambda *_: pytest.fail("a new size was compiled"))
    idle = dict(enumerate(steps_of(pd)))
    for dims in sizes:
        actual = {name: image(*own, dtype=pd.desc(name).dtype) for name, own in zip(("src", "dst"), dims, strict=True)}
        actual |= {name: actual["dst"] for name in pd.arguments if name.startswith("post_ops")}
        assert testing.check(pd, actual=actual).faults == (), dims
        idle = {position: step for position, step in idle.items() if not value(step.runs, actual)}
    assert list(map(str, idle.values())) == []


@pytest.mark.parametrize(("level", "dtype", "channels"), [(0, "f32", 120), (90, "f16", 700)])
def test_the_tile_follows_the_rows(engine, monkeypatch, level, dtype, channels):
    is_emulated = engine.capabilities["tensor_cores"] < level
    if is_emulated and not engine.device.caps.is_cpu:
        pytest.skip(f"the first OpenCL device has no tensor cores of sm_{level}")
    monkeypatch.setattr(tilings, "_MOST_KERNELS", 2)
    gpu = pretending(engine, level, 2) if is_emulated else interop.masked(engine, "type=gpu,compute_units=2")
    other = image(N, 9, N, N, dtype=dtype)
    with emulated_instructions() if is_emulated else contextlib.nullcontext():
        src, weights = image(N, channels, N, N, dtype=dtype), md((9, channels, 3, 3), "any", dtype)
        window = {"strides": 2, "padding": "same_lower"}
        pd = dnnl.convolution_forward(gpu, src, weights, other, **window, post_ops=[dnnl.post.binary("add", other)])
        assert "gemm_parts" in pd.details
        extents = [(0, 3, 3), (1, 1, 1), (2, 4, 7), (3, 27, 24)]
        sizes = [((n, channels, h, w), (n, 9, -(-h // 2), -(-w // 2))) for n, h, w in extents]
        check_every_kernel(pd, monkeypatch, sizes)


def test_a_deconvolution_in_phases(engine, monkeypatch):
    monkeypatch.setattr(tilings, "_MOST_KERNELS", 1)
    gpu = interop.masked(engine, "type=gpu")
    pd = dnnl.deconvolution_forward(gpu, image(N, 6, N), md((5, 6, 3), "any"), strides=2, padding=1)
    assert pd.impl == "ocl:tiled_deconvolution"
    check_every_kernel(pd, monkeypatch, [((2, 6, n), (2, 5, 2 * n - cut)) for n in (1, 70) for cut in (0, 1)])


def test_depthwise_runs_are_for_large_images(engine, monkeypatch):
    gpu = interop.masked(engine, "type=gpu,compute_units=1")
    pd = dnnl.convolution_forward(gpu, image(N, 8, N, N), md((8, 1, 1, 3, 3), "any"), padding=1)
    assert len(steps_of(pd)) == 2
    check_every_kernel(pd, monkeypatch, [((1, 8, 1, 2),) * 2, ((2, 8, 21, 23),) * 2])


@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_exactly_one_product_runs_at_every_size(engine, dtype):
    pd = dnnl.matmul(pretending(engine, 90), md((N, 3072), dtype=dtype), md((3072, 768), "any", dtype))
    *products, summing = steps_of(pd)
    assert (len(products) > 1, summing.name) == (True, "gemm_parts")
    for rows in (*range(0, 3000, 32), *range(1, 3000, 32), 10**5, 10**9):
        descs = {"src": md((rows, 3072), dtype=dtype), "dst": md((rows, 768), dtype=dtype)}
        (running,) = [step for step in products if value(step.runs, descs)]
        assert value(summing.runs, descs) == ("in parts" in running.note) <= (rows < 10**5)


def test_the_copy_engine_is_for_images_without_gaps(engine):
    pd = dnnl.convolution_forward(
        pretending(engine, 90), image(N, 256, N, N, dtype="f16"), md((1024, 256, 1, 1), "any", "f16")
    )
    step = next(step for step in steps_of(pd) if step.name == "gemm_streamed")
    whole, dst = image(2, 256, 9, 9, dtype="f16"), image(2, 1024, 9, 8, dtype="f16")
    sources = image(2, 256, 9, 8, dtype="f16"), whole.submemory((2, 256, 9, 8), (0, 0, 0, 0))
    assert [bool(value(step.alignment.misfit, {"src": src, "dst": dst})) for src in sources] == [False, True]


@pytest.mark.parametrize("describe", [dnnl.eltwise_forward, dnnl.softmax_forward])
def test_indices_are_64_bit_only_for_sizes_that_need_it(engine, monkeypatch, describe):
    keywords = {"algorithm": "abs"} if describe is dnnl.eltwise_forward else {"axis": 1}
    pd = describe(interop.masked(engine, "type=gpu"), md((N, N)), **keywords)
    (step,) = steps_of(pd)
    for dims in ((2**14, 2**15), (2**16, 2**15)):
        assert bool(value(step.misfit, dict.fromkeys(("src", "dst"), md(dims)))) == (dims[0] == 2**16)
    monkeypatch.setattr(type(step), "misfit", 1)  # The 64-bit kernel then takes a small tensor.
    assert testing.check(pd, actual=dict.fromkeys(("src", "dst"), md((5, 37)))).faults == ()


def test_division_by_a_reciprocal_is_exact(engine):
    divisors = np.int64([1, 2, 3, 7, 641, 65535, 65537, 2**30 + 1, 2**31 - 1])
    tops = (2**31 - 1) // divisors * divisors
    cases = np.uint32(
        [
            (n, d, *Reciprocal.words(int(d)))
            for d, top in zip(divisors, tops, strict=True)
            for n in (0, d - 1, d, top - 1, top, 2**31 - 1)
        ]
    )
    source = f"""{defines({"LANES": 2})}\n{header("base.cl")}
        kernel void divide(global uint *x) {{
            x += 4 * get_global_id(0);
            const uint2 by = (uint2)(x[2], x[3]);
            const int single = quotient_by(x[0], x[1], by), lane = quotients_by((int2)((int)x[0]), x[1], by).y;
            x[0] = single, x[1] = lane;
        }}"""
    memory, stream = dnnl.asmemory(cases.view(np.int32).copy(), engine), dnnl.Stream(engine)
    kernel = cl.Program(interop.cl_context(engine), source).build().divide
    kernel(interop.cl_queue(stream), (len(cases),), None, interop.cl_buffer(memory)).wait()
    assert memory.numpy()[:, :2].tolist() == [[n // d] * 2 for n, d, *_ in cases.tolist()]


def test_a_few_terms_take_no_team(engine, monkeypatch):
    gpu = interop.masked(engine, "type=gpu")
    pd = dnnl.reduction(gpu, image(N, 8, N, N), image(N, 8, 1, 1), algorithm="mean")
    assert [step.runs == 1 for step in steps_of(pd)] == [True, False, False]
    check_every_kernel(pd, monkeypatch, [((2, 8, *extents), (2, 8, 1, 1)) for extents in ((1, 1), (7, 7), (70, 90))])


@pytest.mark.parametrize(("level", "dtype"), [(0, "f32"), (90, "f16")])
def test_attention_with_a_mask_at_many_lengths(engine, level, dtype):
    is_emulated = engine.capabilities["tensor_cores"] < level
    if is_emulated and not engine.device.caps.is_cpu:
        pytest.skip(f"the first OpenCL device has no tensor cores of sm_{level}")
    gpu = pretending(engine, level, 2) if is_emulated else interop.masked(engine, "type=gpu,compute_units=2")
    with emulated_instructions() if is_emulated else contextlib.nullcontext():
        heads = md((1, 2, N, 16), dtype=dtype)
        pd = dnnl.attention(gpu, heads, heads, heads, mask=md((1, 1, N, N)))
        assert len(steps_of(pd)) == 1 + bool(level)
        for queries, keys, mask in ((1, 1, (1, 1)), (5, 70, (5, 70)), (131, 128, (1, 128)), (130, 67, (130, 1))):
            lengths = {"query": queries, "key": keys, "value": keys, "dst": queries}
            actual = {name: md((1, 2, length, 16), dtype=dtype) for name, length in lengths.items()}
            assert testing.check(pd, actual=actual | {"mask": md((1, 1, *mask))}).faults == (), (queries, keys)


def test_loads_from_local_tiles_need_no_masks_on_a_gpu(engine):
    heads = md((N, 2, N, 16))
    (step,) = steps_of(dnnl.attention(interop.masked(engine, "type=gpu"), heads, heads, heads))
    source = step.source(step.caps, aligned=True)
    assert ("*(local const float4 *)" in source, "? *(local const float4 *)" in source) == (True, False)


def test_a_team_finds_mean_and_variance_in_one_pass(engine, monkeypatch):
    src = image(N, 8, N, N)
    pd = dnnl.group_normalization_forward(interop.masked(engine, "type=gpu"), src=src, dst=src, groups=2)
    in_teams, _ = steps_of(pd)
    assert (
        in_teams.source(in_teams.caps, aligned=True).count("= member;") == 3
    )  # A rough mean, both moments, the result.
    check_every_kernel(pd, monkeypatch, [((2, 8, 1, 3),) * 2, ((1, 8, 40, 31),) * 2])
