"""Post-ops: operations that a primitive applies to its result, in order, before storing it.

Pass a list of them as `post_ops=` to a descriptor function. In the descriptions here, x is the result so far, and
`position` is the post-op's index in that list.
"""

from __future__ import annotations

from collections.abc import Iterable

from dnnl_runtime.errors import check
from dnnl_runtime.layout import DataType, DataTypeLike, MemoryDesc, integer
from dnnl_runtime.problems import BinaryOp, DepthwiseOp, EltwiseOp, ExpressionOp, PostOp, PreluOp, SelectOp, SumOp, Term
from dnnl_runtime.problems.algorithms import as_f64, binary_algorithm, eltwise_parameters
from dnnl_runtime.problems.expressions import checked_terms
from dnnl_runtime.problems.window import MAX_EXTENT

__all__ = ["PostOp", "Term", "binary", "depthwise", "eltwise", "expression", "prelu", "select", "sum"]


def eltwise(algorithm: str, alpha: float | None = None, beta: float | None = None) -> EltwiseOp:
    """Apply an elementwise function: x = f(x). By default, `alpha` and `beta` give the usual function of that name."""
    return EltwiseOp(*eltwise_parameters(algorithm, alpha, beta))


def sum(scale: float = 1.0, zero_point: int = 0, dtype: DataTypeLike | None = None) -> SumOp:
    """Add the previous contents of dst: x += scale * (dst - zero_point).

    If `dtype` is given, the bits of dst are read as that type. With a scale of 0, dst is not read.
    """
    zero_point = integer("zero_point", zero_point)
    check(-(2**31) <= zero_point < 2**31, f"zero_point is {zero_point}, which s32 cannot hold")
    return SumOp(as_f64("scale", scale), zero_point, None if dtype is None else DataType.of(dtype))


def binary(algorithm: str, operand: MemoryDesc) -> BinaryOp:
    """Combine with another tensor: x = algorithm(x, operand).

    The operand has the rank of dst, and is broadcast along its axes of extent 1. At execution, pass its memory as
    `post_ops={position: memory}`.
    """
    return BinaryOp(binary_algorithm(algorithm), _desc("operand", operand))


def select(operand: MemoryDesc, condition: MemoryDesc) -> SelectOp:
    """Keep x where the condition is not 0, and take the operand elsewhere.

    At execution, pass the two memories as `post_ops={position: (operand, condition)}`.
    """
    return SelectOp(_desc("operand", operand), _desc("condition", condition))


def expression(terms: Iterable[Term], *operands: MemoryDesc) -> ExpressionOp:
    """Replace x by an elementwise expression, whose result is its last term.

    Input 0 of the expression is x, and the operands follow it. At execution, pass their memories as
    `post_ops={position: [memories]}`.
    """
    descs = tuple(_desc(f"operand {number}", desc) for number, desc in enumerate(operands))
    return ExpressionOp(checked_terms(terms, descs), descs)


def prelu(mask: int = 0) -> PreluOp:
    """Apply PReLU: keep x where it is positive, and take weights * x elsewhere.

    The weights are f32 with the channels last, and vary along the axes whose bits are set in `mask`.
    """
    check(integer("mask", mask) >= 0, f"mask is {mask}, expected 0 or more")
    return PreluOp(int(mask))


def depthwise(
    weights_dtype: DataTypeLike = "f32",
    bias_dtype: DataTypeLike | None = None,
    dst_dtype: DataTypeLike = "f32",
    kernel: int = 3,
    stride: int = 1,
    padding: int = 1,
) -> DepthwiseOp:
    """Fuse a depthwise convolution after a 2-D 1x1 convolution.

    It adds the arguments `depthwise_weights` and `depthwise_bias`. The dst given to the descriptor function describes
    the tensor between the two convolutions; query the primitive descriptor for the real dst.
    """
    kernel, stride, padding = integer("kernel", kernel), integer("stride", stride), integer("padding", padding)
    is_sound = 0 <= padding < kernel <= MAX_EXTENT and 1 <= stride <= MAX_EXTENT
    check(is_sound, f"kernel is {kernel}, stride {stride} and padding {padding}, expected 0 <= padding < kernel")
    bias = None if bias_dtype is None else DataType.of(bias_dtype)
    return DepthwiseOp(DataType.of(weights_dtype), bias, DataType.of(dst_dtype), kernel, stride, padding)


def _desc(name: str, desc: MemoryDesc) -> MemoryDesc:
    check(isinstance(desc, MemoryDesc), f"{name} is a {type(desc).__name__}, expected a MemoryDesc")
    return desc
