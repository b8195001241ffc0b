"""What every kernel ends with: a chain of operations on its results, then the store."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from dnnl_cpu_numba.ir import Spot, Vector, View, joined
from dnnl_cpu_numba.kernels.functions import CHEAP_ELTWISE, COSTLY_BINARY, binary, eltwise
from dnnl_cpu_numba.runtime.program import Tensor
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import BinaryOp, EltwiseOp, Problem, SumOp, post_op_argument


class Combine(NamedTuple):
    """x = algorithm(x, scale * (operand - zero_point)). The operand has dst's rank, and broadcasts."""

    algorithm: str
    operand: Tensor
    scale: float = 1
    zero_point: int = 0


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
                    old = Tensor("dst", dst.desc.retyped(op.dtype)) if op.dtype else dst
                    operations.append(Combine("add", old, op.scale, op.zero_point))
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

    @property
    def keeps_s32(self) -> bool:
        """Whether s32 values could go to dst as they are."""
        return self.dst.desc.dtype == "s32" and not self.operations

    def map(self, change: Callable[[Tensor], Tensor]) -> Epilogue:
        changed = {tensor: change(tensor) for tensor in self.tensors}
        chain = (op._replace(operand=changed[op.operand]) if isinstance(op, Combine) else op for op in self.operations)
        return Epilogue(changed[self.dst], tuple(chain))

    def seen_as(self, change: Callable[[MemoryDesc], MemoryDesc]) -> Epilogue:
        return self.map(lambda tensor: tensor.seen_as(change))

    def apply(self, value: Vector, load: Callable[[Tensor], Vector]) -> Vector:
        for op in self.operations:
            if isinstance(op, Combine):
                operand = load(op.operand) - op.zero_point if op.zero_point else load(op.operand)
                value = binary(op.algorithm, value, operand * op.scale)
            else:
                value = eltwise(op, value)
        return value

    def apply_all(self, values: Sequence[Vector], load: Callable[[Tensor, int], Vector]) -> list[Vector]:
        """`load` also gets the number of the value. Long chains wait less for themselves when they run side by side."""
        results: list[Vector] = []
        while left := len(values) - len(results):
            count = 1 if self.is_cheap else min(1 << left.bit_length() - 1, values[0].fn.isa.registers // 8)
            numbers = range(len(results), len(results) + count)
            start = joined([values[n] for n in numbers])
            result = self.apply(start, lambda tensor, numbers=numbers: joined([load(tensor, n) for n in numbers]))  # type: ignore[misc]
            results += result.split(values[0].lanes)
        return results

    def shared_by_rows(self, views: Mapping[Tensor, View], columns: Sequence[Spot]) -> list[dict[Tensor, Vector]]:
        """Scales, a bias and the like, read once for a tile: LLVM cannot know that stores to dst leave them alone."""
        rows = {
            tensor: View(view.base, view.strides[-1:], view.dtype)
            for tensor, view in views.items()
            if set(tensor.desc.dims[:-1]) == {1} and tensor.argument != self.dst.argument
        }
        single = {tensor: row.load(columns[0]) for tensor, row in rows.items() if not row.strides[0]}
        return [{tensor: single.get(tensor) or row.load(spot) for tensor, row in rows.items()} for spot in columns]

    def finish(
        self, value: Vector, views: Mapping[Tensor, View], spot: Spot, known: Mapping[Tensor, Vector] | None = None
    ) -> None:
        views[self.dst].store(spot, self.apply(value, lambda each: (known or {}).get(each) or views[each].load(spot)))
