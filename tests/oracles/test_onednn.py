"""The reference against oneDNN itself. `make test-onednn` installs the library and runs this."""

import ctypes
import os
import re

import numpy as np
import pytest
from oracles.passes import FORWARD_KINDS, assert_agree, bare_passes, solved
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import Quant, post
from dnnl_runtime import plugin as p
from dnnl_runtime.api.primitive_desc import problem_of, select
from dnnl_runtime.dispatch import Overrides
from dnnl_runtime.testing import reference, reference_only
from dnnl_runtime.testing.data import filled, random_inputs, seeded

try:
    ctypes.CDLL("libdnnl.so.3")
except OSError:
    if os.environ.get("DNNL_REQUIRE_ONEDNN"):
        raise
    pytest.skip("libdnnl.so.3 is not on the library path", allow_module_level=True)

from benchmarks import onednn

CASES = int(os.environ.get("DNNL_TEST_CASES", 100))
OURS_ALONE = ("arg_reduction", "attention", "copy", "gather", "pad", "scan", "scatter", "sparse_reorder", "top_k")
OUR_FUNCTIONS = ("ceil", "cos", "erf", "expm1", "floor", "log1p", "sign", "sin", "trunc")
OUR_BINARY = ("fmod", "mod", "pow", "trunc_div")
TOLERANCE = 1e-4


def is_faulty_in_onednn(problem):
    """The gradients on which it disagrees with finite differences of its own forward pass; see docs/conformance.md."""
    if isinstance(problem, p.RnnBackward):
        return problem.cell.endswith("augru") or not problem.diff_src_iter
    if isinstance(problem, p.PreluBackward):
        return problem.src.dims[:2] == problem.weights.dims[:2] and problem.src.dims != problem.weights.dims
    return isinstance(problem, p.LayerNormalizationBackward) and problem.is_rms


def is_beyond_onednn(problem):
    overruns_its_heap = problem.kind == "group_normalization" and problem.src.ndims == 2
    ours_alone = {"eltwise": OUR_FUNCTIONS, "binary": OUR_BINARY}.get(problem.kind, ())
    is_unknown = bool(ours_alone) and getattr(problem, "function", problem).algorithm in ours_alone
    return overruns_its_heap or is_unknown or not all(desc.size for desc in problem.tensors.values())


def acceptable(keywords):
    """oneDNN's recurrent layers need a bias, and h and c together."""
    if "weights_layer" in keywords:
        *stack, _, gates, hidden = keywords["weights_layer"].dims
        for side in ("src", "dst") if gates == 4 else ():
            h = keywords[f"{side}_iter"]
            keywords[f"{side}_iter_c"] = h and md((*h.dims[:3], hidden))
        keywords["bias"] = keywords["bias"] or (md((*stack, gates, hidden)) if gates != 3 else None)
    return keywords


def peer_of(problem, values, hint=None):
    if isinstance(problem, p.ConvolutionPass | p.ConvolutionDepthwise):  # Its row-major 1x1 kernel is wrong for some.
        problem = problem.map_descs(lambda desc: md(desc.dims, "any", desc.dtype) if desc.ndims > 2 else desc)
    return onednn.Peer(problem, values, hint)


@pytest.mark.parametrize("kind", [kind for kind in FORWARD_KINDS if kind not in OURS_ALONE])
def test_every_pass_agrees(kind):
    compared = {}
    for number in range(CASES):
        passes, hint = bare_passes(kind, number, "f32", acceptable), None
        if is_beyond_onednn(passes[0]):
            continue
        for problem, values, ours in solved(passes):
            compared.setdefault(problem.kind, 0)
            try:
                peer = peer_of(problem, values, hint)
            except onednn.Refused:
                break
            hint, theirs = hint or peer, peer.results()
            compared[problem.kind] += 1
            if is_faulty_in_onednn(problem):
                assert_are_gradients(passes[0], problem, values, ours)
                continue
            for name, array in theirs.items():
                assert_agree(ours[name], array, TOLERANCE, f"{name} of case {number}, {problem}")
    assert min(compared.values()) >= CASES // 4, compared


def assert_are_gradients(ahead, problem, values, gradients):
    """Along a random direction, they predict how oneDNN's own forward pass changes."""
    if getattr(problem, "use_global_stats", False) or "relu" in str(getattr(problem, "activation", "")):
        return  # Constant statistics are no function of src, and a kink spoils a difference.
    for name, gradient in gradients.items():
        varied = name.removeprefix("diff_")
        direction = seeded(name).standard_normal(gradient.shape) * np.minimum(np.abs(values[varied]), 1)

        def loss(step, varied=varied, direction=direction):
            results = peer_of(ahead, values | {varied: values[varied] + step * direction}).results()
            return sum(
                np.vdot(results[each].astype(float), values[f"diff_{each}"])
                for each in results
                if f"diff_{each}" in problem.tensors
            )

        terms = (gradient - (values[name] if name in problem.updated_names else 0)) * direction
        assert (loss(5e-3) - loss(-5e-3)) / 1e-2 == pytest.approx(
            terms.sum(), abs=0.02 * np.linalg.norm(terms) + 2e-3
        ), name


def int8(dims, dtype="s8", tag=None):
    return md(dims, tag, dtype)


IMAGE, FILTERS = int8((2, 8, 7, 6), "u8", "any"), int8((2, 6, 4, 3, 3), tag="any")
ROWS = md((6, 64))
PER_TENSOR = {"src": Quant(), "dst": Quant()}
SEQUENCE = {
    "src_layer": int8((3, 4, 16), "u8"),
    "weights_layer": int8((2, 1, 16, 4, 16)),
    "weights_iter": int8((2, 1, 16, 4, 16)),
    "bias": md((2, 1, 4, 16)),
    "scales": {"src_layer": Quant(), "weights_layer": Quant(24), "weights_iter": Quant(24)},
    "zero_points": {"src_layer": Quant()},
}
ATTRIBUTES = {
    "int8 convolution": (
        dnnl.convolution_forward,
        IMAGE,
        FILTERS,
        int8((2, 12, 7, 6), tag="any"),
        {"bias": md((12,)), "padding": 1, "scales": PER_TENSOR | {"weights": Quant(3)}}
        | {"zero_points": {"src": Quant(2), "dst": Quant()}},
    ),
    "int8 deconvolution": (
        dnnl.deconvolution_forward,
        IMAGE,
        FILTERS,
        {"strides": 2, "scales": {"weights": Quant(3)}, "zero_points": {"src": Quant()}},
    ),
    "int8 inner product": (
        dnnl.inner_product_forward,
        int8((5, 40), "u8"),
        int8((7, 40)),
        {"scales": {"src": Quant(), "weights": Quant(1)}},
    ),
    "int8 matmul with a sum of another type": (
        dnnl.matmul,
        int8((6, 64)),
        int8((64, 9)),
        int8((6, 9), "u8"),
        {"post_ops": [post.sum(0.5, 3, "s8")], "zero_points": {"weights": Quant()}},
    ),
    "grouped scales": (
        dnnl.matmul,
        int8((6, 64)),
        int8((64, 10)),
        {"scales": {"src": Quant(3, (1, 32)), "weights": Quant(3, (32, 1))}},
    ),
    "4-bit weights": (
        dnnl.matmul,
        ROWS,
        int8((64, 10), "u4"),
        {"scales": {"weights": Quant(3, (32, 1))}, "zero_points": {"weights": Quant(3, (32, 1), "u8")}},
    ),
    "mx scales": (
        dnnl.matmul,
        ROWS,
        md((64, 32)),
        md((6, 32), dtype="f4_e2m1"),
        {"scales": {"dst": Quant(3, mode="dynamic_mx")}},
    ),
    "fp scales": (
        dnnl.matmul,
        ROWS,
        md((64, 32)),
        md((6, 32), dtype="f4_e2m1"),
        {"scales": {"dst": Quant(3, mode="dynamic_fp")}},
    ),
    "post-ops": (
        dnnl.convolution_forward,
        md((2, 4, 5, 5)),
        md((6, 4, 3, 3)),
        {"post_ops": [post.sum(2), post.prelu(14), post.binary("max", md((1, 6, 1, 1))), post.eltwise("swish")]},
    ),
    "select post-op": (dnnl.matmul, ROWS, md((64, 9)), {"post_ops": [post.select(md((6, 9)), int8((6, 9)))]}),
    "post-ops around a depthwise one": (
        dnnl.convolution_forward,
        md((1, 16, 9, 9), "any"),
        md((32, 16, 1, 1), "any"),
        {"post_ops": [post.eltwise("relu"), post.depthwise(bias_dtype="f32", stride=2), post.eltwise("abs")]},
    ),
    "dropout": (dnnl.matmul, ROWS, md((64, 33)), md((6, 33)), {"dropout": dnnl.Dropout(mask=True, offset=True)}),
    "softmax scales": (dnnl.softmax_forward, int8((6, 20)), md((6, 20)), {"axis": 1, "scales": PER_TENSOR}),
    "layer norm scales": (
        dnnl.layer_normalization_forward,
        int8((6, 20)),
        md((6, 20)),
        {"use_shift": True, "scales": PER_TENSOR},
    ),
    "group norm scales": (
        dnnl.group_normalization_forward,
        int8((2, 6, 9), tag="nwc"),
        int8((2, 6, 9), tag="nwc"),
        {"groups": 3, "use_shift": True, "scales": PER_TENSOR},
    ),
    "binary scales": (
        dnnl.binary,
        int8((6, 20)),
        int8((1, 20), "u8"),
        md((6, 20)),
        {"algorithm": "add", "scales": {"src0": Quant(), "src1": Quant()}},
    ),
    "concat scales": (
        dnnl.concat,
        [int8((6, 3)), int8((6, 5))],
        md((6, 8)),
        {"axis": 1, "scales": {"srcs[1]": Quant()}},
    ),
    "quantizing reorder": (
        dnnl.reorder,
        ROWS,
        int8((6, 64), "u8", "ba"),
        {"scales": {"src": Quant(2), "dst": Quant(2)}, "zero_points": {"dst": Quant()}, "post_ops": [post.sum(0.5)]},
    ),
    "int8 pooling": (
        dnnl.pooling_forward,
        int8((2, 5, 9, 9), tag="nhwc"),
        {"kernel": 3, "padding": 1, "algorithm": "avg_include_padding"},
    ),
    "int8 lstm": (dnnl.lstm_forward, SEQUENCE),
    **{
        f"reorder to {dtype}": (dnnl.reorder, md((64, 64)), md((64, 64), dtype=dtype), {})
        for dtype in ("bf16", "f16", "f8_e5m2", "f8_e4m3", "f4_e2m1", "s32", "s8", "s4", "u4")
    },
}


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_attributes_and_types_agree(name):
    function, *descs, keywords = ATTRIBUTES[name]
    with reference_only():
        pd = function("cpu", *descs, **keywords)
    problem = problem_of(pd)
    values = random_inputs(problem, exact=not name.startswith("reorder"))
    if "lstm" in name:
        values["scales[weights_iter]"] = values["scales[weights_layer]"]
    if name.startswith("reorder to f8"):  # oneDNN rounds twice, by way of f16.
        values["src"] = values["src"].astype(np.float16).astype(np.float32)
    ours = reference.outputs(problem, values)
    for output, array in onednn.Peer(problem, values).results().items():
        assert_agree(ours[output], array, 1e-5, output)


@pytest.fixture
def compare_logs(capfd):
    """Asserts that the exec lines agree in the fields that do not depend on who runs the problem."""

    def fields(line):
        _, kind, _, prop_kind, tensors, attributes, auxiliary, shape, _ = line.split(",exec,")[1].split(",")
        types = [tensor.split(":")[:2] for tensor in tensors.split()]
        return kind, prop_kind, types, sorted(re.split("[ +]", attributes)), auxiliary, shape

    def logged(run):
        capfd.readouterr()
        run()
        return [fields(line) for line in capfd.readouterr().out.splitlines() if ",exec," in line]

    def compare(peer, problem):
        """The peer logs reorders of its own too. oneDNN shows the algorithm that "auto" became."""
        problem = problem.replace(algorithm="direct") if isinstance(problem, p.ConvolutionPass) else problem
        problem = problem.replace(inf_as_zero=False) if isinstance(problem, p.Softmax) else problem
        pd = select(problem, dnnl.Engine("cpu"), Overrides.of("reference:*"))
        launches = dnnl.Primitive(pd).bind({name: zeros(desc) for name, desc in pd.arguments.items()})
        (ours,) = logged(lambda: dnnl.Stream().submit(launches))
        assert ours in logged(peer.results)

    def zeros(desc):
        return filled(desc, dnnl.Engine("cpu"), np.zeros(desc.dims, desc.dtype.numpy))

    for level in (1, 0):
        ctypes.CDLL("libdnnl.so.3").dnnl_set_verbose(level)
        dnnl.set_verbose(level)
        if level:
            yield compare


@pytest.mark.parametrize("kind", [kind for kind in FORWARD_KINDS if kind not in OURS_ALONE])
def test_verbose_lines_agree(compare_logs, kind):
    compared = 0
    for number in range(8):
        passes, hint = bare_passes(kind, number, "f32", acceptable), None
        if is_beyond_onednn(passes[0]):
            continue
        for problem, values, _ in solved(passes):
            try:
                peer = peer_of(problem, values, hint)
            except onednn.Refused:
                break
            hint, compared = hint or peer, compared + 1
            compare_logs(peer, problem)
    assert compared


@pytest.mark.parametrize("name", [name for name in ATTRIBUTES if name != "int8 lstm"])
def test_verbose_attributes_agree(compare_logs, name):
    """A recurrent layer of oneDNN logs the values of its scales, which ours get at execution."""
    function, *descs, keywords = ATTRIBUTES[name]
    problem = problem_of(function("cpu", *descs, **keywords))
    compare_logs(onednn.Peer(problem, random_inputs(problem)), problem)
