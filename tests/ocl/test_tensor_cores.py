"""The tensor-core kernels: emulated on a CPU, and with every tile where there is an NVIDIA GPU."""

import dataclasses
import glob
import math
import subprocess

import numpy as np
import pytest
from ocl import tensor_core_cases as cases
from ocl.emulation import emulated_instructions, pretending
from ocl.tensor_core_cases import f16, f32, s8
from support import Target, execute_guarded, padded, random_array

import dnnl_runtime as dnnl
from dnnl_ocl import interop
from dnnl_ocl.codegen.resident_source import JobBody, resident_source, room_for_a_job
from dnnl_ocl.runtime.device import OclDevice
from dnnl_ocl.runtime.probe import probe_tensor_cores
from dnnl_ocl.tensor_cores import products, ptx, score_tiles
from dnnl_runtime.api.primitive_desc import plan_of

# Compiling an emulated kernel takes seconds, so each instruction set gets the cases that differ most.
EMULATED = {
    90: [
        "row-major",
        "long sums in parts",
        "quantized groups",
        "zero point and groups",
        "three channels",
        "causal attention",
        "4-bit weights",
        "gradients in a window",
    ],
    80: [
        "transposed, with gaps",
        "rows of several axes",
        "exact int8",
        "zero point and colours",
        "backward to the data",
        "attention with score terms",
        "attention with lengths",
        "attention for training",
        "groups, backward to the weights",
    ],
}


@pytest.fixture
def cpu(engine):
    if not engine.device.caps.is_cpu:
        pytest.skip("the first OpenCL device is no CPU")
    return engine


@pytest.mark.parametrize(("level", "name"), [(level, name) for level, names in EMULATED.items() for name in names])
def test_emulated_kernel_agrees_with_the_reference(cpu, level, name):
    with emulated_instructions():
        pd, faults = cases.check(pretending(cpu, level, compute_units=132 if "parts" in name else 1), name)
    assert ("wgmma" if level == 90 else "mma.sync") in pd.details
    assert ("gemm_parts" in pd.details) == ("parts" in name)
    assert faults == []


@pytest.mark.parametrize(("softmax", "window"), [("plain", 40), ("nan_as_zero", None)])
def test_emulated_attention_gives_the_nan_of_its_softmax(cpu, softmax, window):
    query, key, value = (random_array((1, 3, 270, 16), "f16", seed) for seed in "qkv")
    query[0, 0, 100, 3], value[0, 1, 135, 5], value[0, 2, 3, 7] = np.nan, np.nan, np.nan
    query[0, 0, :, 0], key[0, 0, 0, 0] = 1, -np.inf  # The first query sees only this key.
    descs, data = [f16(query.shape)] * 3, {"query": query, "key": key, "value": value}
    keywords = {"causal": True, "softmax": softmax, "window": window}
    want = execute_guarded(dnnl.attention("cpu", *descs, **keywords, order=["reference:*"]), data)
    with emulated_instructions():
        pd = dnnl.attention(pretending(cpu, 90), *descs, **keywords)
        assert pd.impl == "ocl:tensor_core_attention"
        np.testing.assert_allclose(execute_guarded(pd, data)["dst"], want["dst"], atol=5e-3)


@pytest.mark.parametrize(
    ("level", "units", "name", "dtype"),
    [(90, 1, "forward", "f32"), (80, 132, "forward", "f16"), (90, 1, "backward to the weights", "bf16")],
)
def test_emulated_zeros_in_a_sheet_make_no_nan(cpu, level, units, name, dtype):
    describe, problem = padded.case(name, dtype, channels=300 if units > 1 else 20)
    without_data = {key: value for key, value in problem.items() if key != "data"}
    with emulated_instructions():
        target = Target(pretending(cpu, level, compute_units=units), "ocl:tensor_core_*")
        assert ("gemm_parts" in target.accepting(describe, **without_data, fpmath="tf32")[0].details) == (units > 1)
        target.check(describe, **problem, fpmath="tf32")


@pytest.fixture
def tensor_cores(engine):
    """Real ones, or else emulated."""
    if engine.capabilities["tensor_cores"]:
        yield engine
    elif engine.device.caps.is_cpu:
        with emulated_instructions():
            yield pretending(engine, 90)
    else:
        pytest.skip("the first OpenCL device is a GPU without tensor cores")


@pytest.mark.parametrize(("weights", "step"), [((8, 3, 3, 3), "joined_taps"), ((16, 3, 4, 3, 3), "joined_groups")])
def test_joined_taps_and_groups_keep_infinities_to_themselves(tensor_cores, weights, step):
    rng, src = np.random.default_rng(0), (1, 3 if len(weights) == 4 else 64, 5, 6)
    data = {"src": np.float32(rng.integers(-2, 3, src)), "weights": np.float32(rng.integers(-2, 3, weights))}
    data["src"][0, 2, 4, 4], data["weights"][1, 1, ..., 1, 0] = np.inf, -np.inf
    problem = {"src": f16(src), "weights": f16(weights, "any"), "padding": 1}
    target = Target(tensor_cores, "ocl:tensor_core_*")
    assert step in target.accepting(dnnl.convolution_forward, **problem)[0].details
    target.check(dnnl.convolution_forward, **problem, data=data)


def test_the_gelu_of_a_product_is_within_a_hundredth_of_a_unit_before_it_rounds(tensor_cores):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(-1, 32)
    descs = f16((len(x), 8)), f16((8, 32))
    pd = dnnl.matmul(tensor_cores, *descs, bias=f16(x.shape), post_ops=[cases.GELU], order=["ocl:tensor_core_*"])
    zeros = {name: np.zeros(desc.dims, np.float16) for name, desc in zip(("src", "weights"), descs, strict=True)}
    got = execute_guarded(pd, {**zeros, "bias": x})["dst"]
    with np.errstate(invalid="ignore", over="ignore"):
        exact = x.astype(float) * np.vectorize(math.erfc)(x.astype(float) / -math.sqrt(2)) / 2
        slack = np.nan_to_num(np.spacing(exact.astype(np.float16)).astype(float), posinf=0) / 100
        below, above = ((exact + side * slack).astype(np.float16) for side in (-1, 1))
    assert x[(got != below) & (got != above) & ~(np.isnan(got) & np.isnan(exact))].tolist() == []


@pytest.mark.parametrize("name", cases.CASES)
@pytest.mark.parametrize("level", [90, 80])
def test_every_tile_on_a_gpu(engine, monkeypatch, level, name):
    if engine.capabilities["tensor_cores"] < level:
        pytest.skip(f"the first OpenCL device has no tensor cores of sm_{level}")
    masked, waiting = interop.masked(engine, f"tensor_cores={level}"), {}

    def next_candidate(question, candidates):
        own = waiting.setdefault(question, [each for each in candidates if getattr(each, "parts", 1) <= 2])
        return (own or candidates)[-1]

    for module in (products, score_tiles):
        monkeypatch.setattr(module, "choose", next_candidate)
    while not waiting or any(waiting.values()):
        pd, faults = cases.check(masked, name)
        assert waiting and all(str(own.pop()) in pd.details for own in waiting.values() if own)
        assert faults == [], pd.details


@pytest.mark.parametrize("name", padded.PASSES)
@pytest.mark.parametrize(("level", "dtype", "channels"), [(90, "f16", 20), (90, "bf16", 300), (80, "f16", 300)])
def test_zeros_in_a_sheet_make_no_nan_on_a_gpu(engine, level, dtype, channels, name):
    if engine.capabilities["tensor_cores"] < level:
        pytest.skip(f"the first OpenCL device has no tensor cores of sm_{level}")
    describe, problem = padded.case(name, dtype, channels=channels)
    Target(interop.masked(engine, f"tensor_cores={level}"), "ocl:tensor_core_*").check(describe, **problem)


def assert_clang_takes(sources, folder):
    if not (compilers := glob.glob("/usr/bin/clang-[0-9][0-9]")):
        pytest.skip("clang is not installed")
    for number, source in enumerate(sources):
        (folder / f"{number}.cl").write_text(source)
    options = ["-target", "nvptx64-nvidia-nvcl", "-cl-std=CL1.2", "-Dasm=__asm__", "-fsyntax-only"]
    run = subprocess.run([compilers[0], *options, *folder.glob("*.cl")], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_clang_takes_the_inline_ptx_of_every_kernel(cpu, tmp_path):
    heads = f16((1, 2, 512, 64))
    problems = [
        (dnnl.matmul, [f16((4096, 4096))] * 2),
        (dnnl.attention, [heads] * 3),
        (dnnl.attention, [f16((8, 32, 1024, 128))] * 3),
        (dnnl.attention_backward, [heads] * 8),
    ]
    pds = [describe(pretending(cpu, level), *descs) for level in (90, 80) for describe, descs in problems]
    kernels = [pd.details.split()[0] for pd in pds[::2]]
    assert kernels == ["gemm_streamed", "attention_streamed", "gemm_tensor", "attention"]
    assert all("tensor_core" in pd.impl for pd in pds)
    assert_clang_takes(
        [step.source(pd.engine.device.caps, aligned=True) for pd in pds for step in pd._plan.steps], tmp_path
    )


def test_clang_takes_tiled_kernels_as_jobs_of_one_resident_kernel(cpu, tmp_path):
    caps = (engine := pretending(cpu, 90, resident=True)).device.caps
    names = ["row-major", "long sums in parts", "4-bit weights", "three channels", "causal attention", "exact int8"]
    names += ["attention in a window", "zero point and plain weights"]
    steps = [step for name in names for step in cases.describe(engine, name)._plan.steps]
    bodies = [JobBody(*step.as_job(caps.job_group_size), aligned=True) for step in steps]
    kernels = {"attention", "compensation", "gemm_parts", "gemm_tensor", "joined_taps", "pad"}
    assert {body.kernel.name for body in bodies} == kernels
    assert all(body.traits.local_bytes <= room_for_a_job(caps) for body in bodies)
    assert_clang_takes([resident_source(dict(enumerate(bodies)), caps)], tmp_path)


def test_the_warps_of_a_job_divide_every_tile(cpu, monkeypatch):
    engine, offered = pretending(cpu, 90, resident=True), []
    monkeypatch.setattr(products, "choose", lambda _, candidates: offered.extend(candidates) or candidates[0])
    descs = f16((300, 64)), f16((64, 192), "any")
    dnnl.matmul(engine, *descs)
    for tiling in [each for each in offered if each.parts == 1]:
        monkeypatch.setattr(products, "choose", lambda *_, tiling=tiling: tiling)
        (step,) = plan_of(dnnl.matmul(engine, *descs)).steps
        macros = step.job.macros
        assert macros["TILE_N"] % (32 * macros["WARPS_ACROSS"]) == macros["TILE_M"] % (16 * macros["WARPS_DOWN"]) == 0
        assert str(tiling) in step.note


def test_statistics_beside_values_without_features_are_left_to_the_formulas(cpu):
    descs = (f16((1, 2, 40, width)) for width in (32, 32, 0))
    assert dnnl.attention(pretending(cpu, 90), *descs, prop_kind="forward_training").impl == "ocl:composed_attention"


def test_misaligned_arguments_go_past_the_copy_engine(cpu):
    (step,) = dnnl.matmul(pretending(cpu, 90), f16((4096, 4096)), f16((4096, 4096)))._plan.steps
    assert (step.name, step.unaligned.name) == ("gemm_streamed", "gemm_tensor")


@pytest.mark.parametrize(
    ("dims", "keywords", "streams"),
    [
        ((32, 12, 512, 64), {}, True),
        ((64, 12, 256, 64), {}, False),
        ((1, 12, 512, 64), {}, False),
        ((32, 12, 512, 64), {"lengths": dnnl.MemoryDesc((32,), "s32")}, False),
        ((32, 12, 512, 64), {"mask": f16((32, 1, 1, 512))}, False),
        ((32, 12, 512, 128), {"mask": f16((32, 1, 1, 512))}, True),
        ((32, 12, 512, 64), {"causal": True, "softmax": "plain"}, False),
    ],
)
def test_attention_streams_where_that_is_right_and_pays(cpu, dims, keywords, streams):
    (step,) = plan_of(dnnl.attention(pretending(cpu, 90), *[f16(dims)] * 3, **keywords)).steps
    assert (step.name == "attention_streamed", step.unaligned.name) == (streams, "attention")


def test_a_binary_is_retargeted_only_for_wgmma():
    head = b".version 8.2\n.target sm_90, texmode_independent\n.reqntid 256, 1, 1\n{\n//resident 2\n"
    assert ptx.finished(head) == head.replace(b"1, 1\n", b"1, 1\n.minnctapersm 2\n")
    free = b".entry k(\n.param .u64 p\n)\n{\n//resident 2 of 256\n"
    assert ptx.finished(free) == free.replace(b"\n{", b"\n.maxntid 256, 1, 1\n.minnctapersm 2\n{")
    hopper = ptx.finished(head + b"//sm_90a wgmma.fence.sync.aligned;\n")
    assert hopper.startswith(b".version 8.5\n.target sm_90a, texmode_independent\n")
    assert hopper.endswith(b"\nwgmma.fence.sync.aligned;\n")


def test_a_driver_that_refuses_the_ptx_is_quoted(cpu):
    promised = dataclasses.replace(cpu.device.caps, type="gpu", tensor_cores=80, tensor_core_memory=1 << 14)
    caps = probe_tensor_cores(cpu.device, promised)
    pd = dnnl.matmul(dnnl.Engine.from_device(OclDevice(cpu.device.handle, caps=caps)), f16((64, 64)), f16((64, 64)))
    assert (caps.tensor_cores, pd.impl) == (0, "ocl:tiled_matmul")
    assert "tensor_core_matmul: declines: the driver refuses its PTX: " in pd.explain()
    assert "asm" in caps.tensor_core_refusal


@pytest.mark.parametrize(
    ("src", "weights", "reason"),
    [
        (f32((64, 64)), f32((64, 64)), "f32 would be cut to TF32"),
        (f16((64, 64)), f32((64, 64)), "do not multiply f16 by f32"),
        (s8((8, 2**17)), s8((2**17, 8)), "could overflow"),
    ],
)
def test_what_would_be_inexact_is_declined(cpu, src, weights, reason):
    pd = dnnl.matmul(pretending(cpu, 90), src, weights)
    assert reason in pd.explain()
    assert "tensor" not in pd.impl + pd.details


@pytest.mark.parametrize("level", [90, 80])
@pytest.mark.parametrize("name", cases.CASES)
def test_every_case_has_a_tile_in_the_local_memory_that_drivers_report(cpu, level, name):
    engine = pretending(cpu, level, tensor_core_memory=48 * 1024)
    if name == "gradients of attention":  # Heads of 128 features need 50 KB, so the formulas take them.
        with pytest.raises(dnnl.Unimplemented, match="no tile fits 49152 bytes"):
            cases.describe(engine, name)
    else:
        assert "tensor_core" in cases.describe(engine, name).impl
