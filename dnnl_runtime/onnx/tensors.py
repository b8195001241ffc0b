"""ONNX's element types, and its tensors as read-only arrays."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.definition import Array
from dnnl_runtime.onnx.skimming import OWN_FILE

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


def read_tensor(tensor: TensorProto, model_path: Path | None) -> Array:
    dtype, dims = dtype_of(tensor.data_type), tuple(tensor.dims)
    what = f"the tensor {tensor.name!r}"
    check(all(dim >= 0 for dim in dims), f"{what} has dims {dims}, which must not be negative")
    if tensor.data_location == TensorProto.EXTERNAL:
        raw = _read_external(what, tensor, dtype.nbytes(math.prod(dims)), model_path)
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


def _read_external(what: str, tensor: TensorProto, nbytes: int, model_path: Path | None) -> Array:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    what = f"{what} is stored in {location!r}"
    if model_path is None:
        raise InvalidArguments(f"{what}, but a ModelProto has no folder; pass the model's path, or load its data")
    offset, length = fields.get("offset", "0"), fields.get("length", str(nbytes))
    check(offset.isdecimal() and len(offset) < 20, f"{what} at the offset {offset!r}, expected a number of bytes")
    check(length == str(nbytes), f"{what} with the length {length}, but its dims take {nbytes} bytes")
    path = model_path if location == OWN_FILE else _file_beside(what, model_path, location)
    try:
        check(path.is_file(), f"{what}, but there is no such file beside the model")
        size = path.stat().st_size
        check(int(offset) + nbytes <= size, f"{what} up to byte {int(offset) + nbytes}, but that file has {size}")
        return np.fromfile(path, np.uint8, nbytes, offset=int(offset))
    except OSError as error:
        raise InvalidArguments(f"{what}, which cannot be read: {error.strerror or error}") from None


def _file_beside(what: str, model_path: Path, location: str) -> Path:
    """A model must not read whatever file it likes. A hub's cache links both model and data into one other folder."""
    outside = f"{what}, which is not inside the model's folder"
    check(isinstance(location, str) and location and "\0" not in location, f"{what}, which is not a file name")
    check(not Path(location).is_absolute() and ".." not in Path(location).parts, outside)
    path = Path(os.path.realpath(model_path.parent / location))
    is_inside = path.is_relative_to(os.path.realpath(model_path.parent))
    check(is_inside or path.parent == Path(os.path.realpath(model_path)).parent, outside)
    return path
