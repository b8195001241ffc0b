"""Post-ops, which a primitive applies to its result before storing it. Below, x is the value so far."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.problems.terms import Term, summary


@dataclass(frozen=True)
class EltwiseOp:
    """x = f(x)."""

    algorithm: str
    alpha: float
    beta: float

    def __str__(self) -> str:
        parameters = (self.alpha, self.beta) if self.beta else (self.alpha,) if self.alpha else ()
        return ":".join([self.algorithm, *(f"{value:g}" for value in parameters)])


@dataclass(frozen=True)
class SumOp:
    """x += scale * (dst - zero_point), with the bits of dst read as `dtype`. With a scale of 0, dst is not read."""

    scale: float
    zero_point: int = 0
    dtype: DataType | None = None

    def __str__(self) -> str:
        return "sum" if self.scale == 1 else f"sum:{self.scale:g}"


@dataclass(frozen=True)
class BinaryOp:
    """x = op(x, operand), where the operand has dst's rank and broadcasts. PReLU is the algorithm "prelu"."""

    algorithm: str
    operand: MemoryDesc

    def __str__(self) -> str:
        return self.algorithm


@dataclass(frozen=True)
class SelectOp:
    """x = x if condition else operand. Both have dst's rank, and broadcast."""

    operand: MemoryDesc
    condition: MemoryDesc

    def __str__(self) -> str:
        return "select"


@dataclass(frozen=True)
class ExpressionOp:
    """x = the last of these pointwise terms. Input 0 is x, rounded to that term's type, and the operands follow it.

    The operands have dst's rank, and broadcast.
    """

    terms: tuple[Term, ...]
    operands: tuple[MemoryDesc, ...] = ()

    def __str__(self) -> str:
        return f"expression({summary(self.terms).replace('+', ' ')})"  # A plus sign already separates post-ops.


@dataclass(frozen=True)
class PreluOp:
    """A PReLU post-op as the user states it. It becomes a `BinaryOp` once the dims of dst are known."""

    mask: int


@dataclass(frozen=True)
class DepthwiseOp:
    """A depthwise convolution after a 1x1 one. It makes the problem a `ConvolutionDepthwise`."""

    weights_dtype: DataType
    bias_dtype: DataType | None
    dst_dtype: DataType
    kernel: int
    stride: int
    padding: int

    def __str__(self) -> str:
        return f"depthwise:k{self.kernel}s{self.stride}p{self.padding}"


PostOp: TypeAlias = EltwiseOp | SumOp | BinaryOp | SelectOp | ExpressionOp | PreluOp | DepthwiseOp


def post_op_argument(position: int) -> str:
    """The argument name of the operand of the post-op at `position`."""
    return f"post_ops[{position}]"


def operands_of(op: PostOp, position: int) -> dict[str, MemoryDesc]:
    """The tensors that a post-op reads, by argument name."""
    name = post_op_argument(position)
    if isinstance(op, SelectOp):
        return {f"{name}[0]": op.operand, f"{name}[1]": op.condition}
    if isinstance(op, ExpressionOp):
        return {f"{name}[{number}]": desc for number, desc in enumerate(op.operands)}
    return {name: op.operand} if isinstance(op, BinaryOp) else {}


def with_operands(op: PostOp, position: int, descs: Mapping[str, MemoryDesc]) -> PostOp:
    """Return the post-op with its operands replaced by those in `descs`, by argument name."""
    operands = [descs.get(name, desc) for name, desc in operands_of(op, position).items()]
    if isinstance(op, SelectOp):
        return SelectOp(*operands)
    if isinstance(op, ExpressionOp):
        return ExpressionOp(op.terms, tuple(operands))
    return replace(op, operand=operands[0]) if isinstance(op, BinaryOp) else op
