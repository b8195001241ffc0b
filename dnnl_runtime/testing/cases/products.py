"""Random keywords for the primitives that are made of matrix products."""

from __future__ import annotations

import math

from dnnl_runtime import post
from dnnl_runtime.layout import MemoryDesc, SparseDesc
from dnnl_runtime.problems import Quant
from dnnl_runtime.problems.attention import ATTENTION_SOFTMAXES
from dnnl_runtime.problems.rnn import ACTIVATIONS, DIRECTIONS, GATES, Rnn
from dnnl_runtime.problems.window import MAX_EXTENT
from dnnl_runtime.testing.cases.draw import INT8, NARROW, Draw, Keywords
from dnnl_runtime.testing.cases.scores import score_terms
from dnnl_runtime.testing.cases.windows import geometry, window_axes


def convolution(draw: Draw, *, is_transposed: bool = False) -> Keywords:
    axes, groups = window_axes(draw), draw.choice((1, 1, 1, 2, 3, 17, 17))
    ic, oc = (1, draw.choice((1, 1, 2))) if groups == 17 else (draw.extent(40 // groups), draw.extent(70 // groups))
    sides = [[axis.input for axis in axes], [axis.output for axis in axes]][:: -1 if is_transposed else 1]
    mb, grouped = draw.extent(4) * (not draw.chance(0.02)), [groups] * (groups > 1 or draw.chance(0.1))
    weights = [*grouped, oc, ic, *(axis.kernel for axis in axes)]
    tensors = _product(draw, [mb, groups * ic, *sides[0]], weights, [groups * oc], [mb, groups * oc, *sides[1]])
    return tensors | geometry(axes) | {"algorithm": draw.choice(("direct", "direct", "auto"))}


def deconvolution(draw: Draw) -> Keywords:
    return convolution(draw, is_transposed=True)


def convolution_depthwise(draw: Draw) -> Keywords:
    (mb, height, width), ic, oc, dtype = (draw.extent(9) for _ in range(3)), draw.extent(), draw.extent(), draw.dtype()
    op = post.depthwise(dtype, draw.maybe(0.5, "f32"), draw.near(dtype), 3, draw.choice((1, 2)), 1)
    before, after = ([post.eltwise("relu"), post.prelu(2)][: draw.randint(1, 2) * draw.chance(0.6)] for _ in range(2))
    return {
        "src": draw.input([mb, ic, height, width], dtype, free=True),
        "weights": draw.input([oc, ic, 1, 1], dtype, free=True),
        "bias": draw.maybe(0.5, MemoryDesc([oc])),
        "dst": draw.desc([mb, oc, height, width], dtype, free=True),
        "post_ops": [*before, op, *after],
        "scales": {name: Quant() for name in ("weights", "intermediate", "depthwise_weights") if draw.chance(0.2)},
    }


def inner_product(draw: Draw) -> Keywords:
    mb, oc, image = draw.extent(), draw.extent(130), [n or 1 for n in draw.dims(draw.choice((1, 1, 2, 3)), 300)]
    return _product(draw, [mb, *image], [oc, *image], [oc], [mb, oc])


def _narrow_matmul(draw: Draw) -> Keywords:
    """Draw a matmul as in a quantized language model, with integer weights that have scales for groups of rows."""
    group, dtype, rows = draw.choice((8, 16, 32, 32, 128)), draw.dtype(), draw.choice((1, 2, draw.extent(70)))
    k, n = group * draw.randint(1, 5), 2 * draw.extent(65)
    scales = Quant(3, (group, 1), draw.choice(("f32", "f16", "bf16")), tag=draw.maybe(0.5, "any"))
    zero_points = draw.choice((None, Quant(dtype="u8"), Quant(3, (group, 1), "u8", tag=scales.tag)))
    dst = draw.desc([rows, n], dtype, free=True)
    return draw.attributes(dst) | {
        "src": draw.input([rows, k], dtype, free=True),
        "weights": MemoryDesc([k, n], draw.choice(("u4", "s4", *INT8)), draw.choice(("any", "any", "ba"))),
        "dst": dst,
        "scales": {"weights": scales},
        "zero_points": {"weights": zero_points} if zero_points else {},
        "quantize_src": draw.choice((0, group)),
    }


def matmul(draw: Draw) -> Keywords:
    if draw.training_tag:  # The gradient of a dense layer's weights.
        m, n, k = (31 + draw.extent(most) for most in (257, 257, 1100))
        return {"src": MemoryDesc((m, k), "f32", "ba"), "weights": MemoryDesc((k, n)), "dst": MemoryDesc((m, n))}
    if draw.chance(0.15):
        return _narrow_matmul(draw)
    batch = [draw.extent(3) for _ in range(draw.choice((0, 0, 1, 2)))]
    m, n, k = draw.extent(), draw.extent(130), draw.extent(1100 if draw.chance(0.1) else 130) * (not draw.chance(0.03))
    full = draw.randrange(2)
    left, right = (batch if side == full else draw.broadcast(batch) for side in range(2))
    keywords = _product(draw, [*left, m, k], [*right, k, n], draw.broadcast([*batch, m, n]), [*batch, m, n], *NARROW)
    if not n % 16 and draw.chance(0.3):
        mode = "dynamic_fp" if n % 32 else draw.choice(("dynamic_mx", "dynamic_fp"))
        keywords["scales"]["dst"] = Quant(2 ** (len(batch) + 2) - 1, mode=mode)
        keywords["zero_points"].pop("dst", None)
        keywords |= {
            "dst": MemoryDesc([*batch, m, n], draw.choice(NARROW[:3])),
            "post_ops": [],
            "rounding": "environment",
        }
    if "weights" in keywords["zero_points"] and not keywords["src"].dtype.is_float and draw.chance(0.3):
        keywords["precomputed_reductions"] = {"src": Quant(2 ** (len(batch) + 1) - 1)}
    return keywords


def _experts(draw: Draw) -> Keywords:
    """Draw a mixture of experts in the usual layouts, with groups large enough to get a matmul call each."""
    g, k, n, dtype = draw.randint(2, 4), draw.choice((128, 256)), 2 * draw.randint(33, 65), draw.dtype()
    m, is_narrow = g * draw.randint(64, 80), draw.chance(0.4)
    weights_type = draw.choice(("u4", "s4", *INT8)) if is_narrow else dtype
    by_block = {"weights": Quant(7, (32, 1), "f16", tag=draw.maybe(0.5, "any"))}
    operands = [MemoryDesc(dims) for dims in ([m, 1], [m, n], [1, n], [g, 1, 1], [g, 1, n]) if draw.chance(0.25)]
    return {
        "src": MemoryDesc([m, k], dtype),
        "weights": MemoryDesc([g, k, n], weights_type, draw.choice(("any", "any", "acb", "abc"))),
        "ends": MemoryDesc([g], "s32"),
        "bias": draw.maybe(0.5, MemoryDesc(draw.broadcast([g, n]))),
        "dst": MemoryDesc([m, n], dtype),
        "scales": by_block if is_narrow else draw.maybe(0.3, {"src": Quant(1), "weights": Quant(5)}),
        "post_ops": [post.binary("mul", operand) for operand in operands],
    }


def grouped_matmul(draw: Draw) -> Keywords:
    if draw.chance(0.3):
        return _experts(draw)
    g, m, n, k = draw.extent(9), draw.extent(257), draw.extent(130), draw.extent(1100 if draw.chance(0.2) else 130)
    m, k = (extent * (not draw.chance(0.03)) for extent in (m, k))
    ends, bias = draw.input([g], "s32"), draw.broadcast([g, n])
    if draw.chance(0.3):
        return _product(draw, [m, k], [k, n], bias, [g, m, n], *NARROW) | {"ends": ends}
    keywords = _product(draw, [m, k], [g, k, n], bias, [m, n], *NARROW)
    if draw.chance(0.3):
        by_group = post.binary(draw.choice(("mul", "add")), draw.input([g, 1, draw.choice((1, n))], draw.dtype()))
        keywords["post_ops"].insert(draw.randint(0, len(keywords["post_ops"])), by_group)
    return keywords | {"ends": ends}


def _product(draw: Draw, src: list[int], weights: list[int], bias: list[int], dst: list[int], *narrow: str) -> Keywords:
    dtype = draw.dtype(*INT8)
    is_integer = dtype in INT8
    weights_type = draw.choice(("s8", *INT8)) if is_integer else dtype
    if draw.chance(0.2):
        weights_type = draw.choice((*INT8, *narrow))
    dst_type = draw.choice(("s32", "s32", "f32", "bf16", *INT8)) if is_integer else draw.near(dtype, *INT8)
    tensors = {
        "src": draw.input(src, dtype, free=True),
        "weights": draw.input(weights, weights_type, free=True),
        "dst": draw.desc(dst, dst_type, free=True),
    }
    modes = {"fpmath": "bf16", "accumulation": "relaxed"} if draw.chance(0.05) else {}
    given_bias = draw.maybe(0.5, draw.input(bias, draw.dtype(*["s32"] * is_integer)))
    return tensors | {"bias": given_bias} | draw.attributes(tensors["dst"]) | draw.quantization(tensors) | modes


def sparse_matmul(draw: Draw) -> Keywords:
    (m, k, n), dtype = (draw.extent() for _ in range(3)), draw.dtype(*INT8)
    dims, name = {"src": (m, k), "weights": (k, n)}, draw.choice(("src", "src", "weights"))
    keywords: Keywords = {each: draw.input(shape, dtype) for each, shape in dims.items()}
    keywords[name] = SparseDesc(
        dims[name], dtype, draw.choice(("csr", "coo")), nnz=math.prod(dims[name]) // draw.choice((2, 9))
    )
    dst = draw.desc((m, n), dtype if dtype not in INT8 else "s32", free=True)
    return keywords | {"dst": dst, "bias": draw.maybe(0.3, MemoryDesc((1, n)))} | draw.attributes(dst)


def attention(draw: Draw) -> Keywords:
    batch, shared, dtype = draw.extent(2), draw.extent(3), draw.dtype(*INT8)
    heads, queries, keys = shared * draw.extent(3), draw.extent(130), draw.extent(257) * (not draw.chance(0.02))
    queries = 1 if queries % 5 == 2 else queries  # As in generating text.
    depth, width, real = draw.extent(64), draw.extent(64), dtype if dtype not in INT8 else "f32"
    pairs = [1 if draw.chance(0.1) else batch, shared, keys]
    tensors = {"query": draw.input([batch, heads, queries, depth], real)}
    tensors |= {"key": draw.input([*pairs, depth], dtype), "value": draw.input([*pairs, width], dtype)}
    mask = draw.input(draw.broadcast([batch, heads, queries, keys]), draw.choice((real, "boolean")))
    dst = draw.desc([batch, heads, queries, width], draw.near(real), free=True)
    quantized = {name: draw.quant(tensors[name].dims) for name in ("key", "value") if dtype in INT8}
    keywords: Keywords = {"dst": dst, "mask": draw.maybe(0.4, mask), "scale": draw.maybe(0.3, 0.2), "scales": quantized}
    keywords |= {
        "causal": draw.maybe(0.5, draw.choice(("top_left", "bottom_right"))),
        "zero_points": quantized if dtype == "u8" else {},
        "softmax": draw.maybe(0.3, draw.choice(ATTENTION_SOFTMAXES)),
    }
    if keywords["causal"] and draw.chance(0.4):
        keywords["window"] = draw.choice((draw.extent(130), draw.extent(130), MAX_EXTENT))
    if draw.chance(0.4):
        keywords |= score_terms(draw, [batch, heads, queries, keys])
    if draw.chance(0.25):
        keywords["lengths"] = draw.input([batch], "s32")
    elif "score_terms" not in keywords and draw.chance(0.25):
        keywords["prop_kind"] = "forward_training"
    return tensors | keywords | (draw.attributes(dst) if draw.chance(0.3) else {})


def trainable_attention(keywords: Keywords) -> Keywords:
    """Drop the keywords that attention's backward pass does not support."""
    return {name: value for name, value in keywords.items() if not name.startswith(("score_", "lengths", "softmax"))}


def rnn(draw: Draw) -> Keywords:
    """Draw a recurrent layer. The extra key "cell" names its cell."""
    cell, dtype = draw.choice(("lstm", *GATES)), draw.dtype(*INT8)
    is_attentional, is_integer = cell.endswith("augru"), dtype in INT8
    direction, layers = ("left2right", 1) if is_attentional else (draw.choice(DIRECTIONS), draw.choice((1, 1, 2, 3)))
    steps, batch, hidden = draw.extent(5) * (not draw.chance(0.02)), draw.extent(9), draw.extent(33)
    projects = cell == "lstm" and draw.chance(0.4)
    state = draw.extent(33) if projects else hidden
    width = state if layers > 1 else draw.extent(33)
    first = draw.extent(33) if steps == 1 and "gru" not in cell and draw.chance(0.5) else state
    stack, gates = [layers, 2 if direction.startswith("bi") else 1], GATES[cell]
    real, weights = ("f32", "s8") if is_integer else (dtype, dtype)
    keywords: Keywords = {
        "src_layer": draw.input([steps, batch, width], dtype),
        "weights_layer": draw.input([*stack, width, gates, hidden], weights, free=True),
        "weights_iter": draw.input([*stack, first, gates, hidden], weights, free=True),
        "bias": draw.maybe(0.8, draw.input([*stack, gates + cell.startswith("lbr"), hidden], real)),
        "src_iter": draw.maybe(0.6, draw.input([*stack, batch, first], draw.choice((dtype, real)))),
        "dst_layer": draw.desc(
            [steps, batch, state * (1 + direction.endswith("concat"))], draw.choice((dtype, real)), free=True
        ),
        "dst_iter": draw.maybe(0.6, draw.desc([*stack, batch, state], draw.choice((dtype, real)))),
    }
    if cell == "lstm":
        keywords["src_iter_c"], keywords["dst_iter_c"] = (
            draw.maybe(0.6, draw.desc([*stack, batch, hidden], real)) for _ in range(2)
        )
        keywords["weights_peephole"] = draw.maybe(0.4, draw.input([*stack, 3, hidden], "f32"))
        keywords["weights_projection"] = draw.input([*stack, hidden, state], weights) if projects else None
    if cell == "vanilla_rnn":
        keywords |= {"activation": draw.choice(ACTIVATIONS), "alpha": 0.25}
    if is_attentional:
        keywords["attention"] = draw.input([steps, batch, 1], real)
    if is_integer:
        scales = {name: Quant(draw.choice((0, 24))) for name in ("weights_layer", "weights_iter")}
        scales |= {"src_layer": Quant()} | ({"weights_projection": Quant(8)} if projects else {})
        keywords |= {"scales": scales, "zero_points": {"src_layer": Quant()} if dtype == "u8" else {}}
    prop_kind = "forward_training" if not is_integer and draw.chance(0.4) else "forward_inference"
    return keywords | {"cell": cell, "direction": direction, "prop_kind": prop_kind}


def rnn_variants(draw: Draw, keywords: Keywords, problem: Rnn) -> Keywords:
    """Add some inference-only options to a layer: lengths, other activations, a clip and coupled gates."""
    keywords = dict(keywords)
    if problem.first_state == problem.state:
        keywords["lengths"] = draw.maybe(0.5, draw.input([problem.batch], "s32"))
    if draw.chance(0.5):  # These are bounded and continuous, so errors do not grow from step to step.
        functions = ("logistic", "tanh", "softsign", ("hardsigmoid", 0.2, 0.5), ("scaled_tanh", 0.75, 1.25))
        keywords |= {"activation": None, "activations": [draw.choice(functions) for _ in problem.functions]}
    return keywords | {"clip": draw.maybe(0.3, 0.75), "couples_gates": problem.cell == "lstm" and draw.chance(0.3)}
