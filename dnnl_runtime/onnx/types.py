"""ONNX's element types, and the check of a node's input types. Neither needs the onnx package."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.definition import Parameter

_NAMES = (
    *("undefined", "float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16"),
    *("double", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn", "float8e4m3fnuz"),
    *("float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0", "uint2", "int2", "float6e2m3"),
    "float6e3m2",
)
"""The type names, indexed by their numbers in the standard."""
DTYPES = {
    "double": DataType.f64,
    "float": DataType.f32,
    "float16": DataType.f16,
    "bfloat16": DataType.bf16,
    "float8e5m2": DataType.f8_e5m2,
    "float8e4m3fn": DataType.f8_e4m3,
    "float4e2m1": DataType.f4_e2m1,
    "float8e8m0": DataType.e8m0,
    "int64": DataType.s64,
    "int32": DataType.s32,
    "int16": DataType.s16,
    "int8": DataType.s8,
    "uint64": DataType.u64,
    "uint32": DataType.u32,
    "uint16": DataType.u16,
    "uint8": DataType.u8,
    "int4": DataType.s4,
    "uint4": DataType.u4,
    "bool": DataType.boolean,
}


def dtype_of(code: int) -> DataType:
    check(0 < code < len(_NAMES), f"the element type is {code}, which names none of ONNX's")
    if _NAMES[code] not in DTYPES:
        raise Unimplemented(f"the type {_NAMES[code]}")
    return DTYPES[_NAMES[code]]


def check_types(parameters: Sequence[Parameter], dtypes: Sequence[DataType | None]) -> None:
    """Check a node's input types against its schema. None stands for an omitted input."""
    bound: dict[str, tuple[str, DataType]] = {}
    for parameter, dtype in zip(parameters, dtypes, strict=False):
        if dtype is None:
            check(parameter.is_optional, f"the input {parameter.name} is missing")
        elif dtype not in parameter.dtypes:
            expected = ", ".join(sorted(parameter.dtypes))
            raise InvalidArguments(f"the input {parameter.name} is {dtype}, expected one of {expected}")
        elif parameter.type_name:
            other, other_dtype = bound.setdefault(parameter.type_name, (parameter.name, dtype))
            check(dtype == other_dtype, f"the inputs {other} and {parameter.name} are {other_dtype} and {dtype}")
