"""Attention with the keys in lanes: tails of bands, vectors and blocks, with every multiplier."""

import numpy as np
import pytest
from cpu_numba.conftest import MACHINES
from support import execute_guarded, md, random_array

import dnnl_runtime as dnnl
from dnnl_cpu_numba.primitives import recipe
from dnnl_runtime.post import Term
from dnnl_runtime.testing import check

N = dnnl.RUNTIME_DIM
BIASED = [Term("input", (), "f32", 0), Term("input", (), "f32", 1), Term("binary", (0, 1), "f32", "add")]


@pytest.fixture
def avx512(monkeypatch):
    played = MACHINES["avx512-many-threads"]()
    monkeypatch.setattr(recipe, "current_machine", lambda: played)


def problem(name, dtype):
    def heads(query, key, width):
        return {
            "query": md(query, "acbd", dtype),
            "key": md(key, "acbd", dtype),
            "value": md((*key[:3], width), dtype=dtype),
        }

    if name == "windows":
        operands = {
            "score_terms": BIASED,
            "score_operands": [md((1, 3, 49, 49))],
            "mask": md((2, 1, 49, 49), dtype="f16"),
        }
        return heads((2, 3, 49, 32), (2, 3, 49, 32), 32) | operands | {"softmax": "plain", "query_scale": 0.3}
    if name == "blocks":
        rest = {"mask": md((2, 1, 1, 531), dtype="boolean"), "post_ops": [dnnl.post.eltwise("relu")]}
        return heads((2, 4, 203, 21), (1, 2, 531, 21), 83) | rest
    return heads((N, 2, N, 72), (N, 2, N, 72), 5) | {"mask": md((N, 1, N, N), dtype=dtype)}


def faults(name, dtype):
    pd = dnnl.attention("cpu", **problem(name, dtype))
    assert pd.impl == "cpu_numba:row_attention"
    if name != "open":
        return pd.details, [*check(pd).faults]
    found = []
    for batch, queries, keys, mask in [
        (2, 7, 300, (2, 1, 7, 300)),
        (1, 200, 17, (1, 1, 200, 1)),
        (1, 3, 0, (1, 1, 1, 0)),
    ]:
        dims = {"query": (queries, 72), "key": (keys, 72), "value": (keys, 5), "dst": (queries, 5)}
        actual = {n: md((batch, 2, *own), pd.desc(n).tag, dtype) for n, own in dims.items()}
        found += check(pd, actual={**actual, "mask": md(mask, dtype=dtype)}).faults
    return pd.details, found


@pytest.mark.parametrize(("name", "dtype"), [("windows", "f32"), ("blocks", "f16"), ("open", "f32")])
def test_in_f32(avx512, name, dtype):
    assert faults(name, dtype)[1] == []


@pytest.mark.parametrize("name", ["windows", "blocks", "open"])
def test_in_bf16(bf16_products, name):
    details, found = faults(name, "bf16")
    assert bf16_products in details and found == []


@pytest.mark.parametrize("softmax", [None, "plain", "inf_as_zero", "nan_as_zero"])
def test_it_gives_the_nan_of_its_softmax(avx512, softmax):
    data = {name: random_array((1, 2, 270, 16), "f32", name) for name in ("query", "key", "value")}
    data["mask"] = np.zeros((1, 1, 270, 270), np.float32)
    data["mask"][0, 0, 0], data["mask"][0, 0, 1, :260], data["mask"][0, 0, 2, 269] = -np.inf, -np.inf, np.inf
    data["query"][0, 0, 100, 3], data["value"][0, 1, 269, 5] = np.nan, np.nan
    descs = {name: md(array.shape) for name, array in data.items()}
    got, want = (
        execute_guarded(dnnl.attention("cpu", **descs, softmax=softmax, order=[impl]), data)["dst"]
        for impl in ("cpu_numba:row_attention", "reference:*")
    )
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(
    ("impl", "queries"), [("row_attention", 20), ("token_attention", 1), ("composed_attention", 20)]
)
def test_only_subnormal_weights_are_dropped(avx512, impl, queries):
    """Windowed models mask with -100, and a product with e**-100 would be many times slower than others."""
    data = {"query": np.zeros((1, 1, queries, 16), np.float32), "key": np.zeros((1, 1, 16, 16), np.float32)}
    data["value"] = np.eye(16, dtype=np.float32)[None, None]
    data["mask"] = np.float32([[[[0, -30, -80, -87, -88, -95, -100, -103, *[-1e4] * 8]]]])
    pd = dnnl.attention(
        "cpu", **{name: md(x.shape) for name, x in data.items()}, order=[f"cpu_numba:{impl}"], strict=True
    )
    want = np.where(data["mask"] < -87, 0, np.exp(data["mask"].astype(float)))
    np.testing.assert_allclose(execute_guarded(pd, data)["dst"], want.repeat(queries, 2), rtol=1e-5)
