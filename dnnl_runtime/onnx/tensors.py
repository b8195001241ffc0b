"""ONNX's element types, and its tensors as read-only arrays."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, numpy_helper

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.graph.building.folding import Array
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.onnx.files import ModelFiles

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
    "int8": DataType.s8,
    "uint8": DataType.u8,
    "int4": DataType.s4,
    "uint4": DataType.u4,
    "bool": DataType.boolean,
}


def dtype_of(code: int) -> DataType:
    check(code and code in TensorProto.DataType.values(), f"the element type is {code}, which names none of ONNX's")
    name = TensorProto.DataType.Name(code).lower()
    if name not in DTYPES:
        raise Unimplemented(f"the type {name}")
    return DTYPES[name]


def read_tensor(tensor: TensorProto, files: ModelFiles | None) -> Array:
    dtype, dims = dtype_of(tensor.data_type), tuple(tensor.dims)
    what = f"the tensor {tensor.name!r}"
    check(all(dim >= 0 for dim in dims), f"{what} has dims {dims}, which must not be negative")
    if tensor.data_location == TensorProto.EXTERNAL:
        raw = _read_external(what, tensor, files)
        if dtype.bits >= 8 and dtype != "boolean":
            raw.flags.writeable = False
            return raw.view(dtype.numpy).reshape(dims)
        tensor = TensorProto(data_type=tensor.data_type, dims=dims, raw_data=raw.tobytes())
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArguments(f"{what} does not hold the data for its dims, {dims}: {error}") from None
    array = np.require(array, dtype.numpy, ["C", "A"])
    array.flags.writeable = False
    return array


def _read_external(what: str, tensor: TensorProto, files: ModelFiles | None) -> Array:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    what = f"{what} is stored in {fields.get('location', '')!r}"
    if files is None:
        raise InvalidArguments(f"{what}, but a ModelProto has no folder; pass the model's path, or load its data")
    size = MemoryDesc(tensor.dims, "f64").size  # It refuses dims that NumPy would, even those of an empty tensor.
    return files.read(what, fields, dtype_of(tensor.data_type).nbytes(size))
