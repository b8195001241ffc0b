"""Limits that only some drivers have: the bytes of a kernel's arguments, and the work-groups of a compiled kernel."""

import warnings

import numpy as np
import pyopencl as cl
import pytest
from ocl.every_kernel import PROBLEMS
from support import Target, md

import dnnl_runtime as dnnl
from dnnl_ocl import interop
from dnnl_ocl.runtime import binder, programs

OPEN = dnnl.RUNTIME_DIM


@pytest.fixture
def launched(monkeypatch):
    """The number of arguments and the size of the work-groups of each kernel that is bound."""
    seen, bind = [], binder.Binder.bind

    def noting(self, *arguments):
        bound = bind(self, *arguments)
        seen.append((bound.kernel.num_args, bound.group_size.value))
        return bound

    monkeypatch.setattr(binder.Binder, "bind", noting)
    return seen


def test_the_limit_on_arguments_is_the_drivers(engine):
    assert engine.capabilities["parameter_bytes"] == interop.cl_device(engine).max_parameter_size


@pytest.mark.parametrize("mask", ["parameter_bytes=40", "parameter_bytes=40,int64=no,type=gpu"])
def test_numbers_that_outgrow_the_arguments_travel_in_a_table(engine, launched, mask):
    descs = {"src0": md((OPEN, OPEN, 5)), "src1": md((1, OPEN, 5)), "dst": md((OPEN, OPEN, 5))}
    small, rng = interop.masked(engine, mask), np.random.default_rng(0)
    pds = Target(small, "ocl:*").accepting(dnnl.binary, **descs, algorithm="add")
    assert [pd.impl for pd in pds] == ["ocl:binary", "ocl:composed_binary"]
    for pd in pds:
        primitive, stream, results = dnnl.Primitive(pd), dnnl.Stream(small), []
        for rows, columns in [(2, 3), (7, 4), (2, 3)]:  # Nothing waits in between, so an old table is still in use.
            x, y = rng.random((rows, columns, 5), np.float32), rng.random((1, columns, 5), np.float32)
            memories = {name: dnnl.asmemory(each, small) for name, each in zip(descs, (x, y, x * 0), strict=True)}
            primitive.execute(stream, **memories)
            results.append((memories, x + y))
        stream.wait()
        assert all(np.array_equal(memories["dst"].numpy(), want) for memories, want in results)
    assert {count for count, _ in launched} == {4}


def test_more_tensors_than_a_kernel_can_take_are_declined(engine):
    with pytest.raises(dnnl.Unimplemented, match="a kernel would take 3 tensors, and the device allows 2"):
        dnnl.binary(interop.masked(engine, "parameter_bytes=24"), md((4,)), md((4,)), algorithm="add")


@pytest.mark.parametrize("name", ["softmax of rows", "attention", "one query", "square", "one row", "long sum"])
def test_a_kernel_that_gets_smaller_groups_than_the_device_is_planned_again(engine, launched, name):
    describe, problem = PROBLEMS[name]
    small = interop.masked(engine, "type=gpu,kernel_group_size=8")
    pd = describe(small, **problem)
    with pytest.warns(RuntimeWarning, match="work-groups of at most 8.*DNNL_OCL_MASK=work_group_size=8"):
        Target(small, pd.impl).check(describe, **problem)
    assert max(group for _, group in launched) <= 8


def test_a_model_is_planned_again_too(engine, launched):
    onnx = pytest.importorskip("onnx")
    import dnnl_runtime.onnx

    source = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        scores (float[n, 40] x, float[40, 300] w) => (float[n, 300] y) { p = MatMul(x, w)  y = Softmax(p) }
    """)
    rng = np.random.default_rng(0)
    inputs = {"x": rng.random((20, 40), np.float32), "w": rng.random((40, 300), np.float32)}
    small = interop.masked(engine, "type=gpu,kernel_group_size=32")
    with pytest.warns(RuntimeWarning, match="work-groups of at most 32"):
        got = dnnl_runtime.onnx.compile(source, engine=small)(inputs)["y"]
    powers = np.exp(inputs["x"].astype(float) @ inputs["w"])
    np.testing.assert_allclose(got, powers / powers.sum(1, keepdims=True), rtol=1e-4)
    assert max(group for _, group in launched) <= 32


@pytest.mark.parametrize("is_nvidia", [False, True])
def test_the_drivers_figure_counts_unless_it_is_nvidias(engine, launched, monkeypatch, is_nvidia):
    gpu = interop.masked(engine, "type=gpu")
    gpu.device.understates_groups = is_nvidia
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *question: 8)
    describe, problem = PROBLEMS["softmax of rows"]
    with warnings.catch_warnings(record=True, action="always") as caught:
        Target(gpu, "ocl:*").check(describe, **problem)
    assert (max(group for _, group in launched) > 8, not caught) == (is_nvidia, is_nvidia)


def test_a_build_with_a_log_neither_warns_nor_touches_the_filters(engine, monkeypatch):
    """Filters belong to all threads, so one that another thread adds meanwhile must stay."""
    compiler, build = programs.Compiler(engine.device, engine.device.caps), cl._cl._Program._build
    compiler._options.remove("-w")

    def building(*arguments, **keywords):
        warnings.filterwarnings("ignore", "set meanwhile")
        return build(*arguments, **keywords)

    monkeypatch.setattr(cl._cl._Program, "_build", building)
    with warnings.catch_warnings(action="error"):
        program = compiler.compile("chatty", "#warning a remark\nkernel void chatty(global int *x) { *x = 1; }")
        assert warnings.filters[0][1].pattern == "set meanwhile"
    is_nvidia = "NVIDIA" in engine.device.handle.platform.name  # Its log drops the remark, but has one of its own.
    remark = "Function chatty is a kernel" if is_nvidia else "a remark"
    assert remark in program.get_build_info(engine.device.handle, cl.program_build_info.LOG)
