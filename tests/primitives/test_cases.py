"""Inputs on which other libraries have gone wrong, each with the right value."""

import itertools

import numpy as np
import pytest
from support import md, random_array

import dnnl_runtime as dnnl

NAN, INF = np.nan, np.inf


def test_reorder_into_a_submemory_of_the_parent_memory(target):
    parent = md((2,))
    for pd in target.accepting(dnnl.reorder, src=md((1,)), dst=parent.submemory((1,), (1,))):
        src, dst = (dnnl.asmemory(np.array(values, np.float32), target.engine) for values in ([35], [1, 0]))
        dnnl.Primitive(pd).execute(dnnl.Stream(target.engine), src=src, dst=dst).wait()
        assert dst.numpy().tolist() == [1, 35]


@pytest.mark.parametrize("operand", ["src0", "src1"])
def test_a_reshaped_row_is_read_by_a_binary(target, operand):
    matrix = dnnl.asmemory(np.arange(32, dtype=np.float32).reshape(2, 16), target.engine)
    hundreds = dnnl.asmemory(np.full(16, 100, np.float32), target.engine)
    sources = {"src0": hundreds, "src1": hundreds, operand: matrix.view((1, 16), (1, 0)).reshape((16,))}
    for pd in target.accepting(dnnl.binary, **{name: each.desc for name, each in sources.items()}, algorithm="add"):
        dst = dnnl.Memory(pd.desc("dst"), target.engine)
        dnnl.Primitive(pd).execute(dnnl.Stream(target.engine), **sources, dst=dst).wait()
        assert dst.numpy().tolist() == list(range(116, 132))


def test_a_stride_of_zero_repeats_an_element(target):
    repeating = md((2, 3), strides=(3, 0))
    src1 = dnnl.Memory(repeating, target.engine, buffer=dnnl.asmemory(np.arange(1, 7, dtype=np.float32), target.engine))
    src0 = dnnl.asmemory(np.zeros((2, 3), np.float32), target.engine)
    for pd in target.accepting(dnnl.binary, src0=src0.desc, src1=repeating, algorithm="add"):
        dst = dnnl.Memory(pd.desc("dst"), target.engine)
        dnnl.Primitive(pd).execute(dnnl.Stream(target.engine), src0=src0, src1=src1, dst=dst).wait()
        assert dst.numpy().tolist() == [[1, 1, 1], [4, 4, 4]]


def test_reorder_between_equal_strides_with_gaps(target):
    desc, values = md((2, 2, 3, 2), strides=(48, 100, 8, 3)), np.arange(24).reshape(2, 2, 3, 2)
    target.expect(values, dnnl.reorder, src=desc, dst=desc, data={"src": values}, exact=True)


def test_one_input_channel_with_channels_last_weights(target):
    weights = np.arange(64 * 9).reshape(64, 1, 3, 3)
    image = np.zeros((1, 1, 5, 5))
    image[0, 0, 2, 2] = 1  # An impulse draws each kernel, flipped.
    target.expect(
        weights[:, 0, ::-1, ::-1][np.newaxis],
        dnnl.convolution_forward,
        src=md(image.shape),
        weights=md(weights.shape, "ohwi"),
        data={"src": image, "weights": weights},
    )


def test_a_blocked_scalar_reaches_every_channel_and_no_padding(target):
    big, one = md((8, 15, 5, 7), "aBcd8b"), md((1, 1, 1, 1), "aBcd8b")
    data = {"src0": 2, "src1": 3}
    target.expect(np.full(big.dims, 5), dnnl.binary, src0=big, src1=one, dst=big, algorithm="add", data=data)


def test_pointwise_groups_read_their_own_channels(target):
    target.expect(
        np.repeat([0, 1], 8).reshape(1, 16, 1, 1),
        dnnl.convolution_forward,
        src=md((1, 4, 1, 1)),
        weights=md((2, 8, 2, 1, 1)),
        data={"src": np.reshape([0, 0, 0, 1], (1, 4, 1, 1)), "weights": 1},
    )


def test_concat_leaves_no_nan_in_the_padding(target):
    part, whole = md((2, 24, 16, 256), "aBcd16b", "f16"), md((2, 48, 16, 256), "aBcd16b", "f16")
    values = {f"srcs[{i}]": random_array(part.dims, "f16", i) for i in range(2)}
    target.expect(
        np.concatenate([*values.values()], 1), dnnl.concat, srcs=[part] * 2, dst=whole, axis=1, data=values, exact=True
    )
    taller = md((4, 24, 16, 256), "aBcd16b", "f16")
    target.expect(
        np.concatenate([*values.values()]), dnnl.concat, srcs=[part] * 2, dst=taller, axis=0, data=values, exact=True
    )


def test_deconvolution_groups_are_concatenated(target):
    src, weights = (
        np.arange(1, 9).reshape(1, 8, 1, 1),
        np.stack([np.eye(4), 10 * np.eye(4)])[..., np.newaxis, np.newaxis],
    )
    want = np.reshape([1, 2, 3, 4, 50, 60, 70, 80], src.shape)
    tensors = {"src": md(src.shape), "weights": md(weights.shape)}
    target.expect(want, dnnl.deconvolution_forward, **tensors, data={"src": src, "weights": weights})


def test_the_depthwise_weight_gradient_counts_each_border(target):
    tensors = {"src": md((1, 24, 6, 6)), "diff_weights": md((24, 1, 1, 3, 3)), "diff_dst": md((1, 24, 3, 3))}
    want = {"diff_weights": np.broadcast_to([[4, 6, 6], [6, 9, 9], [6, 9, 9]], (24, 1, 1, 3, 3))}
    target.expect(
        want, dnnl.convolution_backward_weights, **tensors, strides=2, padding=1, data={"src": 1, "diff_dst": 1}
    )


def test_deconvolution_with_the_padding_of_same_upper(target):
    data = {"src": np.arange(2, 6).reshape(2, 2), "weights": np.arange(2, 11).reshape(3, 3)}
    tensors = {"src": md((1, 1, 2, 2)), "weights": md((1, 1, 3, 3))}
    target.expect([[[[49, 63], [91, 105]]]], dnnl.deconvolution_forward, **tensors, padding=1, data=data)


def test_int8_convolution_is_exact_in_the_first_and_last_columns(target):
    src, weights = random_array((1, 1, 32, 64), "s8", "src"), random_array((1, 1, 2, 4), "s8", "weights")
    padded = np.pad(src.astype(int), ((0, 0), (0, 0), (0, 0), (1, 2)))
    taps = itertools.product(range(2), range(4))
    target.expect(
        sum(int(weights[0, 0, h, w]) * padded[..., h::2, w : w + 64] for h, w in taps),
        dnnl.convolution_forward,
        src=md(src.shape, "nhwc", "s8"),
        weights=md(weights.shape, "any", "s8"),
        dst=md((1, 1, 16, 64), "nhwc", "s32"),
        strides=(2, 1),
        padding=((0, 0), (1, 2)),
        data={"src": src, "weights": weights},
    )


def test_average_pooling_counts_padding_after_the_axes(target):
    target.expect(
        [[[[1, 0.5], [0.5, 0.25]]]],
        dnnl.pooling_forward,
        src=md((1, 1, 2, 2)),
        kernel=2,
        padding=((0, 1), (0, 1)),
        algorithm="avg_include_padding",
        data={"src": 1},
    )


def test_convolution_reads_beyond_4_gib(target):
    """The strides of a 1x28x514x514x256 tensor, 7.6 GB, of which a corner is used; untouched pages cost nothing."""
    if not target.engine.is_host:
        pytest.skip("a device buffer of this size would be committed at once")
    try:
        corner = np.empty((1, 28, 514, 514, 256), np.float32)[:, :, -2:, -2:, -8:]
    except MemoryError:
        pytest.skip("the system will not reserve 7.6 GB of addresses")
    corner[...] = random_array(corner.shape, "s8")
    weights = random_array((12, 28, 1, 1, 1), "s4").astype(np.float32)
    args = {"src": dnnl.asmemory(corner), "weights": dnnl.asmemory(weights)}
    for pd in target.accepting(dnnl.convolution_forward, **{name: each.desc for name, each in args.items()}):
        dst = dnnl.Memory(pd.desc("dst"))
        dnnl.Primitive(pd).execute(dnnl.Stream(), **args, dst=dst).wait()
        np.testing.assert_array_equal(dst.numpy(), np.einsum("ncdhw,oc->nodhw", corner, weights[..., 0, 0, 0]))


def test_matmul_with_nothing_to_sum_gives_zeros(target):
    target.expect(np.zeros((16, 16)), dnnl.matmul, src=md((16, 0)), weights=md((0, 16)), exact=True)


def test_int8_products_do_not_saturate_at_16_bits(target):
    data = {"src": 255, "weights": 127}
    target.expect([[64770]], dnnl.matmul, src=md((1, 2), dtype="u8"), weights=md((2, 1), dtype="s8"), data=data)


@pytest.mark.parametrize(("product", "old", "total"), [(100, 29, 127), (200, -100, 100)])
def test_int8_sum_saturates_once_at_the_end(target, product, old, total):
    one = md((1, 1, 1, 1), dtype="s8")
    data = {"src": product // 2, "weights": 2, "dst": old}
    post_ops = [dnnl.post.sum()]
    target.expect([[[[total]]]], dnnl.convolution_forward, src=one, weights=one, dst=one, post_ops=post_ops, data=data)


NAN_KEEPERS = {"relu": {}, "elu": {}, "clip": {"alpha": -1, "beta": 1}, "exp": {}}


@pytest.mark.parametrize("algorithm", NAN_KEEPERS)
def test_nan_passes_through_an_activation(target, algorithm):
    function = {"algorithm": algorithm, **NAN_KEEPERS[algorithm]}
    target.expect(np.full(19, NAN), dnnl.eltwise_forward, src=md((19,)), **function, data={"src": NAN})


def test_nan_passes_through_activations_as_post_ops(target):
    post_ops = [dnnl.post.eltwise(algorithm, **parameters) for algorithm, parameters in NAN_KEEPERS.items()]
    data = {"src": [[NAN], [0]], "weights": 1}
    target.expect([[NAN], [1]], dnnl.matmul, src=md((2, 1)), weights=md((1, 1)), post_ops=post_ops, data=data)


def test_max_pooling_keeps_nan_and_minus_infinity(target):
    data = {"src": [NAN, 1, 1, NAN, -INF, -INF, 2, 3]}
    target.expect([[[NAN, NAN, -INF, 3]]], dnnl.pooling_forward, src=md((1, 1, 8)), kernel=2, strides=2, data=data)


def test_softmax_of_a_masked_row_with_inf_as_zero(target):
    data = {"src": [[-INF, -INF, -INF], [0, -INF, 0]]}
    want = [[0, 0, 0], [0.5, 0, 0.5]]
    target.expect(want, dnnl.softmax_forward, src=md((2, 3)), axis=1, inf_as_zero=True, data=data)


def test_a_sum_with_scale_zero_does_not_read_dst(target):
    data = {"src": 1, "weights": 2, "dst": NAN}
    post_ops = [dnnl.post.sum(0)]
    target.expect(np.full((2, 5), 6), dnnl.matmul, src=md((2, 3)), weights=md((3, 5)), post_ops=post_ops, data=data)


def test_normalising_a_constant_gives_zeros(target):
    target.expect(
        np.zeros((256, 2)), dnnl.batch_normalization_forward, src=md((256, 2)), data={"src": 1234}, exact=True
    )


def test_layer_normalization_of_a_constant_gives_zeros(target):
    target.expect(
        np.zeros((1, 256)), dnnl.layer_normalization_forward, src=md((1, 256)), data={"src": 1234}, exact=True
    )


def test_activations_and_weight_types_have_their_own_cache_entries(target):
    dnnl.primitive_cache.clear()
    variants = [("relu", "f32", 0), ("abs", "f32", 2), ("abs", "f16", 2)]
    for entries, (activation, dtype, want) in enumerate(variants, start=1):
        target.expect(
            [[[want]]],
            dnnl.convolution_forward,
            src=md((1, 1, 1)),
            weights=md((1, 1, 1), dtype=dtype),
            post_ops=[dnnl.post.eltwise(activation)],
            data={"src": -1, "weights": 2},
        )
        assert dnnl.primitive_cache.info().size >= entries
