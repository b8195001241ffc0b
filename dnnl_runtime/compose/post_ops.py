"""Post-ops as one formula. Composed stages and the plugins' own kernels all take their epilogues from here."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_runtime.compose.arithmetic import combine
from dnnl_runtime.compose.exact import Exact, choose
from dnnl_runtime.compose.pointwise import expression_value
from dnnl_runtime.formula import Value, where
from dnnl_runtime.problems import BinaryOp, EltwiseOp, ExpressionOp, PostOp, SelectOp, SumOp


def post_op_formula(post_ops: Sequence[PostOp], x: Value, operands: Sequence[Sequence[Value]]) -> Value:
    """The float `x` after the post-ops, in the same kind.

    `operands` has a list for each post-op: an element of each tensor that `operands_of` names, or for a sum the old
    element of dst. Any kind will do that holds the element exactly.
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
    """The same for a result whose integers must keep every digit. The operands have the kinds of their types."""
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
