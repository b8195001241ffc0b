"""The descriptor functions: one for each primitive and direction, named after oneDNN's classes.

If `dst` is omitted, its dims are inferred, its layout is `any`, and its type is usually that of the source. A backward
function takes the forward primitive descriptor as `hint=`, which supplies every omitted descriptor and parameter.
"""

from dnnl_runtime.api.descriptors.accumulation import scan, scatter
from dnnl_runtime.api.descriptors.convolution import (
    convolution_backward_data,
    convolution_backward_weights,
    convolution_forward,
    deconvolution_backward_data,
    deconvolution_backward_weights,
    deconvolution_forward,
)
from dnnl_runtime.api.descriptors.elementwise import (
    binary,
    eltwise_backward,
    eltwise_forward,
    prelu_backward,
    prelu_forward,
    reduction,
    reorder,
    sum,
)
from dnnl_runtime.api.descriptors.fourier import dft
from dnnl_runtime.api.descriptors.movement import concat, copy, gather, pad, shuffle_backward, shuffle_forward
from dnnl_runtime.api.descriptors.normalization import (
    batch_normalization_backward,
    batch_normalization_forward,
    group_normalization_backward,
    group_normalization_forward,
    layer_normalization_backward,
    layer_normalization_forward,
)
from dnnl_runtime.api.descriptors.ordering import arg_reduction, sort, top_k
from dnnl_runtime.api.descriptors.products import (
    grouped_matmul,
    inner_product_backward_data,
    inner_product_backward_weights,
    inner_product_forward,
    matmul,
)
from dnnl_runtime.api.descriptors.randomness import random
from dnnl_runtime.api.descriptors.rnn import (
    augru_backward,
    augru_forward,
    gru_backward,
    gru_forward,
    lbr_augru_backward,
    lbr_augru_forward,
    lbr_gru_backward,
    lbr_gru_forward,
    lstm_backward,
    lstm_forward,
    vanilla_rnn_backward,
    vanilla_rnn_forward,
)
from dnnl_runtime.api.descriptors.scores import attention, attention_backward
from dnnl_runtime.api.descriptors.softmax import softmax_backward, softmax_forward
from dnnl_runtime.api.descriptors.suppression import non_max_suppression
from dnnl_runtime.api.descriptors.windows import (
    lrn_backward,
    lrn_forward,
    pooling_backward,
    pooling_forward,
    resampling_backward,
    resampling_forward,
)

__all__ = [
    "arg_reduction",
    "attention",
    "attention_backward",
    "augru_backward",
    "augru_forward",
    "batch_normalization_backward",
    "batch_normalization_forward",
    "binary",
    "concat",
    "convolution_backward_data",
    "convolution_backward_weights",
    "convolution_forward",
    "copy",
    "deconvolution_backward_data",
    "deconvolution_backward_weights",
    "deconvolution_forward",
    "dft",
    "eltwise_backward",
    "eltwise_forward",
    "gather",
    "group_normalization_backward",
    "group_normalization_forward",
    "grouped_matmul",
    "gru_backward",
    "gru_forward",
    "inner_product_backward_data",
    "inner_product_backward_weights",
    "inner_product_forward",
    "layer_normalization_backward",
    "layer_normalization_forward",
    "lbr_augru_backward",
    "lbr_augru_forward",
    "lbr_gru_backward",
    "lbr_gru_forward",
    "lrn_backward",
    "lrn_forward",
    "lstm_backward",
    "lstm_forward",
    "matmul",
    "non_max_suppression",
    "pad",
    "pooling_backward",
    "pooling_forward",
    "prelu_backward",
    "prelu_forward",
    "random",
    "reduction",
    "reorder",
    "resampling_backward",
    "resampling_forward",
    "scan",
    "scatter",
    "shuffle_backward",
    "shuffle_forward",
    "softmax_backward",
    "softmax_forward",
    "sort",
    "sum",
    "top_k",
    "vanilla_rnn_backward",
    "vanilla_rnn_forward",
]
