"""Conversions between types."""

from __future__ import annotations

from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts

_LARGEST = {DataType.f8_e4m3: 448.0, DataType.f8_e5m2: 57344.0}


def cast(x: Traced, dtype: DataType, *, saturate: bool = True) -> Traced:
    """Cast by ONNX's rules: floats truncate to integers, integers wrap, and 8-bit floats saturate on request."""
    if dtype == x.dtype:
        return x
    if dtype == "e8m0":
        raise Unimplemented("conversions to float8e8m0 are not supported")
    if dtype in _LARGEST and saturate:
        x, largest = x if x.dtype == "f64" else x.to(DataType.f32), _LARGEST[dtype]
        return x.apply("Clamp", min=-largest, max=largest).to(dtype)
    if dtype.is_float or dtype == "boolean":
        return x.to(dtype)
    if x.dtype.is_float:
        x = x.widened().apply("Trunc").to(dtype if dtype.bits >= 32 else DataType.s32)
    return x.wrapped(dtype)


@converts("Cast")
def _cast(call: Call, x: Traced) -> Traced:
    if x.dtype == call["to"] == "f16":  # Fused ops keep f32 between them, but this cast asks for rounding.
        return op("TypeCast", x, dtype=x.dtype)
    return cast(x, call["to"], saturate=call["saturate"] != 0)


@converts("CastLike")
def _cast_like(call: Call, x: Traced, example: Traced) -> Traced:
    return cast(x, example.dtype, saturate=call["saturate"] != 0)
