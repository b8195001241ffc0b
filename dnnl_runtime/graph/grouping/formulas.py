"""Decides which ops are inlined into their readers, so that a run of them becomes one formula.

The ops are visited from last to first. Each joins the formula that reads it, unless it would then be recomputed too
often. In that case its result is stored, and it starts a formula of its own. A formula runs at the position of its last
op.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.expressions import POINTWISE_KINDS
from dnnl_runtime.graph.definition.functions import REDUCTIONS
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.structure import slice_steps
from dnnl_runtime.graph.grouping.chains import Chain
from dnnl_runtime.graph.grouping.inlinable import COUNTS, MOST_TENSORS, combined_axes, cost, is_inlinable, is_view
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import identity, same

_MOST_OPS = 32
_MOST_VIEWS = 8  # The most views between an op and the result of its formula.
_MOST_REPEATED_COST = 8  # The budget for recomputation per element, which is about the cost of a store and a load.
_MOST_MASKED_PARTS = 4
_WIDENED_TO = {"f32": ("f16", "bf16"), "s32": ("s8", "u8")}


class _Repeat(NamedTuple):
    """A broadcast to `dims` along `axes`, ignoring axes of extent 1. In reverse, it describes a reduction."""

    dims: Hashable
    axes: Dims

    @staticmethod
    def along(dims: Dims, axes: Collection[int]) -> _Repeat:
        moving = [axis for axis, dim in enumerate(dims) if not same(dim, 1)]
        return _Repeat(_squeezed(dims), tuple(n for n, axis in enumerate(moving) if axis in axes))


_Path: TypeAlias = tuple[Hashable, ...]
"""The index transformations between a formula's loops and a tensor: ids of ops that move elements, and broadcasts."""
_IN_LINE: _Path = ("line",)


@dataclass(eq=False)
class FormulaGroup:
    """Ops that become one kernel. `ops` includes the views through which it reads."""

    position: int
    is_constant: bool
    results: list[LogicalTensor]
    due: float
    """The position of the first group that reads a result."""
    ops: list[Op] = field(default_factory=list)
    read: set[int] = field(default_factory=set)
    repeated_cost: int = 0
    lines: _Repeat | None = None
    """The dims and axes that all its reductions share. A line is the set of elements reduced to one value."""
    to_lines: _Path = ()
    merged_into: FormulaGroup | None = None

    @property
    def inputs(self) -> list[LogicalTensor]:
        """The tensors that the formula reads from outside."""
        own = {op.outputs[0].id for op in self.ops}
        return [t for op in self.ops if op.kind not in COUNTS for t in op.inputs if t.id not in own]

    @property
    def current(self) -> FormulaGroup:
        return self.merged_into.current if self.merged_into else self


def with_formulas(
    dag: Dag, outputs: Collection[int], chains: Sequence[Chain], constants: Collection[int]
) -> list[Chain | FormulaGroup]:
    """Return, in execution order, the chains that the outputs need and formulas for all other ops."""
    chained = {op for chain in chains for op in chain.ops[len(chain.dequantized) :]}
    grouper, by_last_op = _Grouper(dag, outputs, constants, chained), {chain.ops[-1]: chain for chain in chains}
    for position, op in reversed([*enumerate(dag.ops)]):
        if op in by_last_op:
            grouper.add_chain(by_last_op[op], position)
        elif op not in chained:
            grouper.add_op(op, position)
    return list(grouper.in_order(outputs))


def is_small_op(op: Op) -> bool:
    """Whether the op is left to `with_formulas`, rather than starting a chain."""
    return is_view(op) or is_inlinable(op)


class _Grouper:
    def __init__(self, dag: Dag, outputs: Collection[int], constants: Collection[int], chained: Collection[Op]) -> None:
        self._dag, self._chained = dag, chained
        self._constants, self._positions = constants, {op: position for position, op in enumerate(dag.ops)}
        self._due: dict[int, float] = dict.fromkeys(outputs, math.inf)
        """For each tensor that must be stored, the position of the first group that reads it from memory."""
        self._uses: dict[int, list[tuple[FormulaGroup, _Path]]] = defaultdict(list)
        self._groups: list[Chain | FormulaGroup] = []
        self._views: dict[int, Op] = {}
        self._lines_of = _lines_behind(dag)

    def add_chain(self, chain: Chain, position: int) -> None:
        if any(tensor.id in self._due or self._uses[tensor.id] for tensor in chain.ops[-1].outputs):
            self._groups.append(chain)
            if len(uses := self._uses_of(chain.result)) > 1:
                self._merged(uses)
            for tensor in chain.inputs:
                self._store(tensor, position)

    def add_op(self, op: Op, position: int) -> None:
        result, uses = op.outputs[0], self._uses_of(op.outputs[0])
        if (is_view(op) and not self._copies(op)) or op.kind in COUNTS:
            self._add_free(op, uses, position)
            return
        if not uses and result.id not in self._due:
            return
        if len(uses) > 1 and self._merged(uses):
            uses = self._uses_of(result)
        if len(uses) > 1 and _widens(op) and result.id not in self._due and result.id not in self._constants:
            self._add_free(op, uses, position)
            return
        first = min(uses, key=lambda formula: formula.position, default=None)
        due = min([self._due.get(result.id, math.inf), *(each.position for each in uses if each is not first)])
        is_stored = result.id in self._due or len(uses) > 1
        if first and self._joins(op, first, uses[first], is_stored) and first.position < due:
            formula, paths = first, uses[first]
            formula.read.discard(result.id)
            formula.repeated_cost += self._repeated_cost(op, paths)
            if is_stored:
                formula.results.append(result)
                formula.due = min(formula.due, due)
        else:
            due = min(due, first.position) if first else due
            formula, paths = FormulaGroup(position, result.id in self._constants, [result], due), {()}
            self._groups.append(formula)
        self._enter(op, formula, paths)

    def in_order(self, outputs: Collection[int]) -> Iterator[Chain | FormulaGroup]:
        """Yield the groups. A view goes just before its first reader, as a later formula may write its source."""
        for group in reversed(self._groups):
            if isinstance(group, FormulaGroup):
                if group.merged_into:
                    continue
                group.ops = sorted(set(group.ops), key=self._positions.__getitem__)
            yield from self._views_for([tensor.id for tensor in group.inputs])
            yield group
        yield from self._views_for(outputs)

    def _views_for(self, ids: Collection[int]) -> Iterator[Chain]:
        for id in ids:
            needed = []
            while op := self._views.pop(id, None):
                needed.append(Chain(op))
                id = op.inputs[0].id
            yield from reversed(needed)

    def _uses_of(self, tensor: LogicalTensor) -> dict[FormulaGroup, set[_Path]]:
        uses = defaultdict(set)
        for formula, path in self._uses[tensor.id]:
            uses[formula.current].add(path)
        return uses

    def _store(self, tensor: LogicalTensor, due: float) -> None:
        self._due[tensor.id] = min(self._due.get(tensor.id, math.inf), due)

    def _copies(self, view: Op) -> bool:
        """Whether the op is a stored reshape that merges transposed axes of a small op's otherwise unused result.

        Strides can seldom express that. It is better for the formula to write the reshaped tensor than to copy it.
        """
        source = self._dag.producer(view.inputs[0])
        if view.kind != "StaticReshape" or view.outputs[0].id not in self._due or not is_inlinable(view):
            return False
        if (
            not source
            or source.kind != "StaticTranspose"
            or _squeezed(view.inputs[0].shape) == _squeezed(view.outputs[0].shape)
        ):
            return False
        while source and source not in self._chained and len(self._dag.consumers(source.outputs[0])) == 1:
            if not is_view(source):
                return combined_axes(source) is None
            source = self._dag.producer(source.inputs[0])
        return False

    def _add_free(self, op: Op, uses: Mapping[FormulaGroup, set[_Path]], position: int) -> None:
        """Inline a view, a count or a widening cast into every formula that reads it, since it costs nothing."""
        (result,), can_inline = op.outputs, bool(uses) and is_inlinable(op)
        for formula, paths in uses.items():
            if can_inline and all(len(path) < _MOST_VIEWS for path in paths):
                self._enter(op, formula, paths)
            else:
                self._store(result, formula.position)
        if result.id not in self._due:
            return
        if op.kind in COUNTS:
            self._groups.append(
                FormulaGroup(position, result.id in self._constants, [result], self._due[result.id], [op])
            )
        else:
            self._views[result.id] = op
            self._store(op.inputs[0], self._due[result.id])

    def _enter(self, op: Op, formula: FormulaGroup, paths: Collection[_Path]) -> None:
        formula.ops.append(op)
        if (axes := combined_axes(op)) is not None and not formula.lines:
            formula.lines = _Repeat.along(op.inputs[0].shape, axes)
            formula.to_lines = _IN_LINE if op.kind in REDUCTIONS and () in paths and formula.lines.axes else ()
        for number, tensor in enumerate(() if op.kind in COUNTS else op.inputs):
            formula.read.update(() if is_view(op) else [tensor.id])
            if op.kind == "Gather" and not number:  # An element may be gathered any number of times.
                self._store(tensor, formula.position)
                continue
            starts = [formula.to_lines] if axes is not None else paths
            self._uses[tensor.id] += [(formula, path + _move(op, number)) for path in starts]

    def _joins(self, op: Op, formula: FormulaGroup, paths: set[_Path], is_stored: bool) -> bool:
        (result,), axes = op.outputs, combined_axes(op)
        tensors = len(formula.read) + len(formula.results) + len(op.inputs) + is_stored
        if formula.is_constant != (result.id in self._constants) or len(formula.ops) >= _MOST_OPS:
            return False
        if tensors > MOST_TENSORS + 1 or formula.repeated_cost + self._repeated_cost(op, paths) > _MOST_REPEATED_COST:
            return False
        if is_stored and not self._runs_over(result, formula, paths):
            return False
        if op.kind == "Concat" and len(op.inputs) > _MOST_MASKED_PARTS:
            return paths == {()} and not formula.lines
        if axes is None:
            return True
        lines = _Repeat.along(op.inputs[0].shape, axes)
        if op.kind not in REDUCTIONS or not lines.axes:
            return formula.lines in (None, lines) and paths == {formula.to_lines}
        # A reduction is computed once per line only if the formula ends in its result, or loops over the line.
        ends_in_lines = formula.to_lines or (() in paths and not formula.lines)
        ways = {(), (*_IN_LINE, lines)} if ends_in_lines else {(lines,)}
        return formula.lines in (None, lines) and paths <= ways

    def _runs_over(self, tensor: LogicalTensor, formula: FormulaGroup, paths: set[_Path]) -> bool:
        """Whether the formula's loops visit each element of the tensor exactly once, so they can also store it."""
        root, lines = formula.results[0].shape, self._lines_of.get(tensor.id)
        if paths == {()}:
            return same(tensor.shape, root)
        is_line = paths == {formula.to_lines}
        return len(tensor.shape) == len(root) and (is_line or paths == {(*formula.to_lines, lines)})

    def _repeated_cost(self, op: Op, paths: Collection[_Path]) -> int:
        """Return the cost of recomputing the op. Scalars and per-line values are hoisted, and so cost nothing."""
        (result,), lines = op.outputs, self._lines_of.get(op.outputs[0].id)
        if not _squeezed(result.shape):
            return 0
        paths = [path for path in paths if not lines or path not in ((lines,), (*_IN_LINE, lines))]
        once = any(not any(isinstance(move, _Repeat) for move in path) for path in paths)
        return cost(op) * (len(paths) - once)

    def _merged(self, uses: Mapping[FormulaGroup, set[_Path]]) -> bool:
        """Merge formulas that read a tensor elementwise, unless a result is needed before the last of them runs."""
        last, *others = sorted(uses, key=lambda formula: -formula.position)
        count = len(others)
        for other in others if uses[last] == {()} else ():
            fits = len(last.read | other.read) + len(last.results + other.results) <= MOST_TENSORS
            fits &= len(last.ops + other.ops) <= _MOST_OPS and last.is_constant == other.is_constant
            alike = same(last.results[0].shape, other.results[0].shape)
            alike &= last.lines == other.lines and not other.to_lines
            if fits and alike and uses[other] == {()} and last.position < other.due:
                other.merged_into, last.due, count = last, min(last.due, other.due), count - 1
                last.ops += other.ops
                last.results += other.results
                last.read |= other.read
                last.repeated_cost += other.repeated_cost
        return count < len(others)


def _widens(op: Op) -> bool:
    return op.kind == "TypeCast" and op.inputs[0].dtype in _WIDENED_TO.get(op.outputs[0].dtype or "", ())


def _move(op: Op, number: int) -> _Path:
    """Return the index transformation from an op's result to its input `number`."""
    source, dims = op.inputs[number].shape, op.outputs[0].shape
    if op.kind in ("Concat", "Gather", "Pad", "StaticTranspose", "Slice"):
        repeats = op.kind == "Slice" and 0 in slice_steps(op.attrs)
        return (_Repeat(op.id, ()),) if repeats else ((op.id, number),)
    if _squeezed(source) == _squeezed(dims) or (not number and combined_axes(op) is not None):
        return ()
    if op.kind == "StaticReshape":
        return (op.id,)
    # The input is a parameter, such as gamma or scales.
    if op.kind not in (*POINTWISE_KINDS, "Expand") or op.kind == "BiasAdd":
        return (_Repeat(op.id, ()),)
    source = (1,) * (len(dims) - len(source)) + source
    return (_Repeat.along(dims, [axis for axis, dim in enumerate(source) if same(dim, 1)]),)


def _lines_behind(dag: Dag) -> dict[int, _Repeat]:
    """Map each tensor that holds one value per line of an earlier reduction to those lines."""
    found: dict[int, _Repeat] = {}
    for op in dag.ops:
        if op.kind in REDUCTIONS:
            found[op.outputs[0].id] = _Repeat.along(op.inputs[0].shape, combined_axes(op) or ())
        elif op.kind in POINTWISE_KINDS or op.kind == "StaticReshape":
            for number, tensor in enumerate(op.inputs):
                if tensor.id in found and not _move(op, number):
                    found[op.outputs[0].id] = found[tensor.id]
    return found


def _squeezed(dims: Dims) -> Hashable:
    return identity([dim for dim in dims if not same(dim, 1)])
