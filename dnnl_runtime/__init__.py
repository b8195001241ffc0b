"""oneDNN's programming model in Python. The kernels come from plugins."""

from dnnl_runtime import graph, ops, post
from dnnl_runtime.api import (
    Engine,
    Event,
    Memory,
    Primitive,
    PrimitiveDesc,
    Stream,
    asmemory,
    batch_normalization_forward,
    binary,
    convolution_forward,
    eltwise_forward,
    inner_product_forward,
    matmul,
    pooling_forward,
    reorder,
    softmax_forward,
)
from dnnl_runtime.device import get_num_threads, set_num_threads
from dnnl_runtime.dispatch import implementations, primitive_cache
from dnnl_runtime.errors import ConfigError, DeviceError, Error, InvalidArguments, Unimplemented
from dnnl_runtime.layout import RUNTIME_DIM, DataType, MemoryDesc

__version__ = "0.1.0"

__all__ = [
    "RUNTIME_DIM",
    "ConfigError",
    "DataType",
    "DeviceError",
    "Engine",
    "Error",
    "Event",
    "InvalidArguments",
    "Memory",
    "MemoryDesc",
    "Primitive",
    "PrimitiveDesc",
    "Stream",
    "Unimplemented",
    "asmemory",
    "batch_normalization_forward",
    "binary",
    "convolution_forward",
    "eltwise_forward",
    "get_num_threads",
    "graph",
    "implementations",
    "inner_product_forward",
    "matmul",
    "ops",
    "pooling_forward",
    "post",
    "primitive_cache",
    "reorder",
    "set_num_threads",
    "softmax_forward",
]
