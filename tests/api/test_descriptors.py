"""Engines, descriptor functions and their queries."""

import functools
import pickle

import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM, post

IMAGE, KERNELS, MATRIX = md((2, 4, 9, 9)), md((6, 4, 3, 3), "any"), md((3, 4))


def conv(**changes):
    return dnnl.convolution_forward("cpu", **{"src": IMAGE, "weights": KERNELS} | changes)


def test_there_is_one_engine_per_device(any_engine):
    assert dnnl.Engine(any_engine.kind.upper(), 0) is dnnl.Engine(f"{any_engine.kind}:0") is any_engine


@pytest.mark.parametrize(("kind", "message"), [("cpux", "did you mean 'cpu'"), ("cpu:1", "only cpu:0")])
def test_a_missing_device_is_named(kind, message):
    with pytest.raises(dnnl.DeviceError, match=message):
        dnnl.Engine(kind)


def test_queries():
    pd = conv(strides=(2, 1), dilations=(1, 2), padding=((1, 0), 2), post_ops=[post.binary("add", md((1, 6, 1, 1)))])
    assert list(pd.arguments) == ["src", "weights", "post_ops[0]", "dst"] and pd.outputs == ("dst",)
    assert pd.desc("src") == IMAGE and pd.desc("bias") is None and not pd.desc("weights").is_any
    assert (pd.kind, pd.desc("dst").dims, pd.flops) == ("convolution", (2, 6, 4, 9), 2 * 2 * 6 * 4 * 9 * 4 * 9)


def test_a_descriptor_is_a_value():
    pd = conv(padding=1)
    assert len({pd, conv(padding=[[1, 1], 1]), pickle.loads(pickle.dumps(pd))}) == 1
    assert pd != conv(padding=1, post_ops=[post.eltwise("relu")])


def test_onednn_spellings_are_taken():
    assert conv(algorithm="convolution_direct") == conv(algorithm="DIRECT")
    assert post.eltwise("eltwise_relu") == post.eltwise("relu", 0, 0)


MISTAKES = {
    "src is a tuple, expected a MemoryDesc": lambda: conv(src=(2, 4, 9, 9)),
    "unknown keyword 'postops'; did you mean 'post_ops'": lambda: conv(postops=[]),
    "unknown keyword 'stride'; did you mean 'strides'": lambda: conv(stride=2),
    "src has 5 channels": lambda: conv(src=md((2, 5, 9, 9))),
    "dst has dims (2, 6, 9, 9), expected (2, 6, 7, 7)": lambda: conv(dst=md((2, 6, 9, 9))),
    "bias has dims (4,)": lambda: conv(bias=md((4,))),
    "dilations is (0, 0)": lambda: conv(dilations=0),
    "expected one number or 2 entries": lambda: conv(strides=(1, 1, 1)),
    "only the end may be cut": lambda: conv(padding=-1),
    "cuts a whole stride": lambda: conv(padding=((0, -1), 0)),
    "the kernel spans 11": lambda: conv(dilations=5),
    "only the batch and the spatial axes": lambda: conv(src=md((2, RUNTIME_DIM, 9, 9))),
    "an output cannot broadcast": lambda: conv(dst=md((2, 6, 7, 7), strides=(0, 49, 7, 1))),
    "did you mean 'winograd'": lambda: conv(algorithm="vinograd"),
    "prop_kind is 'backward'": lambda: conv(prop_kind="backward"),
    "fpmath is 'fast'": lambda: conv(fpmath="fast"),
    "post_ops[0] is 'relu'": lambda: conv(post_ops=["relu"]),
    "post_ops[0] has dims (6,)": lambda: conv(post_ops=[post.binary("add", md((6,)))]),
    "33 post-ops": lambda: conv(post_ops=[post.sum()] * 33),
    "columns of src must equal": lambda: dnnl.matmul("cpu", MATRIX, MATRIX),
    "the same rank": lambda: dnnl.matmul("cpu", MATRIX, md((1, 4, 5))),
    "agree on all axes but the first": lambda: dnnl.inner_product_forward("cpu", IMAGE, KERNELS),
    "do not broadcast": lambda: dnnl.binary("cpu", MATRIX, md((3, 2)), algorithm="add"),
    "needs its layout": lambda: dnnl.eltwise_forward("cpu", KERNELS, algorithm="relu"),
    "integers allow only": lambda: dnnl.eltwise_forward("cpu", md((2,), dtype="s8"), algorithm="exp"),
    "clip needs alpha": lambda: post.eltwise("clip"),
    "needs alpha <= beta": lambda: post.eltwise("clip", 1, 0),
    "alpha is nan": lambda: post.eltwise("relu", float("nan")),
    "axis is -3": lambda: dnnl.softmax_forward("cpu", MATRIX, axis=-3),
    "epsilon is -1": lambda: dnnl.batch_normalization_forward("cpu", IMAGE, epsilon=-1),
    "needs input in every window": lambda: dnnl.pooling_forward(
        "cpu", IMAGE, kernel=2, padding=2, algorithm="avg_exclude_padding"
    ),
    "has no argument 'weight'": lambda: conv().desc("weight"),
    "threads is 0": lambda: dnnl.set_num_threads(0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(dnnl.InvalidArguments) as raised:
        MISTAKES[message]()
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("describe", "shapes", "keyword"),
    [
        (dnnl.matmul, [(1, 4), (4, 3), (1, 3), (1, 3)], "bias"),
        (dnnl.inner_product_forward, [(1, 4), (3, 4), (3,), (1, 3)], "bias"),
        (dnnl.convolution_forward, [(1, 2, 5), (3, 2, 1), (3,), (1, 3, 5)], "bias"),
        (dnnl.deconvolution_forward, [(1, 2, 5), (3, 2, 1), (3,), (1, 3, 5)], "bias"),
        (dnnl.inner_product_backward_weights, [(1, 4), (3, 4), (3,), (1, 3)], "diff_bias"),
        (dnnl.convolution_backward_weights, [(1, 2, 5), (3, 2, 1), (3,), (1, 3, 5)], "diff_bias"),
        (dnnl.deconvolution_backward_weights, [(1, 2, 5), (3, 2, 1), (3,), (1, 3, 5)], "diff_bias"),
        (functools.partial(dnnl.binary, algorithm="select"), [(2,)] * 4, "src2"),
    ],
)
def test_the_positional_order_of_onednn_is_refused(describe, shapes, keyword):
    *inputs, extra, result = map(dnnl.MemoryDesc, shapes)
    named = {"diff_dst" if keyword == "diff_bias" else "dst": result}
    for args, keywords in (((*inputs, extra, result), {}), ((*inputs, extra), named)):
        with pytest.raises(dnnl.InvalidArguments, match=f"pass {keyword}= as a keyword"):
            describe("cpu", *args, **keywords)
    assert describe("cpu", *inputs, result, **{keyword: extra}).desc(keyword) == extra
