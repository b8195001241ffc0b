"""One of our problems as oneDNN's primitive descriptor."""

from __future__ import annotations

import ctypes
from ctypes import c_int64, c_void_p
from typing import Any

import numpy as np

from benchmarks.onednn.library import ENGINE, Refused, call, constants, create, data_type, desc, dims
from dnnl_runtime import plugin as p

_NUMBERS = {
    "src": 1,
    "src0": 1,
    "src1": 2,
    "src2": 3,
    "addend": 2,
    "dst": 17,
    "weights": 33,
    "bias": 41,
    "src_layer": 1,
    "src_iter": 2,
    "src_iter_c": 3,
    "attention": 4,
    "dst_layer": 17,
    "dst_iter": 18,
    "dst_iter_c": 19,
    "weights_layer": 33,
    "weights_iter": 34,
    "weights_peephole": 35,
    "weights_projection": 36,
    "mean": 49,
    "variance": 50,
    "scale": 51,
    "shift": 52,
    "workspace": 64,
    "diff_scale": 255,
    "diff_shift": 256,
    "dropout[offset]": 507,
    "rounding_seed": 508,
    "dropout[mask]": 509,
    "dropout[probability]": 510,
    "dropout[seed]": 511,
    "depthwise_weights": 16384 + 33,
    "depthwise_bias": 16384 + 41,
}
_GROUPS = {"scales": 4096, "zero_points": 8192, "precomputed_reductions": 512}
_QUANTIZATION_MODES = {"static": 1, "dynamic_mx": 2, "dynamic_fp": 3}


def argument_number(problem: p.Problem, name: str) -> int:
    if name in _NUMBERS:
        return _NUMBERS[name]
    if name.startswith("diff_"):
        return 128 + _NUMBERS[name.removeprefix("diff_")]
    group, _, key = name.removesuffix("]").partition("[")
    if group == "srcs":
        return 1024 + int(key)
    if group in _GROUPS:
        return _GROUPS[group] | argument_number(problem, key)
    position, _, part = key.partition("][")
    is_prelu = str(problem.attrs.post_ops[int(position)]) == "prelu"
    return 32768 * (int(position) + 1) | (33 if is_prelu else 2 + int(part or 0))


def describe(problem: Any, inputs: dict[str, np.ndarray], ahead: Any, hint: c_void_p | None) -> c_void_p:
    """A backward pass needs the forward problem and its descriptor."""
    function, arguments = _arguments(problem, ahead)
    attributes = _attributes(problem, inputs)
    if isinstance(problem, p.Reorder):
        return create("reorder_primitive_desc_create", desc(problem.src), ENGINE, desc(problem.dst), ENGINE, attributes)
    name = f"{function}_primitive_desc_create" + "_v2" * (function.startswith(("binary", "layer_normalization")))
    return create(name, ENGINE, *arguments, *[hint] * bool(ahead), attributes)


def _arguments(problem: Any, ahead: Any) -> tuple[str, list[object]]:
    def descs(names: str) -> list[object]:
        return [desc(getattr(problem, name, None) or getattr(ahead, name, None)) for name in names.split()]

    def algorithm(family: str, name: str | None = None) -> int:
        return constants("alg_kind")[f"{family}_{name or problem.algorithm}"]

    kind = problem.kind.removesuffix("_depthwise")
    function = kind if ahead else f"{kind}_forward"
    prop = [] if ahead else [constants("prop_kind")[getattr(problem, "prop_kind", "forward_inference")]]
    data = "diff_src diff_dst" if ahead else "src dst"
    products = {"data": "diff_src weights diff_dst", "weights": "src diff_weights diff_bias diff_dst"}
    product = descs(products[kind.rpartition("_")[2]] if kind.endswith(tuple(products)) else "src weights bias dst")
    axes = getattr(problem, "axes", ())
    match problem:
        case p.ConvolutionPass():
            family = "deconvolution" if problem.is_transposed else "convolution"
            name = "direct" if problem.is_transposed else problem.algorithm
            return function, [*prop, algorithm(family, name), *product, *_window(axes)]
        case p.ConvolutionDepthwise():
            product[-1] = desc(problem.intermediate)
            return function, [*prop, algorithm("convolution", "direct"), *product, *_window(axes)]
        case p.InnerProductPass():
            return function, [*prop, *product]
        case p.Matmul() | p.SparseMatmul():
            return "matmul", product
        case p.Pooling() | p.PoolingBackward():
            strides, *rest = _window(axes)
            return function, [*prop, algorithm("pooling"), *descs(data), strides, dims([a.kernel for a in axes]), *rest]
        case p.Eltwise() | p.EltwiseBackward():
            name, alpha, beta = problem.keywords.values()
            read = "" if not ahead else " dst" if problem.use_dst else " src"
            return function, [*prop, algorithm("eltwise", name), *descs(data + read), alpha, beta]
        case p.Softmax() | p.SoftmaxBackward():
            return function, [*prop, algorithm("softmax"), *descs(data + " dst" * bool(ahead)), problem.axis]
        case p.Binary() | p.Select():
            return "binary", [
                algorithm("binary", getattr(problem, "algorithm", "select")),
                *descs("src0 src1 src2 dst"),
            ]
        case p.Prelu() | p.PreluBackward():
            return function, [
                *prop,
                *descs("src weights diff_src diff_weights diff_dst" if ahead else "src weights dst"),
            ]
        case p.Shuffle() | p.ShuffleBackward():
            return function, [*prop, *descs(data), problem.axis, c_int64(problem.group_size)]
        case p.LrnPass():
            shape = [c_int64(problem.local_size), problem.alpha, problem.beta, problem.k]
            return function, [*prop, algorithm("lrn"), *descs(data + " src" * bool(ahead)), *shape]
        case p.Resampling() | p.ResamplingBackward():
            return function, [*prop, algorithm("resampling"), None, *descs(data)]
        case p.Reduction():
            return kind, [algorithm("reduction"), *descs(data), problem.p, problem.epsilon]
        case p.Sum() | p.Concat():
            count = len(problem.srcs)
            how = (ctypes.c_float * count)(*problem.factors) if isinstance(problem, p.Sum) else problem.axis
            return kind, [desc(problem.dst), count, how, (c_void_p * count)(*map(desc, problem.srcs))]
        case p.NormalizationPass():
            prop = prop or [constants("prop_kind")["backward"]]
            return function, [
                *prop,
                *descs(data + " src" * bool(ahead)),
                *_normalization(ahead or problem, bool(ahead)),
            ]
        case p.RnnPass():
            return _rnn(problem, ahead)
        case p.Reorder():
            return kind, []
    raise Refused(f"oneDNN has no {kind}")


def _window(axes: tuple[p.WindowAxis, ...]) -> list[object]:
    return [dims(column) for column in zip(*((a.stride, a.dilation - 1, a.before, a.after) for a in axes), strict=True)]


def _normalization(ahead: p.Normalization, is_backward: bool) -> list[object]:
    keywords = ahead.keywords
    bits = ("use_global_stats", "use_scale", "use_shift", "fuse_norm_relu", "fuse_norm_add_relu", "rms_norm")
    flags = sum(1 << bit for bit, name in enumerate(bits) if keywords.get(name))
    types = [data_type(keywords["scale_shift_dtype"])] * (1 + is_backward)
    own = {"batch": [], "layer": [desc(ahead.variance), *types], "group": [c_int64(ahead.groups)]}[ahead.over]
    return [*own, ahead.epsilon, flags]


def _rnn(problem: Any, ahead: Any) -> tuple[str, list[object]]:
    first, is_lstm = ahead or problem, problem.cell == "lstm"
    inputs = ["src_layer", "src_iter", *["src_iter_c"] * is_lstm, *["attention"] * bool(problem.attention)]
    weights = ["weights_layer", "weights_iter", *["weights_peephole", "weights_projection"] * is_lstm, "bias"]
    names = [*inputs, *weights, "dst_layer", "dst_iter", *["dst_iter_c"] * is_lstm]
    ours = [getattr(first, name) for name in names] + [getattr(problem, f"diff_{name}") for name in names if ahead]
    # Each direction has a layout of weights that it insists on.
    tensors = [desc(each and type(each)(each.dims, each.dtype, "any")) for each in ours]
    direction = problem.direction if problem.directions == 2 else f"unidirectional_{problem.direction}"
    head = [constants("prop_kind")["backward" if ahead else problem.prop_kind]]
    flags: list[object] = [int(bool(ahead) and problem.overwrites)]
    if activation := problem.activation:
        head.append(constants("alg_kind")[f"eltwise_{activation.algorithm}"])
        flags += [activation.alpha, activation.beta]
    function = f"{problem.cell}_{'backward' if ahead else 'forward'}"
    return function, [*head, constants("rnn_direction")[direction], *tensors, *flags]


def _attributes(problem: p.Problem, inputs: dict[str, np.ndarray]) -> c_void_p:
    attrs, handle = problem.attrs, create("primitive_attr_create")
    if isinstance(problem, p.Rnn):
        _rnn_quantization(problem, inputs, handle)
        return handle
    for group in _GROUPS:
        for name, quant in getattr(attrs, group):
            shape = (
                argument_number(problem, name),
                quant.mask,
                len(quant.groups),
                dims(quant.groups),
                data_type(quant.dtype),
            )
            mode = (0, _QUANTIZATION_MODES[quant.mode]) if group == "scales" else ()
            call(f"primitive_attr_set_{group}{'_v3' * bool(mode)}", handle, *shape, *mode)
    if attrs.dropout:
        mask = desc(problem.arguments.get(p.DROPOUT_MASK))
        call("primitive_attr_set_dropout_v2", handle, mask, data_type("s64"), int(attrs.dropout.offset), 0)
    if attrs.rounding == "stochastic":
        call("primitive_attr_set_rounding", handle, argument_number(problem, problem.result_name), 1)
    if p.Feature.SCALES in problem.features and "weights" in problem.tensors and problem.tensors["src"].dtype.is_float:
        call("primitive_attr_set_fpmath_mode_v2", handle, 0, 1)  # Strict, and applied to integer weights.
    call("primitive_attr_set_post_ops", handle, _post_ops(attrs.post_ops))
    return handle


def _post_ops(post_ops: tuple[p.PostOp, ...]) -> c_void_p:
    chain, algorithms = create("post_ops_create"), constants("alg_kind")
    for op in post_ops:
        match op:
            case p.EltwiseOp():
                call("post_ops_append_eltwise", chain, algorithms[f"eltwise_{op.algorithm}"], op.alpha, op.beta)
            case p.SumOp():
                call("post_ops_append_sum", chain, op.scale, op.zero_point, data_type(op.dtype))
            case p.BinaryOp(algorithm="prelu"):
                call("post_ops_append_prelu", chain, sum(1 << axis for axis, n in enumerate(op.operand.dims) if n > 1))
            case p.BinaryOp():
                call("post_ops_append_binary", chain, algorithms[f"binary_{op.algorithm}"], desc(op.operand))
            case p.SelectOp():
                call(
                    "post_ops_append_binary_v2",
                    chain,
                    algorithms["binary_select"],
                    desc(op.operand),
                    desc(op.condition),
                )
            case p.DepthwiseOp():
                types = map(data_type, (op.weights_dtype, op.bias_dtype, op.dst_dtype))
                call("post_ops_append_dw", chain, *types, *map(c_int64, (op.kernel, op.stride, op.padding)))
    return chain


def _rnn_quantization(problem: p.Rnn, inputs: dict[str, np.ndarray], handle: c_void_p) -> None:
    """oneDNN takes the values now, as q = scale * x + shift, and the same ones for both weights."""
    if quant := problem.attrs.scale("weights_layer"):
        shift = float(inputs.get("zero_points[src_layer]", np.zeros(1)).item())
        call("primitive_attr_set_rnn_data_qparams", handle, 1 / float(inputs["scales[src_layer]"].item()), shift)
        scales = 1 / inputs["scales[weights_layer]"].ravel()
        array = (ctypes.c_float * scales.size)(*scales)
        call("primitive_attr_set_rnn_weights_qparams", handle, c_int64(scales.size), quant.mask, array)
