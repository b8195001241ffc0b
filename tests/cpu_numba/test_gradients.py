"""The kernels of a training step, with several blocks, chunks, parts and phases."""

import numpy as np
import pytest
from support import execute_guarded, md

import dnnl_runtime as dnnl
from dnnl_cpu_numba import isa
from dnnl_cpu_numba.primitives import recipe
from dnnl_runtime import post
from dnnl_runtime.testing import check

N = dnnl.RUNTIME_DIM
ANY = ("any",) * 3

# src, weights, their tags and that of diff_dst, the type, and the window.
CASES = {
    "in parts": ((3, 19, 40, 31), (21, 19, 3, 2), ANY, "f32", {"padding": ((2, 0), (1, 3)), "strides": (1, 2)}),
    "in blocks": ((2, 150, 5, 5), (200, 150, 3, 3), ANY, "f32", {"strides": 2, "dilations": (1, 2)}),
    "copied": ((2, 9, 4, 5, 6), (17, 9, 2, 3, 1), ("abx", "ABx4b8a", "aBx8b"), "bf16", {"padding": 2, "strides": 2}),
    "one column": ((5, 8, 70), (1, 8, 1), ("axb", "abx", "abx"), "f32", {"strides": 3}),
    "depthwise": ((3, 37, 21, 19), (37, 1, 1, 3, 3), ("axb", "abx", "axb"), "f32", {"padding": 1, "strides": 2}),
    "stem": ((2, 3, 20, 21), (18, 3, 7, 7), ("axb", "abx", "axb"), "f16", {"padding": 3, "strides": 2}),
}


def descs_of(name, batch=None, dtype=None):
    src, weights, tags, own_dtype, window = CASES[name]
    dst = dnnl.convolution_forward("cpu", md(src), md(weights), **window).desc("dst").dims
    src, dst = ((src[0] if batch is None else batch, *dims[1:]) for dims in (src, dst))
    tags = tags if batch is None else ("axb", tags[1], "axb")
    return [md(dims, tag, dtype or own_dtype) for dims, tag in zip((src, weights, dst), tags, strict=True)]


def weights_gradient(name, **changes):
    descs = descs_of(name, **changes)
    pd = dnnl.convolution_backward_weights("cpu", *descs, diff_bias=md(descs[2].dims[1:2]), **CASES[name][-1])
    assert pd.impl == "cpu_numba:conv_weights_gradient"
    return pd


def data_gradient(name, **changes):
    pd = dnnl.convolution_backward_data("cpu", *descs_of(name, **changes), **CASES[name][-1])
    assert pd.impl == "cpu_numba:conv_data_gradient"
    return pd


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_of_the_weights(machine, name):
    assert check(weights_gradient(name), exact=True).faults == ()


@pytest.mark.parametrize("name", [name for name in CASES if name != "stem"])
def test_the_gradient_of_the_data(name):
    assert check(data_gradient(name), exact=True).faults == ()


@pytest.mark.parametrize("name", ["in parts", "depthwise"])
@pytest.mark.parametrize(("gradient", "image"), [(weights_gradient, "src"), (data_gradient, "diff_src")])
def test_one_kernel_serves_any_batch(gradient, image, name):
    pd = gradient(name, batch=N)
    for batch in (0, 1, 7):
        src, _, diff_dst = descs_of(name, batch)
        assert check(pd, actual={image: src, "diff_dst": diff_dst}, exact=True).faults == ()


@pytest.mark.parametrize("name", ["in parts", "stem"])
def test_bf16_gradients_take_pairs_of_outputs(bf16_products, name):
    pd = weights_gradient(name, dtype="bf16")
    assert bf16_products in pd.details
    assert check(pd, exact=True).faults == ()


@pytest.mark.parametrize("weights", [(4, 4, 3, 3), (4, 1, 1, 3, 3)])
def test_an_infinity_meets_no_padding(weights):
    image, diff_dst = md((1, 4, 5, 5), "axb"), np.ones((1, 4, 5, 5), np.float32)
    diff_dst[..., 0, 0] = np.inf
    pd = dnnl.convolution_backward_weights("cpu", image, md(weights), image, padding=1)
    got = execute_guarded(pd, {"src": np.ones_like(diff_dst), "diff_dst": diff_dst})["diff_weights"]
    assert (got == [[16, 20, 16], [20, np.inf, np.inf], [16, np.inf, np.inf]]).all()


def test_auto_takes_winograd_for_the_gradient_of_the_data():
    image = md((2, 64, 28, 28), "axb")
    auto, direct = (
        dnnl.convolution_backward_data("cpu", image, md((64, 64, 3, 3)), image, padding=1, algorithm=algorithm)
        for algorithm in ("auto", "direct")
    )
    assert "F(" in auto.details and "F(" not in direct.details
    assert check(auto).faults == ()


@pytest.mark.parametrize(("m", "n", "dst", "dtype"), [(300, 41, "ab", "f32"), (33, 50, "ba", "f16")])
def test_a_transposed_src_of_any_depth(machine, m, n, dst, dtype):
    post_ops = [post.sum(), post.binary("mul", md((m, 1)))]
    operands = md((m, N), "ba", dtype), md((N, n), dtype=dtype), md((m, n), dst)
    pd = dnnl.matmul("cpu", *operands, bias=md((1, n)), post_ops=post_ops)
    assert pd.impl == "cpu_numba:transposed_src_matmul"
    for k in (0, 1, 131, 2100):
        actual = {"src": md((m, k), "ba", dtype), "weights": md((k, n), dtype=dtype)}
        assert check(pd, actual=actual, exact=True).faults == ()


def check_packing(rows, tag, dtype, k):
    operands = md((rows, k), dtype=dtype), md((k, 299), tag, dtype), md((rows, 299))
    pd = dnnl.matmul("cpu", *operands, post_ops=[post.eltwise("relu")], order=["cpu_numba:brgemm_*"], strict=True)
    assert "pack their weights" in pd.details and "copy weights" not in pd.details
    actual = {"src": md((70, k), dtype=dtype), "dst": md((70, 299))} if rows == N else None
    assert check(pd, actual=actual, exact=True).faults == ()


@pytest.mark.parametrize(("rows", "tag", "dtype"), [(70, "ba", "f32"), (N, "ab", "f32"), (N, "ba", "f16")])
def test_jobs_pack_their_weights(machine, rows, tag, dtype):
    check_packing(rows, tag, dtype, k=1030)


@pytest.mark.parametrize(("rows", "tag"), [(N, "ba"), (70, "ab")])
def test_jobs_pack_pairs_of_bf16(bf16_products, rows, tag):
    check_packing(rows, tag, "bf16", k=1031)


@pytest.mark.parametrize(("batch", "dtype"), [(2, "f32"), (N, "bf16")])
def test_max_pooling_both_ways(machine, batch, dtype):
    def images(batch):
        return md((batch, 37, 9, 21), "axb", dtype), md((batch, 37, 6, 11), "axb", dtype)

    window = {"kernel": (2, 3), "strides": 2, "padding": ((3, 0), (1, 1))}  # The first row of windows is empty.
    forward = dnnl.pooling_forward("cpu", images(batch)[0], **window, prop_kind="forward_training")
    backward = dnnl.pooling_backward("cpu", hint=forward)
    assert (forward.impl, backward.impl) == ("cpu_numba:max_pooling_training", "cpu_numba:max_pooling_gradient")
    src, dst = images(2)
    for pd, names in ((forward, ("src", "dst")), (backward, ("diff_src", "diff_dst"))):
        actual = dict(zip((*names, "workspace"), (src, dst, dst.dense("u8")), strict=True))
        assert check(pd, actual=actual if batch == N else None, exact=True).faults == ()


def test_max_pooling_notes_the_first_maximum_or_nan():
    windows = np.float32([[1, np.nan, 5, np.nan], [-np.inf] * 4, [0, 7, 2, 7]])
    pd = dnnl.pooling_forward("cpu", md((1, 3, 4), "axb"), kernel=5, padding=((1, 0),), prop_kind="forward_training")
    assert pd.impl == "cpu_numba:max_pooling_training"
    got = execute_guarded(pd, {"src": windows[None]})
    np.testing.assert_array_equal(got["dst"].ravel(), [np.nan, -np.inf, 7])
    assert got["workspace"].ravel().tolist() == [2, 1, 2]


@pytest.mark.parametrize(("channels", "is_rms"), [(77, False), (1000, True)])
def test_layer_norm_backward_takes_any_rows(machine, channels, is_rms):
    keywords = {"use_scale": True, "use_shift": not is_rms, "rms_norm": is_rms, "prop_kind": "forward_training"}
    forward = dnnl.layer_normalization_forward("cpu", md((N, N, channels)), **keywords)
    pd = dnnl.layer_normalization_backward("cpu", hint=forward)
    assert pd.impl == "cpu_numba:layer_norm_gradient"
    for rows in ((0, 2), (1, 1), (3, 170)):
        actual = {name: md((*rows, channels)[: desc.ndims]) for name, desc in pd.arguments.items() if desc.is_runtime}
        assert check(pd, actual=actual).faults == ()


def test_more_threads_get_smaller_jobs_and_the_same_bits(monkeypatch):
    host, generator = isa.current_machine(), np.random.default_rng(0)
    inputs = {"src": (150, 1700), "weights": (1700, 200)}
    inputs = {name: generator.standard_normal(dims, np.float32) for name, dims in inputs.items()}
    results = {}
    for threads in (1, 32):
        monkeypatch.setattr(recipe, "current_machine", lambda threads=threads: host._replace(threads=threads))
        pd = dnnl.matmul("cpu", md((150, 1700), "ba"), md((1700, 200)))
        results[pd.details] = execute_guarded(pd, inputs)["dst"]
    few, many = results.values()
    np.testing.assert_array_equal(few, many)
