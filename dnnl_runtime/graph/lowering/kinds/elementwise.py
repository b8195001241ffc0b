"""Lowering of elementwise ops."""

from __future__ import annotations

from dataclasses import replace

from dnnl_runtime import api
from dnnl_runtime.errors import check
from dnnl_runtime.graph.definition.functions import BINARY, DEQUANTIZE, FUSED_TYPES, QUANTIZE, UNARY
from dnnl_runtime.graph.definition.logical_tensor import known_dtype
from dnnl_runtime.graph.definition.schemas import SCHEMAS
from dnnl_runtime.graph.definition.schemas.base import channel_axis
from dnnl_runtime.graph.definition.schemas.elementwise import slope_dims
from dnnl_runtime.graph.lowering.kinds.quantized import Quantized
from dnnl_runtime.graph.lowering.requests import BinaryLink, CastLink
from dnnl_runtime.graph.lowering.site import Lowering, Site
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import dense, retyped, unplaced
from dnnl_runtime.graph.sizes.symbols import fixed, same
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.problems import Dropout
from dnnl_runtime.problems.algorithms import INTEGER_ALGORITHMS, USE_DST
from dnnl_runtime.problems.attributes import DROPOUT_MASK, DROPOUT_OFFSET, DROPOUT_PROBABILITY, DROPOUT_SEED


def _elementwise(site: Site) -> BufferView:
    position = int(site.op.kind == "Select")
    return site.through(site.inputs[position], [*site.links(site.op, site.op.inputs[position]), *site.chain()])


def _cast(site: Site) -> BufferView:
    (src,), chain = site.inputs, site.chain()
    return site.through(src, chain if site.op.inputs[0].dtype == site.own_dtype else [CastLink(site.op), *chain])


def _bit_cast(site: Site) -> BufferView:
    """A view of the same bytes."""
    own, dtype = known_dtype(site.op.inputs[0]), site.own_dtype
    check(own.bits == dtype.bits, f"{own} has {own.bits} bits, so they cannot be read as {dtype}, of {dtype.bits}")
    src = site.cast(site.inputs[0], own)
    layout = src.layout.retyped(dtype) if isinstance(src.layout, MemoryDesc) else replace(src.layout, dtype=dtype)
    return BufferView(src.buffer, layout)


def _unpack(site: Site) -> BufferView:
    """A view of each byte as two elements, the low half first."""
    (src,), dtype = site.inputs, site.own_dtype
    check(src.dtype in ("u8", "s8") and dtype.bits == 4, f"it unpacks u8 or s8 to 4 bits, not {src.dtype} to {dtype}")
    src = site.builder.convert(src, dense(fixed(src.dims), src.dtype), site.name)
    return BufferView(src.buffer, dense(fixed(site.dims), dtype).at_offset(2 * src.layout.offset0))


def _unary(site: Site) -> BufferView:
    (src,), algorithm = site.inputs, UNARY[site.op.kind](site.attrs).algorithm
    if src.dtype.is_float:
        return _elementwise(site)
    if not site.own_dtype.is_float and algorithm in INTEGER_ALGORITHMS:
        return src if algorithm in ("ceil", "floor", "round", "trunc") else _elementwise(site)
    fits_f32 = site.own_dtype in FUSED_TYPES or max(src.dtype.bits, site.own_dtype.bits) <= 8
    real = site.cast(src, DataType.f32 if fits_f32 else DataType.f64)
    return site.through(real, [*site.links(site.op, site.op.inputs[0]), *site.chain()])


def _squared_difference(site: Site) -> BufferView:
    if site.own_dtype.is_float or any(value.dtype.is_float for value in site.inputs):
        return _elementwise(site)
    a, b = (value.at_rank(site.rank) for value in site.inputs)
    (gap,) = site.call(api.binary, {"src0": a, "src1": b}, {"dst": unplaced(site.dims, DataType.s64)}, algorithm="sub")
    return site.run(api.binary, {"src0": gap, "src1": gap}, algorithm="mul")


def _dequantize(site: Site) -> BufferView:
    src, parameters, quantized = site.inputs[0], site.quantization(site.op), Quantized()
    is_f64 = site.own_dtype == parameters[0].dtype == "f64" and site.attrs["qtype"] != "per_group"
    # Attributes support neither f64 scales nor zero points for floats.
    if is_f64 or (src.dtype.is_float and parameters[1:]):
        links = [BinaryLink(site.op, name, (each,)) for name, each in zip(("mul", "sub"), parameters, strict=False)]
        return site.through(site.cast(src, DataType.f64 if is_f64 else DataType.f32), [*links[::-1], *site.chain()])
    for keyword, values in zip(("scales", "zero_points"), parameters, strict=False):
        quantized.add(keyword, "src", src, values)
    inputs, dst = {"src": src, **quantized.inputs}, retyped(src.layout, site.dtype)
    return site.call(api.reorder, inputs, {"dst": dst}, chain=site.chain(), **quantized.keywords)[0]


def _gradient(site: Site) -> BufferView:
    (data, diff_dst), use_dst = site.inputs, site.attrs.get("use_dst", False)
    function = UNARY[site.op.kind.removesuffix("Backward")](site.attrs)
    algorithm = "clip_v2" if function.algorithm == "clip" and use_dst else function.algorithm
    inputs, outputs = (
        {"diff_dst": diff_dst, "dst" if use_dst else "src": data},
        {"diff_src": unplaced(site.dims, site.dtype)},
    )
    keywords = vars(function) | {"algorithm": algorithm + USE_DST * use_dst}
    return site.call(api.eltwise_backward, inputs, outputs, **keywords)[0]


def _bias_gradient(site: Site) -> BufferView:
    (diff_dst,) = site.inputs
    channels = channel_axis(site.attrs, diff_dst.ndims)
    dims = tuple(dim if axis == channels else 1 for axis, dim in enumerate(diff_dst.dims))
    return diff_dst if same(dims, diff_dst.dims) else site.run(api.reduction, {"src": diff_dst}, dims, algorithm="sum")


def _prelu(site: Site) -> BufferView | list[BufferView]:
    src, alpha, *diff_dst = site.inputs
    inputs = {"src": src, "weights": site.reshape(alpha, slope_dims(site.attrs, src.dims, alpha.dims))}
    if not diff_dst:
        return site.run(api.prelu_forward, inputs)
    outputs = {f"diff_{name}": dense(value.dims, value.dtype) for name, value in inputs.items()}
    return site.call(api.prelu_backward, {**inputs, "diff_dst": diff_dst[0]}, outputs)


def _dropout(site: Site) -> list[BufferView]:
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
    "BitCast": _bit_cast,
    "Dropout": _dropout,
    "PReLU": _prelu,
    "PReLUBackward": _prelu,
    "Reorder": _cast,  # The partition chooses its own internal layouts, so only a change of type matters.
    "SquaredDifference": _squared_difference,
    "TypeCast": _cast,
    "Unpack": _unpack,
}
