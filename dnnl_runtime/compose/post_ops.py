"""Post-ops as one formula, which gives the epilogue of composed stages and of the plugins' own kernels."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime.compose.arithmetic import combine
from dnnl_runtime.compose.exact import Exact, choose
from dnnl_runtime.compose.pointwise import expression_value
from dnnl_runtime.formula import Value, where
from dnnl_runtime.problems import BinaryOp, EltwiseOp, ExpressionOp, PostOp, SelectOp, SumOp


def post_op_formula(post_ops: Sequence[PostOp], x: Value, operands: Sequence[Sequence[Value]]) -> Value:
    """Apply the post-ops to the float `x`, and return a value of the same kind.

    `operands` has a list for each post-op: an element of each tensor that `operands_of` names, or for a sum the old
    element of dst. An element may have any kind that holds it exactly.
    """
    for op, own in zip(post_ops, operands, strict=True):
        match op:
            case EltwiseOp():
                x = x.function(op)
            case SumOp() if op.scale:
                x += (own[0].to(x.kind) - op.zero_point) * op.scale
            case BinaryOp():
                x = combine(op.algorithm, x, own[0].to(x.kind))
            case SelectOp():
                x = where(own[1].differs(0), x, own[0].to(x.kind))
            case ExpressionOp():
                x = expression_value(op.terms, [x, *own]).to(x.kind)
    return x


def exact_post_op_formula(post_ops: Sequence[PostOp], x: Exact, operands: Sequence[Sequence[Value]]) -> Exact:
    """Apply the post-ops without losing digits of integers. Each operand must have the kind of its tensor's type."""
    for op, own in zip(post_ops, operands, strict=True):
        match op:
            case EltwiseOp():
                x = x.function(op)
            case SumOp() if op.scale:
                x = x.combine("add", Exact.of(own[0]).combine("sub", op.zero_point).combine("mul", op.scale))
            case BinaryOp():
                dtype = op.operand.dtype
                x = x.combine(op.algorithm, Exact.of_type(own[0], dtype), of_integers=not dtype.is_float)
            case SelectOp():
                x = choose(own[1].differs(0), x, Exact.of_type(own[0], op.operand.dtype))
            case ExpressionOp():
                x = Exact.of_type(expression_value(op.terms, [x, *own]), op.terms[-1].dtype)
    return x
