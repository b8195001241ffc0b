"""Validated, hashable statements of what a primitive computes; a module per family."""

from dnnl_runtime.problems.accumulation import Scan, Scatter
from dnnl_runtime.problems.algorithms import BINARY_ALGORITHMS, BITWISE_ALGORITHMS, ELTWISE_ALGORITHMS
from dnnl_runtime.problems.attention import Attention, AttentionBackward
from dnnl_runtime.problems.attributes import (
    DROPOUT_MASK,
    DROPOUT_OFFSET,
    DROPOUT_PROBABILITY,
    DROPOUT_SEED,
    ROUNDING_SEED,
    Attributes,
    Dropout,
)
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.convolution import (
    Convolution,
    ConvolutionBackwardData,
    ConvolutionBackwardWeights,
    ConvolutionPass,
    Deconvolution,
    DeconvolutionBackwardData,
    DeconvolutionBackwardWeights,
)
from dnnl_runtime.problems.depthwise import INTERMEDIATE, ConvolutionDepthwise
from dnnl_runtime.problems.elementwise import (
    Binary,
    Eltwise,
    EltwiseBackward,
    Prelu,
    PreluBackward,
    Reorder,
    Select,
    Sum,
)
from dnnl_runtime.problems.features import Feature
from dnnl_runtime.problems.fourier import Dft
from dnnl_runtime.problems.fused import Fused
from dnnl_runtime.problems.grouped import GroupedMatmul
from dnnl_runtime.problems.lrn import Lrn, LrnBackward, LrnPass
from dnnl_runtime.problems.movement import Concat, Copy, Gather, Pad, Shuffle, ShuffleBackward
from dnnl_runtime.problems.normalization import (
    BatchNormalization,
    BatchNormalizationBackward,
    GroupNormalization,
    GroupNormalizationBackward,
    LayerNormalization,
    LayerNormalizationBackward,
    Normalization,
    NormalizationBackward,
    NormalizationPass,
)
from dnnl_runtime.problems.ordering import ArgReduction, TopK
from dnnl_runtime.problems.pointwise import problem_of_term
from dnnl_runtime.problems.pooling import Pooling, PoolingBackward
from dnnl_runtime.problems.post_ops import (
    BinaryOp,
    DepthwiseOp,
    EltwiseOp,
    ExpressionOp,
    PostOp,
    PreluOp,
    SelectOp,
    SumOp,
    operands_of,
    post_op_argument,
)
from dnnl_runtime.problems.products import (
    InnerProduct,
    InnerProductBackwardData,
    InnerProductBackwardWeights,
    InnerProductPass,
    Matmul,
)
from dnnl_runtime.problems.quantization import Quant, scales_argument, zero_points_argument
from dnnl_runtime.problems.randomness import Random
from dnnl_runtime.problems.reduction import Reduction
from dnnl_runtime.problems.resampling import Resampling, ResamplingBackward
from dnnl_runtime.problems.rnn import Rnn, RnnBackward, RnnPass
from dnnl_runtime.problems.softmax import Softmax, SoftmaxBackward
from dnnl_runtime.problems.sparse import SparseMatmul, SparseReorder
from dnnl_runtime.problems.suppression import NonMaxSuppression
from dnnl_runtime.problems.terms import DimOf, Term
from dnnl_runtime.problems.window import WindowAxis
from dnnl_runtime.problems.windowed import Windowed

__all__ = [
    "BINARY_ALGORITHMS",
    "BITWISE_ALGORITHMS",
    "DROPOUT_MASK",
    "DROPOUT_OFFSET",
    "DROPOUT_PROBABILITY",
    "DROPOUT_SEED",
    "ELTWISE_ALGORITHMS",
    "INTERMEDIATE",
    "ROUNDING_SEED",
    "ArgReduction",
    "Attention",
    "AttentionBackward",
    "Attributes",
    "BatchNormalization",
    "BatchNormalizationBackward",
    "Binary",
    "BinaryOp",
    "Concat",
    "Convolution",
    "ConvolutionBackwardData",
    "ConvolutionBackwardWeights",
    "ConvolutionDepthwise",
    "ConvolutionPass",
    "Copy",
    "Deconvolution",
    "DeconvolutionBackwardData",
    "DeconvolutionBackwardWeights",
    "DepthwiseOp",
    "Dft",
    "DimOf",
    "Dropout",
    "Eltwise",
    "EltwiseBackward",
    "EltwiseOp",
    "ExpressionOp",
    "Feature",
    "Fused",
    "Gather",
    "GroupNormalization",
    "GroupNormalizationBackward",
    "GroupedMatmul",
    "InnerProduct",
    "InnerProductBackwardData",
    "InnerProductBackwardWeights",
    "InnerProductPass",
    "LayerNormalization",
    "LayerNormalizationBackward",
    "Lrn",
    "LrnBackward",
    "LrnPass",
    "Matmul",
    "NonMaxSuppression",
    "Normalization",
    "NormalizationBackward",
    "NormalizationPass",
    "Pad",
    "Pooling",
    "PoolingBackward",
    "PostOp",
    "Prelu",
    "PreluBackward",
    "PreluOp",
    "Problem",
    "Quant",
    "Random",
    "Reduction",
    "Reorder",
    "Resampling",
    "ResamplingBackward",
    "Rnn",
    "RnnBackward",
    "RnnPass",
    "Scan",
    "Scatter",
    "Select",
    "SelectOp",
    "Shuffle",
    "ShuffleBackward",
    "Softmax",
    "SoftmaxBackward",
    "SparseMatmul",
    "SparseReorder",
    "Sum",
    "SumOp",
    "Term",
    "TopK",
    "WindowAxis",
    "Windowed",
    "operands_of",
    "post_op_argument",
    "problem_of_term",
    "scales_argument",
    "zero_points_argument",
]
