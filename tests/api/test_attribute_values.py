"""How the values of attributes arrive at execution."""

import pickle

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import Quant

VALUES = np.float32([[1, -2, 3], [40, 50, -60]])


def run(pd, **arguments):
    dst = dnnl.Memory(pd.desc("dst"), pd.engine)
    dnnl.Primitive(pd).execute(dnnl.Stream(pd.engine), dst=dst, **arguments).wait()
    return dst.numpy().tolist()


@pytest.mark.parametrize(
    "form", [list, np.array, lambda s: dnnl.asmemory(np.float32(s)), lambda s: dnnl.asmemory(np.float32([s]))]
)
def test_scales_are_numbers_a_vector_or_a_memory_of_full_rank(form):
    pd = dnnl.reorder("cpu", md((2, 3)), md((2, 3)), scales={"src": Quant(mask=2)})
    assert run(pd, src=dnnl.asmemory(VALUES), scales={"src": form([1, 2, 0])}) == [[1, -4, 0], [40, 100, 0]]


def test_new_values_need_no_new_primitive():
    primitive = dnnl.Primitive(dnnl.reorder("cpu", md((1,)), md((1,)), scales={"src": Quant()}))
    src, dst, stream, array = dnnl.asmemory(np.float32([2])), dnnl.Memory(md((1,))), dnnl.Stream(), np.zeros(1)
    for scale in (1.5, 3, 3, -1):
        array[0] = scale + 1
        for given in (scale, array, array):
            primitive.execute(stream, src=src, dst=dst, scales={"src": given})
            assert dst.numpy() == 2 * given


def test_memory_to_quantizes_and_dequantizes(any_engine):
    scales = np.float32([[0.5], [10]])
    stored = dnnl.asmemory(VALUES).to(md((2, 3), dtype="u8"), any_engine, scales=scales, zero_points=100)
    assert stored.numpy().tolist() == [[102, 96, 106], [104, 105, 94]]
    assert stored.to(md((2, 3)), scales=scales, zero_points=100).numpy().tolist() == VALUES.tolist()


@pytest.mark.parametrize(
    ("keywords", "want"),
    [
        ({"scales": [0.1, 0.01], "axis": 0}, [[10] * 4, [100] * 4]),
        ({"scales": [0.1, 0.01], "axis": -1, "groups": 2}, [[10, 10, 100, 100]] * 2),
        ({"scales": [[0.1, 0.01], [1, 0.5]], "axis": 1, "groups": 2}, [[10, 10, 100, 100], [1, 1, 2, 2]]),
        ({"scales": [[0.1, 0.01], [1, 0.5]], "axis": (0, 1), "groups": (1, 2)}, [[10, 10, 100, 100], [1, 1, 2, 2]]),
        ({"scales": [[0.1, 0.01], [1, 0.5]]}, [[10, 10, 100, 100], [1, 1, 2, 2]]),
        ({"scales": [1, 0.5, 0.25, 0.1]}, [[1, 2, 4, 10]] * 2),
        ({"scales": 0.5, "zero_points": [1, 2], "axis": 0}, [[3] * 4, [4] * 4]),
    ],
)
def test_memory_to_takes_the_axis_and_the_groups(any_engine, keywords, want):
    ones = dnnl.asmemory(np.ones((2, 4), np.float32))
    assert ones.to(md((2, 4), dtype="s8"), any_engine, **keywords).numpy().tolist() == want


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"scales": [0.1, 0.01]}, "name the axis along which they vary, as in axis=0"),
        ({"zero_points": [1, 2]}, "name the axis"),
        ({"scales": np.ones((1, 2, 4))}, "does not broadcast"),
        ({"scales": [0.1, 0.01], "axis": 1}, "needs 4 for groups of 1"),
        ({"scales": [[0.1, 0.01]], "axis": 1, "groups": 1}, "needs 4 for groups of 1"),
        ({"scales": [0.1], "axis": 1, "groups": 2}, "needs 2 for groups of 2"),
        ({"scales": [0.1, 0.01], "axis": 1, "groups": 3}, "do not divide"),
        ({"scales": [0.1, 0.01], "groups": 2}, "groups needs axis"),
        ({"scales": [0.1, 0.01], "axis": 2}, "has 2 axes"),
        ({"scales": [0.1, 0.01], "axis": 0, "groups": 0}, "1 or more"),
        ({"axis": 0}, "need scales"),
    ],
)
def test_memory_to_guesses_no_groups(any_engine, keywords, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        dnnl.asmemory(np.ones((2, 4), np.float32)).to(md((2, 4), dtype="s8"), any_engine, **keywords)


def test_memory_to_keeps_the_digits_of_scales_for_f64(any_engine):
    stored = dnnl.asmemory(np.int8([1, 3]), any_engine)
    assert stored.to(md((2,), dtype="f64"), scales=[0.1, 0.7]).numpy().tolist() == [0.1, 3 * 0.7]


def test_a_prelu_post_op_takes_its_weights_channels_last():
    pd = dnnl.reorder("cpu", md((1, 2, 3)), md((1, 2, 3)), post_ops=[dnnl.post.prelu(mask=6)])
    src, slopes = dnnl.asmemory(-np.ones((1, 2, 3), np.float32)), dnnl.asmemory(np.arange(6, dtype=np.float32))
    assert run(pd, src=src, post_ops={0: slopes}) == [[[0, -2, -4], [-1, -3, -5]]]


def test_a_user_scratchpad_is_asked_for_and_may_be_larger():
    image = dnnl.asmemory(np.ones((1, 8, 5, 5), np.float32)).to("nChw8c")
    pd = dnnl.convolution_forward("cpu", image.desc, image.desc, md((1, 1, 1, 1)), scratchpad="user")
    assert pd.scratchpad_desc == pd.desc("scratchpad") == md((pd.scratchpad_size,), dtype="u8")
    with pytest.raises(dnnl.InvalidArguments, match="missing argument scratchpad"):
        run(pd, src=image, weights=image)
    with pytest.raises(dnnl.InvalidArguments, match="scratchpad is 8 u8"):
        run(pd, src=image, weights=image, scratchpad=dnnl.Memory(md((8,), dtype="u8")))
    room = dnnl.Memory(md((pd.scratchpad_size + 100,), dtype="u8"))
    assert run(pd, src=image, weights=image, scratchpad=room) == [[[[200]]]]


def test_a_descriptor_with_attributes_survives_pickling():
    pd = dnnl.matmul("cpu", md((2, 4), dtype="u8"), md((4, 3), dtype="s8"), scales={"weights": Quant(2)}, dropout=True)
    assert pickle.loads(pickle.dumps(pd)) == pd


def copy(**options):
    return dnnl.reorder("cpu", md((2, 3)), md((2, 3), dtype="s8"), **options)


SRC = dnnl.asmemory(VALUES)
MISTAKES = {
    "expected a dnnl.Quant; values arrive at execution": lambda: copy(scales={"src": 0.5}),
    "scales for 'scr', which is no tensor; did you mean 'src'": lambda: copy(scales={"scr": Quant()}),
    "mask 4, which names an axis past the last": lambda: copy(scales={"src": Quant(4)}),
    "groups of 2, which do not divide it": lambda: copy(scales={"src": Quant(3, (1, 2))}),
    "src is f32, and only integers have zero points": lambda: copy(zero_points={"src": Quant()}),
    r"scales\[dst\] has shape \(2,\), expected \(1, 3\)": lambda: run(
        copy(scales={"dst": Quant(2)}), src=SRC, scales={"dst": [1, 2]}
    ),
    "holds a number that s32 cannot": lambda: run(
        copy(zero_points={"dst": Quant()}), src=SRC, zero_points={"dst": 0.5}
    ),
    "expected a number from 0 to 1": lambda: run(copy(dropout=True), src=SRC, dropout={"probability": 2, "seed": 1}),
    r"missing argument dropout\[seed\]": lambda: run(copy(dropout=True), src=SRC, dropout={"probability": 0.5}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        MISTAKES[message]()


def test_an_attribute_that_a_primitive_lacks_is_unimplemented():
    with pytest.raises(dnnl.Unimplemented, match="eltwise takes no scales for src"):
        dnnl.eltwise_forward("cpu", md((2,)), algorithm="relu", scales={"src": Quant()})


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_product_adds_a_zero_point_to_a_float_dst(any_engine, dtype):
    src, weights = (dnnl.asmemory(np.int8(each)).to(engine=any_engine) for each in ([[1, 2]], [[3, -1], [1, 0]]))
    attributes = {"scales": {"dst": Quant()}, "zero_points": {"dst": Quant()}}
    pd = dnnl.matmul(any_engine, src.desc, weights.desc, md((1, 2), dtype=dtype), **attributes)
    assert run(pd, src=src, weights=weights, scales={"dst": 2}, zero_points={"dst": 3}) == [[5.5, 2.5]]
