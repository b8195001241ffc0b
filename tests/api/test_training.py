"""Backward descriptors and their hints, and the example that trains with them."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import testing

TRAINING = {"prop_kind": "forward_training"}
IMAGE = md((2, 4, 6, 6), "nhwc")


def test_a_cnn_learns_the_digits(any_engine):
    example = Path(__file__).parents[2] / "examples" / "train_digits.py"
    run = subprocess.run([sys.executable, example, str(any_engine)], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert float(re.match(r"([\d.]+)% of 360", run.stdout)[1]) > 95


def test_a_hint_supplies_what_is_left_out():
    ahead = dnnl.convolution_forward("cpu", IMAGE, md((8, 4, 3, 3), "any"), bias=md((8,)), strides=2, padding=1)
    pd = dnnl.convolution_backward_weights("cpu", hint=ahead)
    assert pd.outputs == ("diff_weights", "diff_bias")
    assert (pd.desc("diff_weights"), pd.desc("diff_dst")) == (ahead.desc("weights"), ahead.desc("dst"))
    spelled = {name: pd.desc(name) for name in pd.arguments}
    assert pd == dnnl.convolution_backward_weights("cpu", **spelled, strides=2, padding=1)


MISTAKES = {
    "use_scale is 'false', expected True": lambda: dnnl.layer_normalization_forward("cpu", IMAGE, use_scale="false"),
    "use_shift is array": lambda: dnnl.batch_normalization_forward("cpu", IMAGE, use_shift=np.ones(4)),
    "needs diff_src, or the forward descriptor": lambda: dnnl.softmax_backward("cpu", axis=1),
    "expected the descriptor of a forward softmax": lambda: dnnl.softmax_backward(
        "cpu", hint=dnnl.lrn_forward("cpu", IMAGE, local_size=3)
    ),
    "axis is 2, but that of the hint is 1": lambda: dnnl.softmax_backward(
        "cpu", axis=2, hint=dnnl.softmax_forward("cpu", IMAGE, axis=1)
    ),
    "the hint has no workspace": lambda: dnnl.pooling_backward(
        "cpu", hint=dnnl.pooling_forward("cpu", IMAGE, kernel=2)
    ),
    "round has no backward pass": lambda: dnnl.eltwise_backward("cpu", IMAGE, IMAGE, IMAGE, algorithm="round"),
    "needs src: dst hides its sign": lambda: dnnl.eltwise_forward(
        "cpu", IMAGE, algorithm="relu_use_dst_for_bwd", alpha=-1
    ),
    "gradients need floats": lambda: dnnl.eltwise_backward(
        "cpu", IMAGE, IMAGE, md(IMAGE.dims, dtype="s8"), algorithm="relu"
    ),
    "augru needs attention": lambda: dnnl.augru_forward("cpu", md((1, 1, 2)), md((1, 1, 2, 3, 2)), md((1, 1, 2, 3, 2))),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        MISTAKES[message]()


@pytest.mark.parametrize("overwrite", [False, True])
def test_recurrent_weight_gradients_accumulate_unless_told(overwrite):
    one, stream = md((1,) * 5), dnnl.Stream()
    ahead = dnnl.vanilla_rnn_forward("cpu", md((1, 1, 1)), one, one, activation="relu", **TRAINING)
    pd = dnnl.vanilla_rnn_backward("cpu", hint=ahead, diff_weights_overwrite=overwrite)
    memories = {
        name: dnnl.asmemory(np.full(desc.dims, 3, np.float32))
        for name, desc in {**ahead.arguments, **pd.arguments}.items()
    }
    dnnl.Primitive(ahead).execute(stream, **{name: memories[name] for name in ahead.arguments})
    dnnl.Primitive(pd).execute(stream, **memories)  # dst_layer is among them, as oneDNN wants it.
    assert memories["diff_weights_layer"].numpy().item() == (9 if overwrite else 12)


def test_layer_normalization_keeps_its_statistics_in_the_tag_asked_for(any_engine):
    src = dnnl.MemoryDesc((2, 3, 64))
    forward = dnnl.layer_normalization_forward(
        any_engine, src, use_scale=True, statistics_tag="ba", prop_kind="forward_training"
    )
    for pd in (forward, dnnl.layer_normalization_backward(any_engine, hint=forward)):
        assert pd.desc("mean").strides == pd.desc("variance").strides == (1, 2)
        assert testing.check(pd).passed
