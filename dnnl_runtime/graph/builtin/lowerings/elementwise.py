"""Ops in which each output element depends on one element of each input."""

from __future__ import annotations

import numpy as np

from dnnl_runtime import api
from dnnl_runtime.graph.builtin.functions import BINARY, DEQUANTIZE, QUANTIZE, UNARY
from dnnl_runtime.graph.builtin.lowerings.quantized import Quantized
from dnnl_runtime.graph.builtin.requests import BinaryLink, CastLink
from dnnl_runtime.graph.builtin.site import Lowering, Site
from dnnl_runtime.graph.builtin.values import Value
from dnnl_runtime.graph.layouts import dense, retyped, unplaced
from dnnl_runtime.graph.schemas import SCHEMAS
from dnnl_runtime.graph.schemas.base import channel_axis
from dnnl_runtime.graph.schemas.elementwise import slope_dims
from dnnl_runtime.graph.symbols import fixed, same
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import Dropout
from dnnl_runtime.problems.algorithms import USE_DST
from dnnl_runtime.problems.attributes import DROPOUT_MASK, DROPOUT_OFFSET, DROPOUT_PROBABILITY, DROPOUT_SEED


def _elementwise(site: Site) -> Value:
    position = int(site.op.kind == "Select")
    return site.through(site.inputs[position], [*site.links(site.op, site.op.inputs[position]), *site.chain()])


def _cast(site: Site) -> Value:
    (src,), chain = site.inputs, site.chain()
    return site.through(src, chain if site.op.inputs[0].dtype == site.own_dtype else [CastLink(site.op), *chain])


def _unary(site: Site) -> Value:
    (src,) = site.inputs
    if src.dtype.is_float:
        return _elementwise(site)
    if not site.own_dtype.is_float and (exact := _on_integers(site, src)):
        return exact
    real = site.cast(
        src, DataType.f64 if src.dtype.bits > 8 and site.own_dtype not in ("f32", "f16", "bf16") else DataType.f32
    )
    return site.through(real, [*site.links(site.op, site.op.inputs[0]), *site.chain()])


def _on_integers(site: Site, src: Value) -> Value | None:
    """By binary primitives, which are exact where eltwise would round to f32."""
    dtype = DataType.s64 if "s64" in (src.dtype, site.dtype) else DataType.s32
    limits = np.iinfo(dtype.numpy)

    def number(value: float) -> Value:
        return site.literal(round(min(max(value, limits.min), limits.max)), dtype).at_rank(site.rank)

    def apply(algorithm: str, a: Value, b: Value) -> Value:
        return site.through(a, [BinaryLink(site.op, algorithm, (b.compact(),))])

    def first(algorithm: str, operand: float) -> Value:
        """Of two steps, between which nothing may be converted."""
        if site.dtype == src.dtype:
            return apply(algorithm, src, number(operand))
        inputs = {"src0": src, "src1": number(operand)}
        return site.call(api.binary, inputs, {"dst": unplaced(site.dims, dtype)}, algorithm=algorithm)[0]

    match site.op.kind:
        case "Ceil" | "Floor" | "Round" | "Trunc":
            return src
        case "Abs":
            return apply("max", first("mul", -1), src)
        case "Square":
            return apply("mul", src, src)
        case "ReLU":
            return apply("max", src, number(0))
        case "Clamp" | "Sign":
            return apply("min", first("max", site.attrs.get("min", -1)), number(site.attrs.get("max", 1)))
    return None


def _squared_difference(site: Site) -> Value:
    if site.own_dtype.is_float or any(value.dtype.is_float for value in site.inputs):
        return _elementwise(site)
    a, b = (value.at_rank(site.rank) for value in site.inputs)
    (gap,) = site.call(api.binary, {"src0": a, "src1": b}, {"dst": unplaced(site.dims, DataType.s64)}, algorithm="sub")
    return site.run(api.binary, {"src0": gap, "src1": gap}, algorithm="mul")


def _dequantize(site: Site) -> Value:
    src, parameters, quantized = site.inputs[0], site.quantization(site.op), Quantized()
    if src.dtype.is_float and parameters[1:]:  # Only integers have zero points as an attribute.
        links = [BinaryLink(site.op, "sub", (parameters[1],)), BinaryLink(site.op, "mul", (parameters[0],))]
        return site.through(site.cast(src, DataType.f32), [*links, *site.chain()])
    for keyword, values in zip(("scales", "zero_points"), parameters, strict=False):
        quantized.add(keyword, "src", src, values)
    inputs, dst = {"src": src, **quantized.inputs}, retyped(src.layout, site.dtype)
    return site.call(api.reorder, inputs, {"dst": dst}, chain=site.chain(), **quantized.keywords)[0]


def _gradient(site: Site) -> Value:
    (data, diff_dst), use_dst = site.inputs, site.attrs.get("use_dst", False)
    function = UNARY[site.op.kind.removesuffix("Backward")](site.attrs)
    algorithm = "clip_v2" if function.algorithm == "clip" and use_dst else function.algorithm
    inputs, outputs = (
        {"diff_dst": diff_dst, "dst" if use_dst else "src": data},
        {"diff_src": unplaced(site.dims, site.dtype)},
    )
    keywords = vars(function) | {"algorithm": algorithm + USE_DST * use_dst}
    return site.call(api.eltwise_backward, inputs, outputs, **keywords)[0]


def _bias_gradient(site: Site) -> Value:
    (diff_dst,) = site.inputs
    channels = channel_axis(site.attrs, diff_dst.ndims)
    dims = tuple(dim if axis == channels else 1 for axis, dim in enumerate(diff_dst.dims))
    return diff_dst if same(dims, diff_dst.dims) else site.run(api.reduction, {"src": diff_dst}, dims, algorithm="sum")


def _prelu(site: Site) -> Value | list[Value]:
    src, alpha, *diff_dst = site.inputs
    inputs = {"src": src, "weights": site.reshape(alpha, slope_dims(site.attrs, src.dims, alpha.dims))}
    if not diff_dst:
        return site.run(api.prelu_forward, inputs)
    outputs = {f"diff_{name}": dense(value.dims, value.dtype) for name, value in inputs.items()}
    return site.call(api.prelu_backward, {**inputs, "diff_dst": diff_dst[0]}, outputs)


def _dropout(site: Site) -> list[Value]:
    src, *scalars = site.inputs
    names, has_mask = (DROPOUT_SEED, DROPOUT_OFFSET, DROPOUT_PROBABILITY), len(site.op.outputs) > 1
    inputs = {"src": src, **{name: site.reshape(value, (1,)) for name, value in zip(names, scalars, strict=True)}}
    outputs = {"dst": dense(fixed(site.dims), site.dtype)}
    if has_mask:
        outputs[DROPOUT_MASK] = dense(site.dims, DataType.u8)
    return site.call(
        api.eltwise_forward, inputs, outputs, algorithm="linear", dropout=Dropout(mask=has_mask, offset=True)
    )


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(UNARY, _unary),
    **dict.fromkeys([*BINARY, *QUANTIZE, "Select"], _elementwise),
    **dict.fromkeys(DEQUANTIZE, _dequantize),
    **{f"{kind}Backward": _gradient for kind in UNARY if f"{kind}Backward" in SCHEMAS},
    "BiasAddBackward": _bias_gradient,
    "Dropout": _dropout,
    "PReLU": _prelu,
    "PReLUBackward": _prelu,
    "Reorder": _cast,  # Layouts within a partition are its own affair, so only a change of type is work.
    "SquaredDifference": _squared_difference,
    "TypeCast": _cast,
}
