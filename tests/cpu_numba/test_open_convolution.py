"""One convolution kernel at many sizes, between guard pages."""

import random

import numpy as np
import pytest
from support import execute_guarded, hostile, md, random_array

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM as N
from dnnl_runtime.testing import check


def actual(pd, mb, extents, window):
    """The descriptors of one execution, or None if the window does not fit."""
    src, weights, dst = map(pd.desc, ("src", "weights", "dst"))
    src = md((mb, src.dims[1], *extents), src.tag, dtype=src.dtype)
    try:
        known = dnnl.convolution_forward("cpu", src, md(weights.dims), **window, order=["reference:*"]).desc("dst")
    except dnnl.InvalidArguments:
        return None
    descs = {"src": src, "dst": md(known.dims, dst.tag, dtype=dst.dtype)}
    if operand := pd.arguments.get("post_ops[0]"):  # A runtime dim of 1 broadcasts.
        descs["post_ops[0]"] = md((*known.dims[:-1], known.dims[-1] if mb % 2 else 1), operand.tag)
    return descs


def random_layer(rng, kind):
    rank, ic, oc = rng.choice((1, 2, 2, 2, 3)), rng.choice((3, 16, 40)), rng.choice((5, 24, 70))
    kernel = [rng.choice((1, 2, 3, 3, 5)) for _ in range(rank)]
    window = {
        "strides": [rng.choice((1, 1, 2, 3)) for _ in kernel],
        "dilations": [rng.choice((1, 1, 2)) for _ in kernel],
        "padding": rng.choice(
            ("same_upper", "same_lower", *[[(rng.randrange(k + 2), rng.randrange(k + 2)) for k in kernel]] * 3)
        ),
    }
    if kind == "winograd":
        kernel, window = [3] * rank, {"padding": rng.randrange(3)}
    channels = {"depthwise": (oc, 1, 1), "grouped": (2, oc, ic)}.get(kind, (oc, ic))
    ic, oc = (channels[-1] * channels[0], channels[0] * channels[1]) if len(channels) == 3 else (ic, oc)
    src_type, weights_type = {"int8": (rng.choice(("u8", "s8")), "s8"), "bf16": ("bf16",) * 2}.get(kind, ("f32",) * 2)
    operand = dnnl.post.binary("add", md((N, oc, *[N] * rank), "any"))
    chain = rng.choice(([], [operand, dnnl.post.eltwise("relu")], [dnnl.post.sum(), dnnl.post.eltwise("tanh")]))
    return window, {
        "src": md((N, ic, *[N] * rank), rng.choice(("any", "any", "abx")), dtype=src_type),
        "weights": md((*channels, *kernel), "any", dtype=weights_type),
        "dst": md((N, oc, *[N] * rank), "any"),
        "bias": md((oc,)),
        "post_ops": chain,
        "algorithm": "winograd" if kind == "winograd" else "direct",
        **({"zero_points": {"src": dnnl.Quant()}, "scales": {"src": dnnl.Quant()}} if kind == "int8" else {}),
    }


@pytest.mark.parametrize("kind", ["dense", "grouped", "depthwise", "winograd", "int8", "bf16"])
def test_one_kernel_serves_every_size(machine, kind):
    rng = random.Random(f"{kind} {machine}")
    window, layer = random_layer(rng, kind)
    pd = dnnl.convolution_forward("cpu", **layer, **window)
    assert pd.impl == f"cpu_numba:{kind if kind in ('depthwise', 'winograd') else 'brgemm'}_conv"
    rank = layer["src"].ndims - 2
    for most in (0, 1, 2, 4, 8, 8, 16, (300, 50, 9)[rank - 1]):
        if descs := actual(
            pd, rng.choice((0, 1, 1, 2, 3)), [rng.randint(most // 2, most) for _ in range(rank)], window
        ):
            verdict = check(pd, actual=descs, fence=rng.choice(("before", "after")))
            assert verdict.passed, (pd, window, descs, verdict)


def test_every_algorithm_of_an_open_layer_keeps_the_contract():
    rng, window = np.random.default_rng(0), {"padding": 1}
    pd = dnnl.convolution_forward("cpu", md((N, 64, N, N), "any"), md((80, 64, 3, 3), "any"), **window)
    assert all(name in pd.details for name in ("by size", "F(4x4", "F(6x6"))
    for mb, *extents in ((1, 1, 1), (1, 0, 9), (1, 5, 4), (1, 12, 16), (9, 8, 8), (1, 30, 29), (1, 80, 90)):
        descs = actual(pd, mb, extents, window)
        assert descs is None or check(pd, actual=descs, fence="after").passed
        for source in random.Random(extents[1]).sample(list(hostile.SOURCES.values()), 3) if all(extents) else ():
            x, w = hostile.draw(source, rng, descs["src"].dims), random_array((80, 64, 3, 3))
            y = execute_guarded(pd, {"src": x, "weights": w}, actual=descs)["dst"]
            assert hostile.worst_error(y, x, w, 1) < 1e-4, extents


def test_an_open_kernel_comes_back_from_disk():
    def describe():
        return dnnl.convolution_forward("cpu", md((N, 8, N), "any"), md((20, 8, 3), "any"), **window)

    window = {"strides": 2, "padding": "same_lower"}
    dnnl.Primitive(describe())
    dnnl.primitive_cache.clear()
    pd = describe()
    assert check(pd, actual=actual(pd, 2, [38], window)).passed
