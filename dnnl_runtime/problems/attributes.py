"""What modifies a primitive: post-ops and modes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc

MAX_POST_OPS = 32
FPMATH_MODES = ("strict", "bf16", "f16", "tf32", "any")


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
    """x += scale * dst. With a scale of 0, dst is not read."""

    scale: float

    def __str__(self) -> str:
        return "sum" if self.scale == 1 else f"sum:{self.scale:g}"


@dataclass(frozen=True)
class BinaryOp:
    """x = op(x, operand), where the operand has dst's rank and broadcasts."""

    algorithm: str
    operand: MemoryDesc

    def __str__(self) -> str:
        return self.algorithm


PostOp: TypeAlias = EltwiseOp | SumOp | BinaryOp


def post_op_argument(position: int) -> str:
    """The argument name of the operand of the post-op at `position`."""
    return f"post_ops[{position}]"


@dataclass(frozen=True, kw_only=True)
class Attributes:
    post_ops: tuple[PostOp, ...] = ()
    fpmath: str = "strict"
    """Permits, and never requires, narrower arithmetic on f32 data."""
    deterministic: bool = False

    def __post_init__(self) -> None:
        count = len(self.post_ops)
        check(count <= MAX_POST_OPS, f"there are {count} post-ops, the limit is {MAX_POST_OPS}")
        for position, op in enumerate(self.post_ops):
            check(isinstance(op, PostOp), f"post_ops[{position}] is {op!r}, expected a result of dnnl.post.*")

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        """The tensors that the post-ops read, by argument name."""
        return {post_op_argument(i): op.operand for i, op in enumerate(self.post_ops) if isinstance(op, BinaryOp)}

    @property
    def reads_dst(self) -> bool:
        return any(isinstance(op, SumOp) and op.scale for op in self.post_ops)

    def map_operands(self, function: Callable[[MemoryDesc], MemoryDesc]) -> Attributes:
        ops = (replace(op, operand=function(op.operand)) if isinstance(op, BinaryOp) else op for op in self.post_ops)
        return replace(self, post_ops=tuple(ops))
