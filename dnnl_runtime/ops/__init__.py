"""The forward primitives as functions: arrays in, a new NumPy array out, with PyTorch's argument conventions.

All take `engine=`, an `Engine` or a kind. The first call with given shapes, strides and types compiles; later ones
only bind pointers.
"""

from dnnl_runtime.ops.convolution import conv
from dnnl_runtime.ops.elementwise import binary, eltwise, reorder
from dnnl_runtime.ops.normalization import batch_norm, log_softmax, softmax
from dnnl_runtime.ops.pooling import avg_pool, max_pool
from dnnl_runtime.ops.products import linear, matmul

__all__ = [
    "avg_pool",
    "batch_norm",
    "binary",
    "conv",
    "eltwise",
    "linear",
    "log_softmax",
    "matmul",
    "max_pool",
    "reorder",
    "softmax",
]
