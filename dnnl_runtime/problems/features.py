"""The features that an implementation must declare before it is offered a problem that uses them."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum

from dnnl_runtime.problems.attributes import Attributes
from dnnl_runtime.problems.post_ops import BinaryOp, EltwiseOp, ExpressionOp, SelectOp, SumOp


class Feature(StrEnum):
    """An optional part of a problem. An implementation that ignored it would give a wrong result.

    An implementation is offered only problems whose features it lists, so it automatically declines features that are
    added later.
    """

    ELTWISE_POST_OP = "eltwise post-ops"
    SUM_POST_OP = "sum post-ops"
    QUANTIZED_SUM_POST_OP = "sum post-ops with a zero point or a type"
    BINARY_POST_OP = "binary post-ops"
    PRELU_POST_OP = "PReLU post-ops"
    SELECT_POST_OP = "select post-ops"
    SCALES = "scales"
    DYNAMIC_SCALES = "dynamic scales"
    ZERO_POINTS = "zero points"
    DROPOUT = "dropout"
    STOCHASTIC_ROUNDING = "stochastic rounding"
    WORKSPACE = "workspaces"
    RUNTIME_DIMS = "runtime dims"


def features_of(attrs: Attributes) -> Iterator[Feature]:
    for op in attrs.post_ops:
        match op:
            case EltwiseOp():
                yield Feature.ELTWISE_POST_OP
            case SumOp():
                yield Feature.QUANTIZED_SUM_POST_OP if op.zero_point or op.dtype else Feature.SUM_POST_OP
            case BinaryOp():
                yield Feature.PRELU_POST_OP if op.algorithm == "prelu" else Feature.BINARY_POST_OP
            case SelectOp():
                yield Feature.SELECT_POST_OP
            case ExpressionOp():  # `Problem.additions` lists this post-op too.
                yield from (Feature.ELTWISE_POST_OP, Feature.BINARY_POST_OP)
    for _, quant in attrs.scales:
        yield Feature.DYNAMIC_SCALES if quant.is_dynamic else Feature.SCALES
    if attrs.zero_points:
        yield Feature.ZERO_POINTS
    if attrs.dropout:
        yield Feature.DROPOUT
    if attrs.rounding == "stochastic":
        yield Feature.STOCHASTIC_ROUNDING
