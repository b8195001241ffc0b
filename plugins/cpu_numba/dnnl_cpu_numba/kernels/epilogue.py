"""The epilogue of a kernel, which applies post-ops to the results and stores them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from dnnl_cpu_numba.ir import Spot, Vector, View, joined
from dnnl_cpu_numba.ir.function import Function
from dnnl_cpu_numba.kernels.formula_values import constant, operation
from dnnl_cpu_numba.kernels.functions import CHEAP_ELTWISE
from dnnl_cpu_numba.kernels.requantizing import shortened
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import BinaryOp, ExpressionOp, PostOp, Problem, SumOp, formula, operands_of, post_op_formula

_MOST_CHEAP_STEPS = 6
_RUNNING = -1  # The number of the leaf that stands for the kernel's result. Other leaves are indices of operands.


class Operation(NamedTuple):
    """A post-op and the tensors that it reads. They have dst's rank, and broadcast to its shape."""

    op: PostOp
    operands: tuple[TensorRef, ...] = ()
    inverts: bool = False
    """Whether the post-op gets 1 / operand."""

    @staticmethod
    def binary(algorithm: str, operand: TensorRef, *, inverts: bool = False) -> Operation:
        return Operation(BinaryOp(algorithm, operand.desc), (operand,), inverts)


class Prepared(NamedTuple):
    """An epilogue's formula in one kernel."""

    nodes: list[formula.Node]
    """In topological order, so the result is last."""
    fixed: dict[formula.Node, Vector]
    """The values of the nodes that are the same for all results."""


class Epilogue(NamedTuple):
    """A dst and its post-ops, as plain data so that a plan can be a disk cache key.

    The formula is built when emitted.
    """

    dst: TensorRef
    operations: tuple[Operation, ...] = ()
    requantizes: bool = False
    """Whether the operations begin with the scales of an int8 src and weights, and dst has 8 bits too."""

    @staticmethod
    def of(problem: Problem, *first: Operation) -> Epilogue:
        """Build an epilogue of the operations in `first`, followed by the problem's post-ops."""
        dst, operations = TensorRef("dst", problem.result), list(first)
        for position, op in enumerate(problem.attrs.post_ops):
            if not isinstance(op, SumOp):
                operations.append(Operation(op, tuple(itertools.starmap(TensorRef, operands_of(op, position).items()))))
            elif op.scale:
                operations.append(Operation(op, (TensorRef("dst", dst.desc.retyped(op.dtype)) if op.dtype else dst,)))
        return Epilogue(dst, tuple(operations))

    @property
    def tensors(self) -> list[TensorRef]:
        """dst, then the other operands, each once."""
        return list(dict.fromkeys([self.dst, *(tensor for each in self.operations for tensor in each.operands)]))

    @property
    def is_cheap(self) -> bool:
        """Whether the post-ops are short enough to be emitted again for each vector of a tile."""
        return _translated(self.operations).is_cheap

    @property
    def keeps_s32(self) -> bool:
        """Whether s32 accumulators can be stored to dst without passing through f32."""
        return self.dst.desc.dtype == "s32" and not self.operations

    def map(self, change: Callable[[TensorRef], TensorRef]) -> Epilogue:
        changed = {tensor: change(tensor) for tensor in self.tensors}
        chain = (each._replace(operands=tuple(map(changed.__getitem__, each.operands))) for each in self.operations)
        return self._replace(dst=changed[self.dst], operations=tuple(chain))

    def seen_as(self, change: Callable[[MemoryDesc], MemoryDesc]) -> Epilogue:
        return self.map(lambda tensor: tensor.seen_as(change))

    def prepared(self, v: Function, views: Mapping[TensorRef, View]) -> Prepared:
        """Compute the parts of the formula that are the same for all results. Call it outside the kernel's loops."""
        (*_, root), operands, _ = _translated(self.operations)
        singles = {n for n, each in enumerate(operands) if self._is_read_only(each) and set(each.desc.dims) <= {1}}

        def is_fixed(node: formula.Node) -> bool:
            return all(each.data in singles for each in formula.walk(node) if each.op == "leaf")

        def load(number: int) -> Vector:
            view = views[operands[number]]
            return View(view.base, (0,), view.dtype).load(Spot([0], 1))

        if self.requantizes and v.isa.has_fma:
            root = shortened(root, formula.leaf(_RUNNING), is_fixed)
        nodes = list(formula.walk(root))
        fixed = _evaluated(filter(is_fixed, nodes), {}, load, v, v.isa.lanes)
        return Prepared(nodes, {node: x for node, x in fixed.items() if node.op != "constant"})

    def apply(self, value: Vector, load: Callable[[TensorRef], Vector], prepared: Prepared | None = None) -> Vector:
        nodes, operands, _ = _translated(self.operations)
        nodes, fixed = prepared or (nodes, {})
        needed = {arg for node in nodes if node not in fixed for arg in node.args}
        known = {node: joined([x] * (value.lanes // x.lanes)) for node, x in fixed.items() if node in needed}
        known[formula.leaf(_RUNNING)] = value
        varying = (node for node in nodes if node not in fixed)
        return _evaluated(varying, known, lambda number: load(operands[number]), value.fn, value.lanes)[nodes[-1]]

    def apply_all(
        self, values: Sequence[Vector], load: Callable[[TensorRef, int], Vector], prepared: Prepared | None = None
    ) -> list[Vector]:
        """Apply the post-ops to several vectors. `load(tensor, n)` loads an operand for the n-th vector.

        A long epilogue runs on several vectors at once, which hides the latency of its dependent instructions.
        """
        results: list[Vector] = []
        while left := len(values) - len(results):
            count = 1 if self.is_cheap else min(1 << left.bit_length() - 1, values[0].fn.isa.registers // 8)
            numbers = range(len(results), len(results) + count)

            def load_all(tensor: TensorRef, numbers: range = numbers) -> Vector:
                return joined([load(tensor, n) for n in numbers])

            results += self.apply(joined([values[n] for n in numbers]), load_all, prepared).split(values[0].lanes)
        return results

    def shared_by_rows(self, views: Mapping[TensorRef, View], columns: Sequence[Spot]) -> list[dict[TensorRef, Vector]]:
        """Load the operands that all rows share, such as scales and bias, once for a tile.

        LLVM cannot hoist these loads itself, because it does not know that stores to dst leave them unchanged.
        """
        rows = {
            tensor: View(view.base, view.strides[-1:], view.dtype)
            for tensor, view in views.items()
            if set(tensor.desc.dims[:-1]) == {1} and self._is_read_only(tensor)
        }
        single = {tensor: row.load(columns[0]) for tensor, row in rows.items() if not row.strides[0]}
        return [{tensor: single.get(tensor) or row.load(spot) for tensor, row in rows.items()} for spot in columns]

    def finish(
        self,
        value: Vector,
        views: Mapping[TensorRef, View],
        spot: Spot,
        known: Mapping[TensorRef, Vector] | None = None,
        prepared: Prepared | None = None,
    ) -> None:
        result = self.apply(value, lambda each: (known or {}).get(each) or views[each].load(spot), prepared)
        views[self.dst].store(spot, result)

    def _is_read_only(self, tensor: TensorRef) -> bool:
        return tensor.argument != self.dst.argument


def _evaluated(
    nodes: Iterable[formula.Node],
    known: Mapping[formula.Node, Vector],
    load: Callable[[int], Vector],
    fn: Function,
    lanes: int,
) -> dict[formula.Node, Vector]:
    vectors = dict(known)
    for node in (each for each in nodes if each not in known):
        if node.op == "leaf":
            vectors[node] = load(node.data)
        elif node.op == "constant":
            vectors[node] = constant(node, fn, lanes)
        else:
            vectors[node] = operation(node, *map(vectors.__getitem__, node.args))
    return vectors


class _Translation(NamedTuple):
    nodes: list[formula.Node]
    """In topological order, so the result is last."""
    operands: list[TensorRef]
    is_cheap: bool


@lru_cache(maxsize=64)  # A kernel asks once for every vector that it stores.
def _translated(operations: tuple[Operation, ...]) -> _Translation:
    numbers = itertools.count()
    leaves = [[formula.leaf(next(numbers)) for _ in each.operands] for each in operations]
    leaves = [[1 / x for x in own] if each.inverts else own for each, own in zip(operations, leaves, strict=True)]
    post_ops = [each.op for each in operations]
    nodes = list(formula.walk(post_op_formula(post_ops, formula.leaf(_RUNNING), leaves)))
    steps = sum(sum(term.op != "input" for term in op.terms) if isinstance(op, ExpressionOp) else 1 for op in post_ops)
    operands = [tensor for each in operations for tensor in each.operands]
    return _Translation(nodes, operands, steps <= _MOST_CHEAP_STEPS and not any(map(_is_costly, nodes)))


def _is_costly(node: formula.Node) -> bool:
    if node.op == "function":
        return node.data.algorithm not in CHEAP_ELTWISE
    return node.op in ("pow", "fmod") or node.kind in ("s64", "f64")
