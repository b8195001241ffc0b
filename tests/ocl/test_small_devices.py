"""The kernels ask for nothing beyond OpenCL 1.2's minimum, and stay within their buffers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ocl import every_kernel
from support import Target, md

import dnnl_runtime as dnnl
from dnnl_ocl import interop

TESTS = Path(__file__).parents[1]
NEED_LARGER_GROUPS = ["attention_decoding", "gemm_parts", "gemm_tiled", "transpose"]


@pytest.mark.parametrize("group", [1, 16])
def test_every_primitive_on_a_minimal_device(engine, group):
    small = interop.masked(engine, f"minimal,work_group_size={group}")
    limits = {"extensions": [], "int64": False, "work_group_size": group, "local_memory": 1024}
    assert {name: small.capabilities[name] for name in limits} == limits
    assert every_kernel.check_all(small) == set(NEED_LARGER_GROUPS)


@pytest.mark.parametrize(("mask", "left_out"), [("", []), ("minimal", NEED_LARGER_GROUPS)])
def test_oclgrind_finds_no_race_and_no_stray_access(engine, tmp_path, mask, left_out):
    if not shutil.which("oclgrind") and not os.environ.get("CI"):
        pytest.skip("oclgrind is not installed")
    log = tmp_path / "oclgrind.log"
    run = subprocess.run(
        ["oclgrind", "--data-races", "--uniform-writes", "--log", log, sys.executable, "-m", "ocl.every_kernel"],
        cwd=TESTS,
        env=os.environ | {"DNNL_OCL_MASK": mask},
        capture_output=True,
        text=True,
    )
    assert (run.returncode, run.stdout.strip()) == (0, f"kernels that did not run: {left_out}"), run.stderr
    assert log.read_text() == ""


def test_a_tensor_beyond_32_bits_is_declined_without_64_bit_integers(engine):
    with pytest.raises(dnnl.Unimplemented, match="no 64-bit integers"):
        dnnl.eltwise_forward(interop.masked(engine, "int64=no"), md((2**31,)), algorithm="relu")


def test_tiles_that_do_not_fit_are_declined_with_the_limits(engine):
    pd = dnnl.matmul(interop.masked(engine, "minimal"), md((64, 64)), md((64, 64)))
    assert "ocl:tiled_matmul: declines: no tile fits work-groups of 16 and 1024 bytes" in pd.explain()


def test_a_mask_never_raises_a_limit(engine):
    assert interop.masked(engine, f"local_memory={2**40}").capabilities == engine.capabilities


@pytest.mark.parametrize("mask", ["tiny", "int64=yes", "work_group_size=0", "type=dsp"])
def test_a_mistake_in_a_mask_is_named(engine, mask):
    with pytest.raises(dnnl.InvalidArguments, match=mask.partition("=")[0]):
        interop.masked(engine, mask)


def test_members_of_a_team_may_have_inner_loops_of_different_lengths(engine):
    tensors = {
        "src": md((1, 70_000), dtype="u8"),
        "weights": md((70_000, 1), dtype="s8"),
        "dst": md((1, 1), dtype="s64"),
    }
    target = Target(interop.masked(engine, "type=gpu"), "ocl:*")
    target.expect([[-255 * 128 * 70_000]], dnnl.matmul, **tensors, data={"src": 255, "weights": -128})


def test_exact_integers_need_no_f64_where_they_cannot_outgrow_s64(engine):
    on, odd = {"engine": interop.masked(engine, "extensions=no")}, 2**24 + 1
    assert "cl_khr_fp64" not in on["engine"].capabilities["extensions"]
    assert dnnl.ops.eltwise(np.int32([odd]), "clip", 0, 1e9, **on).item() == odd
    assert dnnl.ops.eltwise(np.int32([odd]), "linear", 3, 1, **on).item() == 3 * odd + 1
    assert dnnl.ops.eltwise(np.int64([-(2**60) - 1]), "abs", **on).item() == 2**60 + 1
    assert dnnl.ops.avg_pool(np.int32([[[odd, odd]]]), 2, **on).item() == odd
    tensors = {"src": md((1, 2001), dtype="s8"), "weights": md((2001, 1), dtype="s8"), "dst": md((1, 1), dtype="s32")}
    target, data = Target(on["engine"], "ocl:*"), {"src": 127, "weights": 127}
    assert dnnl.matmul(on["engine"], **tensors, post_ops=[dnnl.post.eltwise("relu")], zero_points={"src": dnnl.Quant()})
    zero_points = dict.fromkeys(data, dnnl.Quant())
    assert dnnl.matmul(on["engine"], **tensors, zero_points=zero_points)
    data |= {"zero_points[src]": 0, "zero_points[weights]": 0}
    target.expect([[2001 * 127 * 127]], dnnl.matmul, **tensors, zero_points=zero_points, data=data)
