"""ONNX's tensors as read-only arrays."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, numpy_helper

from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.building.folding import Array
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.onnx.files import ModelFiles
from dnnl_runtime.onnx.types import dtype_of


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
        raise InvalidArguments(f"{what}, but a model in memory has no folder; pass the model's path, or load its data")
    size = MemoryDesc(tensor.dims, "f64").size  # MemoryDesc refuses dims too large for NumPy, even if empty.
    return files.read(what, fields, dtype_of(tensor.data_type).nbytes(size))
