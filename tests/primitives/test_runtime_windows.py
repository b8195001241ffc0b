"""Windows over images whose batch and extents come with each execution."""

import itertools
import math

import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM as N
from dnnl_runtime import formula, testing
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.plugin import Argument
from dnnl_runtime.problems.window import WindowAxis, rounded_up, rounding_up

IMAGES = ((1, 1, 1), (2, 2, 7), (0, 5, 4), (1, 9, 30), (3, 6, 3))


def image(batch, channels, *extents, dtype="f32"):
    return md((batch, channels, *extents), "axb", dtype=dtype)


def check_sizes(target, describe, channels, outputs, images=IMAGES, dtype="f32", **problem):
    """`outputs` gives the extent of dst from that of src."""
    for pd in target.accepting(describe, src=image(N, channels, N, N, dtype=dtype), **problem):
        dst = pd.desc("dst")
        assert dst.tag == "acdb"
        for batch, *extents in images:
            actual = {"src": image(batch, channels, *extents, dtype=dtype)}
            actual["dst"] = image(batch, dst.dims[1], *map(outputs, extents), dtype=dst.dtype)
            assert not testing.check(pd, actual=actual, fence="after").faults, (pd.impl, batch, extents)


@pytest.mark.parametrize(
    ("weights", "strides", "padding"),
    [
        ((20, 6, 3, 3), 1, 1),
        ((20, 6, 1, 1), 1, 0),
        ((20, 6, 1, 1), 2, 0),
        ((20, 6, 4, 4), 2, "same_lower"),
        ((2, 5, 3, 3, 3), 3, "same_upper"),
        ((6, 1, 1, 5, 5), 2, 2),
        ((6, 1, 1, 3, 3), 2, "same_upper"),
    ],
)
def test_convolution(target, weights, strides, padding):
    problem = {
        "weights": md(weights, "any"),
        "bias": md((math.prod(weights[:-3]),)),
        "post_ops": [dnnl.post.eltwise("relu")],
    }
    describe = dnnl.convolution_forward
    check_sizes(target, describe, 6, lambda n: -(-n // strides), strides=strides, padding=padding, **problem)


@pytest.mark.parametrize(("kernel", "strides", "padding", "extra"), [(2, 2, 0, 0), (3, 2, 1, 1), (3, 1, 1, 0)])
def test_deconvolution(target, kernel, strides, padding, extra):
    def outputs(n):
        return (n - 1) * strides + kernel - 2 * padding + extra

    weights = md((5, 6, kernel, kernel), "any")
    check_sizes(target, dnnl.deconvolution_forward, 6, outputs, weights=weights, strides=strides, padding=padding)


@pytest.mark.parametrize("algorithm", ["max", "avg_exclude_padding"])
def test_pooling(target, algorithm):
    problem = {"kernel": 3, "strides": 2, "algorithm": algorithm}
    check_sizes(target, dnnl.pooling_forward, 5, lambda n: -(-n // 2), padding="same_upper", **problem)
    check_sizes(target, dnnl.pooling_forward, 5, lambda n: n // 2 + 1, padding=1, ceil_mode=True, **problem)


@pytest.mark.parametrize("algorithm", ["nearest", "linear"])
def test_resampling(target, algorithm):
    check_sizes(target, dnnl.resampling_forward, 5, lambda n: int(n * 2.5), factors=2.5, algorithm=algorithm)


def test_pad_and_lrn(target):
    check_sizes(target, dnnl.pad, 5, lambda n: n + 3, padding=[0, 0, (1, 2), (1, 2)], mode="edge")
    check_sizes(target, dnnl.lrn_forward, 5, lambda n: n, local_size=3)


@pytest.mark.parametrize(("rule", "ends"), [("same_upper", (0, 1)), ("same_lower", (1, 0))])
def test_the_odd_zero_of_same_padding(rule, ends):
    problem = problem_of(dnnl.pooling_forward("cpu", image(N, 1, N), kernel=3, strides=2, padding=rule))
    descs = {"src": image(1, 1, 8), "dst": image(1, 1, 4)}
    assert problem.with_descs(descs).axes[0][-2:] == ends
    extents = (formula.Tensor(name, problem.tensors[name]).dims[2:] for name in problem.window_tensors)
    (axis,), args = formula.sized_axes(problem, *extents), {name: Argument(None, desc) for name, desc in descs.items()}
    assert [formula.evaluate(each, args) for each in (axis.before, axis.after, axis.output)] == [*ends, 4]


@pytest.mark.parametrize(
    ("src", "dst", "message"),
    [
        ((1, 2, 9), (1, 4, 8), r"dst has dims \(1, 4, 8\), expected \(1, 4, 7\)"),
        ((1, 2, 9), (2, 4, 7), r"dst has dims \(2, 4, 7\), expected \(1, 4, 7\)"),
        ((1, 2, 2), (1, 4, 0), "the kernel spans 3, more than the input of 2"),
    ],
)
def test_an_execution_checks_its_sizes(src, dst, message):
    weights = md((4, 2, 3))
    primitive = dnnl.Primitive(dnnl.convolution_forward("cpu", md((N, 2, N), "any"), weights))
    descs = {"src": image(*src), "weights": weights, "dst": image(*dst)}
    with pytest.raises(dnnl.InvalidArguments, match=message):
        primitive.bind({name: dnnl.Memory(desc, "cpu") for name, desc in descs.items()})


def test_one_padding_rounds_every_extent_up():
    for fields in itertools.product(range(1, 12), range(1, 5), range(1, 5), (1, 2), range(4), range(5)):
        assert rounding_up(WindowAxis(*fields)).output == rounded_up(WindowAxis(*fields)).output, fields


def test_an_execution_checks_the_factors():
    primitive = dnnl.Primitive(dnnl.resampling_forward("cpu", image(1, 2, N), factors=2))
    with pytest.raises(dnnl.InvalidArguments, match=r"expected \(1, 2, 6\)"):
        primitive.bind({"src": dnnl.Memory(image(1, 2, 3), "cpu"), "dst": dnnl.Memory(image(1, 2, 7), "cpu")})


def test_open_windows_are_kept_from_earlier_plugins():
    problem = problem_of(dnnl.convolution_forward("cpu", md((N, 2, 9), "any"), md((4, 2, 3))))
    assert problem.additions == {"runtime dims in convolution": 3}
    assert not problem.with_descs({"src": image(1, 2, 9), "dst": image(1, 4, 7)}).additions


@pytest.mark.parametrize("layout", ["abx", "axb"])
@pytest.mark.parametrize(
    ("weights", "algorithm"), [((32, 32, 3, 3), "direct"), ((32, 32, 3, 3), "auto"), ((32, 1, 1, 3, 3), "direct")]
)
def test_only_an_operand_has_runtime_dims(target, weights, algorithm, layout):
    image = dnnl.MemoryDesc((2, 32, 18, 20), "f32", layout)
    operand = dnnl.MemoryDesc((dnnl.RUNTIME_DIM, 32, dnnl.RUNTIME_DIM, dnnl.RUNTIME_DIM), "f32", layout)
    keywords = {"padding": 1, "algorithm": algorithm, "post_ops": [dnnl.post.binary("add", operand)]}
    pd = dnnl.convolution_forward(target.engine, image, dnnl.MemoryDesc(weights, "f32", "any"), dst=image, **keywords)
    for dims in [(2, 32, 18, 20), (1, 32, 1, 20), (2, 32, 18, 1), (1, 32, 1, 1)]:
        assert testing.check(pd, actual={"post_ops[0]": dnnl.MemoryDesc(dims, "f32", layout)}).passed


def check_gradient_sizes(target, describe, images, channels, outputs, **problem):
    """`images` names the tensor that the windows slide over, and then the other."""
    descs = {name: image(N, count, N, N) for name, count in zip(images, channels, strict=True)}
    for pd in target.accepting(describe, **descs, **problem):
        for batch, *extents in IMAGES[1:]:
            sizes = zip(images, channels, (extents, map(outputs, extents)), strict=True)
            actual = {name: image(batch, count, *own) for name, count, own in sizes}
            actual |= {"workspace": actual["diff_dst"].dense("u8")} if pd.desc("workspace") else {}
            assert not testing.check(pd, actual=actual, fence="after").faults, (pd.impl, batch, extents)


@pytest.mark.parametrize(("weights", "strides"), [((10, 6, 3, 3), 1), ((2, 5, 3, 3, 3), 2)])
@pytest.mark.parametrize(
    ("describe", "images", "name"),
    [
        (dnnl.convolution_backward_data, ("diff_src", "diff_dst"), "weights"),
        (dnnl.convolution_backward_weights, ("src", "diff_dst"), "diff_weights"),
        (dnnl.deconvolution_backward_data, ("diff_dst", "diff_src"), "weights"),
        (dnnl.deconvolution_backward_weights, ("diff_dst", "src"), "diff_weights"),
    ],
)
def test_gradients_of_convolutions(target, describe, images, name, weights, strides):
    channels = (10, 6) if images[0] == "diff_dst" else (6, 10)
    problem = {name: md(weights), "strides": strides, "padding": 1}
    check_gradient_sizes(target, describe, images, channels, lambda n: -(-n // strides), **problem)


@pytest.mark.parametrize("algorithm", ["max", "avg_exclude_padding"])
def test_gradient_of_pooling(target, algorithm):
    problem = {"kernel": 3, "strides": 2, "padding": 1, "algorithm": algorithm}
    images = ("diff_src", "diff_dst")
    check_gradient_sizes(target, dnnl.pooling_backward, images, (5, 5), lambda n: -(-n // 2), **problem)
