"""The attributes of a problem, as oneDNN logs them."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime import problems as p
from dnnl_runtime.dispatch.verbose.tensors import mask_of, strides_of, tag_of
from dnnl_runtime.layout import MemoryDesc

_ARGUMENTS = {
    "src": "src0",
    "weights": "wei",
    "intermediate": "dst",
    "depthwise_weights": "attr_post_op_dw_wei",
}


def attributes(problem: p.Problem) -> str:
    attrs = problem.attrs
    fields = {
        "scratchpad": attrs.scratchpad != "library" and attrs.scratchpad,
        "fpmath": _fpmath(problem),
        "acc-mode": attrs.accumulation != "strict" and attrs.accumulation,
        "rounding-mode": attrs.rounding != "environment" and f"dst:{attrs.rounding}",
        "wrap": attrs.wrap and "1",
        "quantize-src": attrs.quantize_src,
        "deterministic": attrs.deterministic and "1",
        "scales": _quants(problem, attrs.scales),
        "zero-points": _quants(problem, attrs.zero_points),
        "precomputed-reductions": _quants(problem, attrs.precomputed_reductions),
        "post-ops": "+".join(_post_op(op, problem.result.ndims) for op in attrs.post_ops),
        "dropout": attrs.dropout and _dropout(problem, attrs.dropout),
    }
    return " ".join(f"attr-{key}:{value}" for key, value in fields.items() if value)


def _fpmath(problem: p.Problem) -> str:
    """Format the fpmath mode. oneDNN decompresses integer weights only if the mode has the suffix ":true"."""
    src, weights, mode = problem.tensors.get("src"), problem.tensors.get("weights"), problem.attrs.fpmath
    if src and weights and src.dtype.is_float and not weights.dtype.is_float:
        return f"{mode}:true"
    return "" if mode == "strict" else mode


def _quants(problem: p.Problem, quants: Sequence[tuple[str, p.Quant]]) -> str:
    items = []
    for name, quant in sorted(quants, key=lambda pair: not pair[0].startswith("src")):
        argument = _ARGUMENTS.get(name, name.replace("srcs[", "msrc").rstrip("]"))
        if name == "dst" and isinstance(problem, p.ConvolutionDepthwise):
            argument = "attr_post_op_dw_dst"
        fields = (argument, quant.mask, quant.dtype, "x".join(map(str, quant.groups)), quant.mode * quant.is_dynamic)
        items.append(":".join(map(str, fields)).rstrip(":"))
    return "+".join(items)


def _post_op(op: p.PostOp, rank: int) -> str:
    match op:
        case p.EltwiseOp():
            return f"eltwise_{op}"
        case p.SumOp():
            count = 3 if op.dtype else 2 if op.zero_point else op.scale != 1
            return ":".join(["sum", *[f"{op.scale:g}", str(op.zero_point), str(op.dtype)][:count]])
        case p.BinaryOp(algorithm="prelu"):
            return f"prelu:{mask}" if (mask := mask_of(op.operand)) else "prelu"
        case p.BinaryOp() | p.SelectOp():
            return f"binary_{op}:{_operand(op.operand, rank)}"
        case p.DepthwiseOp():
            shows_type = op.weights_dtype == "s8" or op.dst_dtype != "f32"
            return f"dw:k{op.kernel}s{op.stride}p{op.padding}" + f":{op.dst_dtype}" * shows_type
    return str(op)


def _operand(desc: MemoryDesc, rank: int) -> str:
    """Format a post-op's operand. The layout is omitted if it varies along at most one axis."""
    layout = "any" if desc.is_any else f"{tag_of(desc)}:{strides_of(desc)}" * (mask_of(desc).bit_count() > 1)
    policy = mask_of(desc) if desc.ndims == rank else "per_group" + "_oc" * (desc.dims[-1] != 1)
    return f"{desc.dtype}:{policy}:{layout}".rstrip(":")


def _dropout(problem: p.Problem, dropout: p.Dropout) -> str:
    tag = tag_of(problem.arguments[p.DROPOUT_MASK]) if dropout.mask else "undef"
    return f"{tag}:s64:{int(dropout.offset)}:0"
