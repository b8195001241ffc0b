"""Weights of 4, 8 and 16 bits, with each way of multiplying. What the host lacks is played."""

import re

import ml_dtypes
import numpy as np
import pytest
from cpu_numba.played import PlayedAmx, play_byte_dots
from cpu_numba.test_code import assembly
from support import md

import dnnl_runtime as dnnl
from dnnl_cpu_numba import isa
from dnnl_cpu_numba.primitives import recipe
from dnnl_runtime import Quant
from dnnl_runtime.testing import check

N = dnnl.RUNTIME_DIM
OURS = {"order": ["cpu_numba:narrow_weights_matmul"], "strict": True}

# The dims of src, the columns, the types of src and the weights, their layout, their scales and their zero points.
CASES = {
    "groups": ((1, 512), 70, "f32", "u4", "any", Quant(3, (32, 1), "f16"), Quant(3, (64, 1), "u8")),
    "signed": ((2, 7, 24), 131, "bf16", "s4", "any", Quant(4), None),
    "bytes": ((3, 1028), 16, "f32", "u8", "any", Quant(), Quant(2)),
    "bare": ((2, 8), 1, "f16", "s8", "any", None, None),
    "halves": ((200, 400), 150, "f32", "f16", "any", None, None),
    "along k": ((4, 96), 37, "f32", "s8", "ba", Quant(3, (48, 1), "bf16", tag="any"), Quant(2, dtype="f32")),
}


def quantization(scales, zero_points):
    return {key: {"weights": quant} for key, quant in (("scales", scales), ("zero_points", zero_points)) if quant}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_the_reference(machine, name):
    src, n, dtype, narrow, tag, *quants = CASES[name]
    weights, bias = md((*[1] * len(src[2:]), src[-1], n), tag, narrow), md((*[1] * len(src[1:]), n))
    pd = dnnl.matmul(
        "cpu", md(src, dtype=dtype), weights, bias=bias, post_ops=[dnnl.post.sum()], **quantization(*quants)
    )
    assert pd.impl == "cpu_numba:narrow_weights_matmul"
    assert check(pd).faults == check(pd, exact=True).faults == ()


@pytest.mark.parametrize(("tag", "rows"), [("any", 2), ("any", 9), ("ba", 1)])
def test_weights_may_start_in_the_middle_of_a_byte(tag, rows):
    pd = dnnl.matmul("cpu", md((rows, 16)), md((16, 20), tag, "s4"), **OURS)
    assert check(pd, actual={"weights": pd.desc("weights").at_offset(3)}, exact=True).faults == ()


@pytest.fixture(params=[isa.AVX2, isa.AVX512, isa.AVX2_VNNI, isa.AVX512_VNNI, isa.AMX, isa.NEON_DOTS], ids=str)
def dots(request, monkeypatch):
    wanted, host = request.param, isa.current_machine().isa
    if not {*wanted.features} <= {*host.features}:
        if not (wanted.has_vnni or wanted.has_signed_dots or host.arch == wanted.arch):
            pytest.skip(f"the host is {host}")
        play_byte_dots(monkeypatch)
        PlayedAmx(monkeypatch)
        wanted = wanted._replace(arch=host.arch, features=host.features, has_f16=host.has_f16)
    monkeypatch.setattr(recipe, "current_machine", lambda: isa.Machine(wanted, threads=4, l2_bytes=1 << 20))


def multiplied(pd, src, weights, **parameters):
    stored = dnnl.Memory(pd.desc("weights"))
    stored.write(weights)
    dst = dnnl.Memory(md((len(src), weights.shape[1])))
    with dnnl.Stream("cpu") as stream:
        dnnl.Primitive(pd).execute(stream, src=dnnl.asmemory(src), weights=stored, dst=dst, **parameters)
    return dst.numpy()


@pytest.mark.parametrize(
    ("dtype", "block", "zero_points"),
    [("u4", 32, Quant(dtype="u8")), ("s4", 128, None), ("u8", 16, Quant(3, (16, 1), "u8"))],
)
def test_src_is_rounded_by_blocks_and_the_sums_are_exact(dots, dtype, block, zero_points):
    k, n, rng = 1408, 45, np.random.default_rng(block)
    attributes = quantization(Quant(3, (block, 1), tag="any"), zero_points)
    pd = dnnl.matmul("cpu", md((N, k)), md((k, n), "any", dtype), quantize_src=block, **attributes, **OURS)
    low, high = dnnl.DataType(dtype).bounds
    weights, scales = rng.integers(low, high + 1, (k, n)), rng.standard_normal((k // block, n), np.float32)
    weights[:, 0], weights[:, 1] = high, low
    given, centred = {"scales": {"weights": scales}}, weights
    if zero_points:
        offsets = rng.integers(0, high + 1, pd.desc("zero_points[weights]").dims)
        given["zero_points"], centred = {"weights": offsets}, weights - offsets.repeat(k // len(offsets), 0)
    src = rng.standard_normal((47, k), np.float32)
    src[0], src[4], src[5], src[6, :block] = 3, -1e-30, 0, 0  # The first makes the greatest sums that there can be.
    src[1, 700], src[7, 5], src[8, 1407] = np.nan, np.inf, -np.inf

    with np.errstate(invalid="ignore"):
        blocks = src.reshape(len(src), -1, block)
        peaks = np.maximum(np.abs(blocks).max(-1, keepdims=True), np.float32(1e-35))
        rounded = (np.rint(blocks * (np.float32(127) / peaks)) * (peaks / 127.0)).reshape(src.shape).astype(np.float64)
    real = centred * scales.repeat(block, 0).astype(np.float64)
    want, allowed = rounded @ real, 2e-7 * high * np.abs(rounded) @ np.abs(scales).repeat(block, 0)
    for rows in (np.s_[:], np.s_[:1], np.s_[1:2], np.s_[:3], np.s_[4:9]):
        got = multiplied(pd, src[rows], weights, **given)
        assert (np.isnan(got) == np.isnan(want[rows])).all()
        assert not (np.abs(got - want[rows]) > allowed[rows]).any()


@pytest.mark.parametrize("dots", [isa.AMX], indirect=True, ids=str)
@pytest.mark.parametrize(("dtype", "scales_type", "error"), [("s4", "f16", 0), ("u8", "f32", 2.0**-16)])
def test_amx_rounds_many_rows_to_bf16_and_keeps_16_bits_of_the_weights(dots, dtype, scales_type, error):
    k, n, rng = 352, 45, np.random.default_rng(0)
    attributes = quantization(Quant(3, (32, 1), scales_type), None)
    pd = dnnl.matmul("cpu", md((N, k)), md((k, n), "any", dtype), quantize_src=32, **attributes, **OURS)
    weights, src = rng.integers(*dnnl.DataType(dtype).bounds, (k, n)), rng.standard_normal((300, k), np.float32)
    scales = rng.standard_normal((k // 32, n)).astype(dnnl.DataType(scales_type).numpy)
    src[1, 70], src[299, 5] = np.nan, np.inf
    rounded, real = src.astype(ml_dtypes.bfloat16).astype(np.float64), weights * scales.repeat(32, 0).astype(np.float64)
    for rows in (160, 300):
        got, is_finite = multiplied(pd, src[:rows], weights, scales={"weights": scales}), np.isfinite(src[:rows]).all(1)
        assert not np.isfinite(got[~is_finite]).any()
        terms = rounded[:rows][is_finite]
        assert (np.abs(got[is_finite] - terms @ real) <= (error + 1e-6) * np.abs(terms) @ np.abs(real)).all()


def test_without_permission_src_is_not_rounded():
    pd = dnnl.matmul("cpu", md((N, 32)), md((32, 16), "any", "s4"), **OURS)
    src = np.tile(np.float32([1000, *[0.001] * 31]), (9, 1))
    for rows in (1, 9):
        assert (multiplied(pd, src[:rows], np.eye(32, 16)) == src[:rows, :16]).all()


@pytest.mark.parametrize(
    ("instructions", "product"),
    [(isa.AVX2, "vpmaddubsw"), (isa.AVX2_VNNI, "vpdpbusd"), (isa.AVX512_VNNI, "vpdpbusd"), (isa.NEON_DOTS, "sdot")],
    ids=str,
)
def test_the_integer_tile_stays_in_registers(monkeypatch, instructions, product):
    problem = {"src": md((60, 256)), "weights": md((256, 128), "any", "u4"), "quantize_src": 32}
    code = assembly(monkeypatch, instructions, dnnl.matmul, **problem)
    hottest = max(re.split(r"^\.LBB\w+:", code, flags=re.MULTILINE), key=lambda block: block.count(product))
    products = hottest[hottest.index(product) : hottest.rindex(product)]
    assert products.count(product) >= 70
    assert len(re.findall(r"mm\d+, -?\d*\(%r[sb]p\)$|st[rp]\s+q\d+.*\[sp", products, flags=re.MULTILINE)) <= 2


@pytest.mark.parametrize("quantize_src", [0, 32])
def test_one_kernel_serves_any_batch_and_length(machine, quantize_src):
    operand, scales = md((N, N, 70)), Quant(6, (32, 1), "bf16", tag="any")
    post_ops = [dnnl.post.eltwise("swish", 1), dnnl.post.binary("mul", operand)]
    attributes = {"post_ops": post_ops, "quantize_src": quantize_src, **quantization(scales, None)}
    pd = dnnl.matmul(
        "cpu", md((N, N, 96), dtype="f16"), md((1, 96, 70), "any", "s4"), md((N, N, 70)), **attributes, **OURS
    )
    for batch, length, operand_rows in ((1, 1, 1), (3, 1, 1), (2, 0, 0), (2, 7, 1), (3, 150, 150)):
        actual = {"src": md((batch, length, 96), dtype="f16"), "dst": md((batch, length, 70))}
        actual["post_ops[1]"] = md((batch, operand_rows, 70))
        assert check(pd, actual=actual).faults == ()
