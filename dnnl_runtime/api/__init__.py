"""oneDNN's programming model: engine, stream, memory, primitive descriptor and primitive."""

from dnnl_runtime.api.descriptors import (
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
from dnnl_runtime.api.engine import Engine, EngineLike
from dnnl_runtime.api.memory import Memory, asmemory
from dnnl_runtime.api.primitive import Primitive
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.api.stream import Event, Stream

__all__ = [
    "Engine",
    "EngineLike",
    "Event",
    "Memory",
    "Primitive",
    "PrimitiveDesc",
    "Stream",
    "asmemory",
    "batch_normalization_forward",
    "binary",
    "convolution_forward",
    "eltwise_forward",
    "inner_product_forward",
    "matmul",
    "pooling_forward",
    "reorder",
    "softmax_forward",
]
