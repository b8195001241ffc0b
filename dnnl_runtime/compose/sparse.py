"""Matmul and reorder with sparse matrices. Indices read from memory are clamped, so no access is out of bounds."""

from __future__ import annotations

from typing import NamedTuple

from dnnl_runtime.compose.exact import Exact
from dnnl_runtime.compose.script import Script
from dnnl_runtime.compose.sides import integer_kind
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    Int,
    Tensor,
    Value,
    constant,
    greatest,
    less,
    number_of,
    total,
    var,
    where,
)
from dnnl_runtime.layout import SparseDesc
from dnnl_runtime.problems import Problem, SparseMatmul, SparseReorder


class _Row(NamedTuple):
    """The entries of one row."""

    entry: Int
    """The loop variable over the row's entries."""
    column: Int
    value: Value
    is_inside: Value

    @staticmethod
    def of(task: Task[Problem], name: str, desc: SparseDesc, row: Int) -> _Row:
        pointers = task.tensors.get(f"{name}[pointers]") or _pointers_from_rows(
            task.script, task[f"{name}[rows]"], desc
        )
        start, stop = (pointers[[row + end]].as_index(desc.nnz) for end in (0, 1))
        entry = var("entry", greatest(stop - start, 0))
        column, width = task[f"{name}[columns]"][[start + entry]], desc.dims[1]
        is_inside = (column >= 0) & (column < width)
        return _Row(entry, column.as_index(max(width - 1, 0)), task[f"{name}[values]"][[start + entry]], is_inside)


def matmul(task: Task[SparseMatmul]) -> None:
    problem, script, (row, column) = task.problem, task.script, task.point()
    names = [name if name in task else f"{name}[values]" for name in ("src", "weights")]
    is_integer = not any(task[name].dtype.is_float for name in names)
    kind = integer_kind(task, names, max(problem.src.dims[1], 1)) if is_integer else task.kind
    if isinstance(problem.src, SparseDesc):
        entries = _Row.of(task, "src", problem.src, row)
        term = entries.value.to(kind) * task["weights"][entries.column, column].to(kind)
        value = total([entries.entry], where(entries.is_inside, term, 0))
    else:
        assert isinstance(problem.weights, SparseDesc)
        sums, k = script.temporary(problem.dst.dims[::-1], kind), var("k", problem.src.dims[1])
        script.fill(sums, lambda at: constant(0, kind))
        if problem.weights.nnz:
            entries = _Row.of(task, "weights", problem.weights, k)
            place, term = [entries.column, row], task["src"][row, k].to(kind) * entries.value.to(kind)
            script.run([row], sums.store(place, sums[place] + term, entries.is_inside), in_order=[k, entries.entry])
        value = sums[column, row]
    result: Value | Exact = value
    if problem.bias and problem.keeps_integers:
        result = Exact.of(value).combine("add", task.exact("bias", task["bias"].broadcast([row, column])))
    elif problem.bias:
        result = value.to(task.kind) + task.broadcast("bias", [row, column])
    script.run([row, column], *task.finish([row, column], result))


def reorder(task: Task[SparseReorder]) -> None:
    src, dst, script = task.problem.src, task.problem.dst, task.script
    if not isinstance(src, SparseDesc):
        assert isinstance(dst, SparseDesc)
        _sparsify(task, dst)
    elif not isinstance(dst, SparseDesc):
        row = var("row", src.dims[0])
        entries = _Row.of(task, "src", src, row)
        dense, place = script.temporary(src.dims, entries.value.kind), [row, entries.column]
        script.fill(dense, lambda at: entries.value.like(0))
        script.run([row], dense.store(place, dense[place] + entries.value, entries.is_inside), in_order=[entries.entry])
        task.map(dense.__getitem__)
    else:
        for part in (part for part in dst.parts if part in src.parts):
            script.fill(task[f"dst[{part}]"], task[f"src[{part}]"].__getitem__)
        if (src.encoding, dst.encoding) == ("coo", "csr"):
            script.fill(task["dst[pointers]"], _pointers_from_rows(script, task["src[rows]"], src).__getitem__)
        elif (src.encoding, dst.encoding) == ("csr", "coo"):
            _rows_from_pointers(script, task["src[pointers]"], task["dst[rows]"], src)


def _pointers_from_rows(script: Script, rows: Tensor, desc: SparseDesc) -> Tensor:
    """Compute CSR pointers from sorted COO rows. A row's first entry also starts the empty rows before it."""
    height, pointers, entry = desc.dims[0], script.temporary([desc.dims[0] + 1], "s32"), var("entry", desc.nnz + 1)
    script.fill(pointers, lambda at: constant(0, "s32"))
    first = (rows[[entry - 1]] + 1).only(less(0, entry)).as_index(height + 1)
    stop = (rows[[entry]] + 1).only(less(entry, desc.nnz), height + 1).as_index(height + 1)
    script.run([entry], pointers.store([first + var("skipped", greatest(stop - first, 0))], number_of(entry, "s32")))
    return pointers


def _rows_from_pointers(script: Script, pointers: Tensor, rows: Tensor, desc: SparseDesc) -> None:
    row = var("row", desc.dims[0])
    start, stop = (pointers[[row + end]].as_index(desc.nnz) for end in (0, 1))
    entry = var("entry", greatest(stop - start, 0))
    if desc.nnz:
        script.run([row], rows.store([start + entry], number_of(row, "s32")), in_order=[entry])


def _sparsify(task: Task[SparseReorder], desc: SparseDesc) -> None:
    script, (height, width), nnz = task.script, desc.dims, desc.nnz
    row, column, entry = var("row", height), var("column", width), var("entry", nnz)
    x = task["src"][row, column]
    ranks, starts = script.temporary([height, width + 1], "s32"), script.temporary([height + 1], "s32")
    script.run([row], ranks.store([row, 0], constant(0, "s32")))
    script.run([row], ranks.store([row, column + 1], ranks[row, column] + x.differs(0).to("s32")), in_order=[column])
    script.run([], starts.store([0], constant(0, "s32")))
    script.run([], starts.store([row + 1], (starts[[row]] + ranks[row, width]).at_most(nnz + 1)), in_order=[row])

    indices = {name: number for name, number in (("dst[rows]", row), ("dst[columns]", column)) if name in task}
    spare = {"dst[values]": 0, "dst[rows]": height - 1, "dst[columns]": width - 1}
    script.run(
        [entry], *(task[name].store([entry], constant(spare[name], "s32")) for name in (*indices, "dst[values]"))
    )
    if nnz:
        number = starts[[row]] + ranks[row, column]
        place, is_stored = [number.as_index(nnz - 1)], x.differs(0) & (number < nnz)
        stores = [task[name].store(place, number_of(index, "s32"), is_stored) for name, index in indices.items()]
        script.run([row, column], task["dst[values]"].store(place, x, is_stored), *stores)
    if desc.encoding == "csr":
        script.fill(task["dst[pointers]"], lambda at: where(less(at[0], height), starts[at].at_most(nnz), nnz))
