"""The forward primitives as functions on arrays, with PyTorch's argument conventions.

Each returns new NumPy arrays, and takes `engine=`, which is an `Engine` or its name. The first call with given shapes,
strides and types compiles a kernel, and later calls reuse it.
"""

from dnnl_runtime.ops.convolution import conv, conv_transpose
from dnnl_runtime.ops.elementwise import binary, eltwise, prelu, reduce, reorder, where
from dnnl_runtime.ops.movement import channel_shuffle, concat, interpolate, pad, take
from dnnl_runtime.ops.normalization import (
    batch_norm,
    group_norm,
    layer_norm,
    local_response_norm,
    log_softmax,
    rms_norm,
    softmax,
)
from dnnl_runtime.ops.pooling import avg_pool, max_pool
from dnnl_runtime.ops.products import attention, grouped_matmul, linear, matmul
from dnnl_runtime.ops.recurrent import gru, lstm, rnn

__all__ = [
    "attention",
    "avg_pool",
    "batch_norm",
    "binary",
    "channel_shuffle",
    "concat",
    "conv",
    "conv_transpose",
    "eltwise",
    "group_norm",
    "grouped_matmul",
    "gru",
    "interpolate",
    "layer_norm",
    "linear",
    "local_response_norm",
    "log_softmax",
    "lstm",
    "matmul",
    "max_pool",
    "pad",
    "prelu",
    "reduce",
    "reorder",
    "rms_norm",
    "rnn",
    "softmax",
    "take",
    "where",
]
