"""Validated, hashable statements of what a primitive computes; a module per family."""

from dnnl_runtime.problems.algorithms import BINARY_ALGORITHMS, ELTWISE_ALGORITHMS
from dnnl_runtime.problems.attributes import Attributes, BinaryOp, EltwiseOp, PostOp, SumOp, post_op_argument
from dnnl_runtime.problems.base import Feature, Problem
from dnnl_runtime.problems.convolution import Convolution
from dnnl_runtime.problems.elementwise import Binary, Eltwise, Reorder
from dnnl_runtime.problems.normalization import BatchNormalization
from dnnl_runtime.problems.pooling import Pooling
from dnnl_runtime.problems.products import InnerProduct, Matmul
from dnnl_runtime.problems.softmax import Softmax
from dnnl_runtime.problems.window import WindowAxis

__all__ = [
    "BINARY_ALGORITHMS",
    "ELTWISE_ALGORITHMS",
    "Attributes",
    "BatchNormalization",
    "Binary",
    "BinaryOp",
    "Convolution",
    "Eltwise",
    "EltwiseOp",
    "Feature",
    "InnerProduct",
    "Matmul",
    "Pooling",
    "PostOp",
    "Problem",
    "Reorder",
    "Softmax",
    "SumOp",
    "WindowAxis",
    "post_op_argument",
]
