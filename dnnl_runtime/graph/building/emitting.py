"""Turns traced tensors into a graph, dropping unused ops and merging repeated ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping
from operator import attrgetter

from dnnl_runtime.dispatch import default_fpmath
from dnnl_runtime.graph.building.algebra import concat
from dnnl_runtime.graph.building.checks import Checks
from dnnl_runtime.graph.building.folding import Array, holds_symbols
from dnnl_runtime.graph.building.outline import Outline, ended
from dnnl_runtime.graph.building.traced import INPUT, Traced, constant, op
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor, row_major_tensor
from dnnl_runtime.graph.definition.op import Op, inferred_op
from dnnl_runtime.graph.sizes.symbols import exact_key, is_symbolic
from dnnl_runtime.layout import DataType


def emit(inputs: Iterable[Traced], outputs: Mapping[str, Traced], checks: Checks) -> Outline:
    """Build the graph, with an extra output for each check. Constants are not copied, so they must not change."""
    emitter, conditions = Emitter(), checks.conditions()
    ports = {each.name: emitter.input(each) for each in inputs}
    emitter.add([*outputs.values(), *conditions.values()])
    firsts: dict[int, str] = {}  # If several nodes check the same condition, report the first of them.
    for complaint, is_met in conditions.items():
        firsts.setdefault(emitter.tensors[is_met].id, complaint)
    complaints = {f"false if {complaint}": complaint for complaint in firsts.values()}
    named = {**outputs, **{name: conditions[complaint] for name, complaint in complaints.items()}}
    dag, results = ended(emitter.ops, {name: emitter.tensors[each] for name, each in named.items()}, emitter.ids)
    return Outline(dag, ports, results, emitter.constants, default_fpmath(), True, complaints)


def value_numbering() -> Callable[[Traced], int]:
    """Return a function that gives the same number to tensors that are computed in the same way."""
    emitter = Emitter()

    def number(x: Traced) -> int:
        emitter.add([x])
        return emitter.tensors[x].id

    return number


class Emitter:
    """Collects the ops and constants that compute traced tensors. Those already in `tensors` are skipped."""

    def __init__(self, first_id: int = 0) -> None:
        self.ids = itertools.count(first_id)
        self.ops: list[Op] = []
        self.constants: dict[int, Array] = {}
        self.tensors: dict[Traced, LogicalTensor] = {}
        self._known: dict[Hashable, list[LogicalTensor]] = {}
        """The results of the ops and constants so far, keyed by everything that determines their values."""

    def input(self, x: Traced) -> LogicalTensor:
        self.tensors[x] = row_major_tensor(next(self.ids), x.dtype, x.shape)
        return self.tensors[x]

    def add(self, results: Iterable[Traced]) -> None:
        needed, pending = set(), list(results)
        while pending:
            if (x := pending.pop()) not in needed and x not in self.tensors:
                needed.add(x)
                pending += x.inputs
        for x in sorted(needed, key=attrgetter("serial")):
            if x.array is not None:
                self.tensors[x] = self._constant(x, x.array)
            else:
                self.tensors[x] = self.input(x) if x.kind == INPUT else self._op(x)

    def _op(self, x: Traced) -> LogicalTensor:
        inputs, forms = [self.tensors[each] for each in x.inputs], x.forms or [(x.dtype, x.shape)]
        key = x.kind, forms[0][0], len(forms), *[each.id for each in inputs], *map(exact_key, x.attrs.values())
        if (outputs := self._known.get(key)) is None:
            outputs = self._known[key] = [row_major_tensor(next(self.ids), *form) for form in forms]
            self.ops.append(inferred_op(next(self.ids), x.kind, inputs, outputs, x.name or "sizes", x.attrs))
        return outputs[x.position]

    def _constant(self, x: Traced, array: Array) -> LogicalTensor:
        if holds_symbols(array):
            parts = [_size(number, x.dtype).reshape((1,)) for number in array.flat]
            self.add([joined := concat(parts, 0).reshape(x.shape)])
            return self.tensors[joined]
        key = (x.dtype, x.shape, array.tobytes()) if x.is_small else id(array)
        if key not in self._known:
            self._known[key] = [tensor := row_major_tensor(next(self.ids), x.dtype, x.shape, "constant")]
            self.constants[tensor.id] = array
        return self._known[key][0]


def _size(number: int, dtype: DataType) -> Traced:
    return op("Size", value=number).to(dtype) if is_symbolic(number) else constant(number, dtype)
