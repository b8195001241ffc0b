"""The machine code for each instruction set, whatever the host is."""

import platform
import re

import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_cpu_numba import isa
from dnnl_cpu_numba.primitives import recipe
from dnnl_cpu_numba.runtime.jit import module_text, optimize

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the caps name x86 instruction sets")


def assembly(monkeypatch, instructions, describe, **problem):
    monkeypatch.setattr(recipe, "current_machine", lambda: isa.Machine(instructions, threads=1, l2_bytes=1 << 20))
    plan = describe("cpu", **problem, order=["cpu_numba:*"], strict=True)._plan
    (plan,) = getattr(plan, "parts", [plan])  # One with temporaries is wrapped.
    source = module_text(plan.program().steps)
    module, machine = optimize(source, f"{instructions.arch}-unknown-linux-gnu", instructions)
    return machine.emit_assembly(module)


@pytest.mark.parametrize(
    ("instructions", "product", "stack"),
    [
        (isa.AVX512, r"vfmadd\d+ps.*zmm", r"zmm.*\(%r[sb]p\)|\(%r[sb]p\).*zmm"),
        (isa.AVX2, r"vfmadd\d+ps.*ymm", r"ymm.*\(%rsp\)|\(%rsp\).*ymm"),
        (isa.NEON, r"fmla\s+v\d+\.4s", r"\sq\d+, .*\[sp"),
    ],
    ids=["avx512", "avx2", "neon"],
)
def test_the_gemm_tile_stays_in_registers(monkeypatch, instructions, product, stack):
    code = assembly(monkeypatch, instructions, dnnl.matmul, src=md((60, 256)), weights=md((256, 128), "any"))
    hottest = max(re.split(r"^\.LBB\w+:", code, flags=re.MULTILINE), key=lambda block: len(re.findall(product, block)))
    products = list(re.finditer(product, hottest))
    assert len(products) >= 6 * instructions.tile_vectors
    assert not re.search(stack, hottest[products[0].start() : products[-1].end()])


@pytest.mark.parametrize(("instructions", "wider"), [(isa.AVX2, "zmm|%k[0-7]"), (isa.SSE41, r"[yz]mm|\tv")], ids=str)
def test_a_narrow_isa_uses_no_wider_instruction(monkeypatch, instructions, wider):
    problem = {"src": md((1, 5, 9, 9)), "weights": md((19, 5, 3, 3)), "post_ops": [dnnl.post.eltwise("gelu_erf")]}
    assert not re.search(wider, assembly(monkeypatch, instructions, dnnl.convolution_forward, **problem))


def test_amx_puts_back_the_configuration_that_it_found(monkeypatch):
    problem = {"src": md((64, 256), dtype="bf16"), "weights": md((256, 128), "any", dtype="bf16")}
    uses = re.findall(
        r"(sttilecfg|ldtilecfg|tilerelease)\s(.*)", assembly(monkeypatch, isa.AMX, dnnl.matmul, **problem)
    )
    assert [name for name, _ in uses] == ["sttilecfg", "ldtilecfg", "tilerelease", "ldtilecfg"]
    assert uses[0][1] == uses[3][1] != uses[1][1]


@on_x86
@pytest.mark.parametrize("variable", ["DNNL_MAX_CPU_ISA", "ONEDNN_MAX_CPU_ISA"])
def test_the_environment_caps_the_isa(cpu, monkeypatch, variable):
    monkeypatch.delenv("DNNL_MAX_CPU_ISA", raising=False)
    monkeypatch.setenv(variable, "sse41")
    problem = {"src": md((2, 7, 9, 9)), "weights": md((19, 7, 3, 3)), "post_ops": [dnnl.post.eltwise("tanh")]}
    assert "sse41: " in dnnl.convolution_forward("cpu", **problem).explain()
    cpu.check(dnnl.convolution_forward, **problem)


@on_x86
def test_an_unknown_cap_is_an_error(monkeypatch):
    monkeypatch.setenv("DNNL_MAX_CPU_ISA", "avx3")
    with pytest.raises(dnnl.InvalidArguments, match=r"DNNL_MAX_CPU_ISA is 'avx3'.*AVX2"):
        dnnl.softmax_forward("cpu", src=md((2, 3)), axis=1)


def test_preferred_layouts_need_no_copy():
    problem = {"src": md((2, 64, 14, 14), "any"), "weights": md((96, 64, 3, 3), "any"), "padding": 1}
    pd = dnnl.convolution_forward("cpu", **problem, algorithm="direct")
    assert (pd.impl, pd.scratchpad_size, pd.desc("dst").tag) == ("cpu_numba:brgemm_conv", 0, "acdb")


def test_a_copy_is_explained():
    pd = dnnl.convolution_forward("cpu", src=md((2, 64, 14, 14), "nChw8c"), weights=md((96, 64, 1, 1), "any"))
    assert "copy src" in pd.explain()
    assert pd.scratchpad_size == pd.desc("src").nbytes + 64  # With room to align it.
