"""The kernels for a few rows and a few queries. Without an NVIDIA GPU, some cases of tensor cores are emulated."""

import numpy as np
import pytest
from ocl.emulation import emulated_instructions, pretending
from ocl.tensor_core_cases import CAPPED_THEN_BIASED_FROM_A_KEY_ON, GELU, SUM, bf16, f16, f32
from support import execute_guarded, random_array

import dnnl_runtime as dnnl
from dnnl_ocl import interop
from dnnl_runtime import RUNTIME_DIM, MemoryDesc, Quant, testing


def with_rows(rows, k, n, weights, **rest):
    actual = {"src": f16((rows, 1, k)), "dst": f16((rows, 1, n))}
    return {"src": f16((RUNTIME_DIM, 1, k)), "weights": MemoryDesc((1, k, n), weights, "any"), "actual": actual, **rest}


def with_cache(images, heads, key_heads, keys, depth=64, **rest):
    def descs(images, keys):
        cache = f16((images, key_heads, keys, depth), "cabd")
        query = f16((images, heads, 1, depth))
        return {"query": query, "key": cache, "value": cache, "dst": query, "lengths": MemoryDesc((images,), "s32")}

    return {**descs(RUNTIME_DIM, RUNTIME_DIM), "actual": descs(images, keys), "causal": "bottom_right", **rest}


BLOCKS = {"scales": {"weights": Quant(6, (32, 1), "f16", tag="any")}, "zero_points": {"weights": Quant(dtype="u8")}}
PRODUCTS = {
    "f16": {"src": f16((5, 600)), "weights": f16((600, 83), "any"), "bias": f32((1, 83)), "post_ops": [SUM, GELU]},
    "4 bits": {"src": f16((3, 1, 160)), "weights": MemoryDesc((1, 160, 50), "u4", "any"), **BLOCKS},
    "runtime rows": with_rows(3, 672, 50, "u4", **BLOCKS),
    "8 bits": with_rows(1, 208, 21, "s8", scales={"weights": Quant(4)}, zero_points={"weights": Quant(4, dtype="s8")}),
    "signed 4 bits": with_rows(8, 2048, 3072, "s4", scales={"weights": Quant(6, (64, 1), "f16")}),
    "a long sum": with_rows(1, 8192, 2048, "u4", **BLOCKS),
    "many columns": with_rows(2, 576, 49_153, "u4", **BLOCKS),
    "many columns of f16": with_rows(8, 960, 40_000, "f16"),
    "more rows than it takes": with_rows(9, 960, 1600, "u4", **BLOCKS),
    "bf16": {"src": bf16((1, 40)), "weights": bf16((40, 7), "ba"), "dst": f32((1, 7))},
    "misaligned": {"src": f16((2, 64), offset0=3), "weights": MemoryDesc((64, 20), "u4", "ba", offset0=1)},
}
ATTENTIONS = {
    "in parts": with_cache(2, 6, 2, 150, depth=40),
    "a short cache": with_cache(1, 9, 3, 129),
    "a long cache": with_cache(1, 32, 8, 2049),
    "more parts than are merged at once": with_cache(1, 3, 1, 9000),
    "a batch": with_cache(70, 15, 5, 600),
    "wide heads": with_cache(2, 20, 2, 1000, depth=128),
    "a window": with_cache(3, 4, 2, 3000, window=700),
    "a few queries": {
        "query": bf16((2, 4, 3, 32), "acbd"),
        "key": bf16((1, 1, 70, 32)),
        "value": bf16((1, 1, 70, 72)),
        "mask": MemoryDesc((2, 1, 3, 70), "boolean"),
        "causal": "bottom_right",
        "window": 20,
    },
    "score terms": {
        "query": f16((2, 2, 1, 32)),
        **dict.fromkeys(("key", "value"), f16((2, 2, 900, 32), offset0=1)),
        "mask": f16((2, 1, 1, 900)),
        "score_terms": CAPPED_THEN_BIASED_FROM_A_KEY_ON,
        "score_operands": [f16((1, 2, 1, 900)), MemoryDesc((2, 1, 1, 1), "s64")],
    },
}
EMULATED = {"f16", "4 bits", "in parts", "a few queries"}


@pytest.fixture
def with_tensor_cores(engine):
    if engine.capabilities["tensor_cores"]:
        yield lambda units: engine
    elif engine.device.caps.is_cpu:
        with emulated_instructions():
            yield lambda units: pretending(engine, 80, compute_units=units, work_group_size=128)
    else:
        pytest.skip("the first OpenCL device is neither a CPU nor has it tensor cores")


@pytest.mark.parametrize("name", [*PRODUCTS, *ATTENTIONS])
def test_kernel_agrees_with_the_reference(engine, with_tensor_cores, name):
    if name not in EMULATED and not engine.capabilities["tensor_cores"]:
        pytest.skip("the first OpenCL device has no tensor cores")
    problem = dict(PRODUCTS.get(name) or ATTENTIONS[name])
    actual = problem.pop("actual", None)
    if name in PRODUCTS:
        pd = dnnl.matmul(with_tensor_cores(1), **problem)
    else:
        pd = dnnl.attention(with_tensor_cores(12), **problem)
    assert pd.details.startswith("gemv_tensor" if name in PRODUCTS else "attention_few")
    assert [fault for exact in (False, True) for fault in testing.check(pd, actual=actual, exact=exact).faults] == []


@pytest.fixture(params=["tensor cores", "portable"])
def either(request, engine):
    if request.param == "portable":
        return portable(engine)
    return request.getfixturevalue("with_tensor_cores")(12)


def portable(engine):
    caps = engine.device.caps
    return (
        pretending(engine, 0, compute_units=12, work_group_size=64)
        if caps.is_cpu
        else interop.masked(engine, "tensor_cores=0")
    )


@pytest.mark.parametrize("name", ATTENTIONS)
def test_the_portable_attention_agrees_with_the_reference(engine, name):
    if engine.device.caps.is_cpu and name not in ("a window", "a few queries", "score terms"):
        pytest.skip("it is too slow on a CPU")
    problem = dict(ATTENTIONS[name])
    actual = problem.pop("actual", None)
    pd = dnnl.attention(portable(engine), **problem)
    assert pd.impl == "ocl:decoding_attention"
    assert testing.check(pd, actual=actual).faults == ()


def test_what_lies_past_the_length_of_a_cache_does_not_count(either):
    problem, lengths = with_cache(3, 6, 2, 700, depth=40), np.int32([0, 523, 900])
    actual = problem.pop("actual")
    data = {name: random_array(actual[name].dims, "f16", name) for name in ("query", "key", "value")}
    for name in ("key", "value"):
        data[name][0], data[name][1, :, 523:] = np.nan, np.inf
    pds = dnnl.attention(either, **problem), dnnl.attention("cpu", **problem, order=["reference:*"])
    got, want = (execute_guarded(pd, {**data, "lengths": lengths}, actual=actual)["dst"] for pd in pds)
    assert np.isfinite(want).all()
    np.testing.assert_allclose(got, want, atol=2e-3)


@pytest.mark.parametrize("softmax", ["plain", "nan_as_zero"])
def test_a_query_gives_the_nan_of_its_softmax(engine, either, softmax):
    if softmax == "plain" and not engine.capabilities["tensor_cores"]:
        pytest.skip("the first OpenCL device has no tensor cores")
    query, key, value = (random_array((1, 5, n, 16), "f16", seed) for n, seed in zip((1, 600, 600), "qkv", strict=True))
    query[0, 0, 0, 3], value[0, 1, 3, 5], query[0, 2:4, 0, 0] = np.nan, np.nan, 1
    key[0, 2, :, 0], key[0, 3, 590, 0] = -np.inf, np.inf
    data = {"query": query, "key": key, "value": value}
    descs, keywords = [f16(x.shape) for x in data.values()], {"causal": "bottom_right", "window": 400}
    want = execute_guarded(dnnl.attention("cpu", *descs, **keywords, softmax=softmax, order=["reference:*"]), data)
    pd = dnnl.attention(either, *descs, **keywords, softmax=softmax)
    assert "attention_parts" in pd.details
    np.testing.assert_allclose(execute_guarded(pd, data)["dst"], want["dst"], atol=2e-3)


def test_a_weight_beyond_f16_does_not_spoil_a_product_of_many_rows(with_tensor_cores):
    levels, scales = np.full((64, 8), 3, np.int8), np.ones((2, 8), np.float16)
    levels[40, 2], scales[1, 2] = 100, 4096
    x = np.full((9, 64), 2.0**-10, np.float16)
    quant = {"weights": Quant(3, (32, 1), "f16")}
    pd = dnnl.matmul(with_tensor_cores(1), f16(x.shape), MemoryDesc(levels.shape, "s8", "ba"), scales=quant)
    assert pd.details.startswith("gemm_tensor")
    got = execute_guarded(pd, {"src": x, "weights": levels, "scales[weights]": scales})["dst"]
    np.testing.assert_allclose(got, x.astype(float) @ (levels * scales.astype(float).repeat(32, 0)), rtol=1e-3)
