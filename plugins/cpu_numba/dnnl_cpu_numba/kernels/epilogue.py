"""What every kernel ends with: a chain of operations on its results, then the store."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from dnnl_cpu_numba.ir import Spot, Vector, View
from dnnl_cpu_numba.kernels.functions import CHEAP_ELTWISE, COSTLY_BINARY, binary, eltwise
from dnnl_cpu_numba.runtime.program import Tensor
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import BinaryOp, EltwiseOp, Problem, SumOp, post_op_argument


class Combine(NamedTuple):
    """x = algorithm(x, scale * operand). The operand has dst's rank, and broadcasts."""

    algorithm: str
    operand: Tensor
    scale: float = 1


Operation: TypeAlias = EltwiseOp | Combine


class Epilogue(NamedTuple):
    dst: Tensor
    operations: tuple[Operation, ...] = ()

    @staticmethod
    def of(problem: Problem, *first: Operation) -> Epilogue:
        """The given operations, then the problem's post-ops."""
        dst, operations = Tensor("dst", problem.result), list(first)
        for position, op in enumerate(problem.attrs.post_ops):
            match op:
                case EltwiseOp():
                    operations.append(op)
                case BinaryOp():
                    operations.append(Combine(op.algorithm, Tensor(post_op_argument(position), op.operand)))
                case SumOp() if op.scale:
                    operations.append(Combine("add", dst, op.scale))
        return Epilogue(dst, tuple(operations))

    @property
    def tensors(self) -> list[Tensor]:
        """dst, then the other operands, each once."""
        return list(dict.fromkeys([self.dst, *(op.operand for op in self.operations if isinstance(op, Combine))]))

    @property
    def is_cheap(self) -> bool:
        return len(self.operations) <= 6 and all(
            op.algorithm not in COSTLY_BINARY if isinstance(op, Combine) else op.algorithm in CHEAP_ELTWISE
            for op in self.operations
        )

    def map(self, change: Callable[[Tensor], Tensor]) -> Epilogue:
        changed = {tensor: change(tensor) for tensor in self.tensors}
        chain = (op._replace(operand=changed[op.operand]) if isinstance(op, Combine) else op for op in self.operations)
        return Epilogue(changed[self.dst], tuple(chain))

    def seen_as(self, change: Callable[[MemoryDesc], MemoryDesc]) -> Epilogue:
        return self.map(lambda tensor: tensor.seen_as(change))

    def apply(self, value: Vector, load: Callable[[Tensor], Vector]) -> Vector:
        for op in self.operations:
            if isinstance(op, Combine):
                value = binary(op.algorithm, value, load(op.operand) * op.scale)
            else:
                value = eltwise(op, value)
        return value

    def finish(self, value: Vector, views: Mapping[Tensor, View], spot: Spot) -> None:
        views[self.dst].store(spot, self.apply(value, lambda tensor: views[tensor].load(spot)))
