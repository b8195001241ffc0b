"""Post-ops, which a primitive applies in order to its result before it stores it."""

from __future__ import annotations

from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import BinaryOp, EltwiseOp, PostOp, SumOp
from dnnl_runtime.problems.algorithms import as_f32, binary_algorithm, eltwise_parameters

__all__ = ["PostOp", "binary", "eltwise", "sum"]


def eltwise(algorithm: str, alpha: float | None = None, beta: float | None = None) -> EltwiseOp:
    """x = f(x). Left out, alpha and beta give the usual function of that name."""
    return EltwiseOp(*eltwise_parameters(algorithm, alpha, beta))


def sum(scale: float = 1.0) -> SumOp:
    """x += scale * dst. With a scale of 0, dst is not read."""
    return SumOp(as_f32("scale", scale))


def binary(algorithm: str, operand: MemoryDesc) -> BinaryOp:
    """x = op(x, operand). The operand has dst's rank and broadcasts; pass it as `post_ops={position: memory}`."""
    check(isinstance(operand, MemoryDesc), f"operand is a {type(operand).__name__}, expected a MemoryDesc")
    return BinaryOp(binary_algorithm(algorithm), operand)
