"""Matmul and reorder with sparse matrices. Entries whose indices fall outside the matrix are left out."""

from __future__ import annotations

import numpy as np

from dnnl_reference import exact
from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import Array, widen, widen_unless_exact
from dnnl_reference.matmul import biased
from dnnl_reference.rounding import store
from dnnl_runtime import SparseDesc
from dnnl_runtime.plugin import SparseMatmul, SparseReorder


class ReferenceSparseMatmul(Reference[SparseMatmul]):
    family = SparseMatmul

    def compute(self, problem: SparseMatmul, tensors: Tensors) -> Results:
        sparse, other = ("src", "weights") if isinstance(problem.src, SparseDesc) else ("weights", "src")
        rows, columns, values = _inside(getattr(problem, sparse), *_entries(tensors, sparse))
        dense = tensors[other]
        if not (problem.src.dtype.is_float or problem.weights.dtype.is_float):
            values, dense = exact.factors(values, dense, terms=len(values))
        values, dense = widen_unless_exact(values)[:, np.newaxis], widen_unless_exact(dense)
        total = np.zeros(problem.dst.dims, values.dtype)
        if sparse == "src":
            np.add.at(total, rows, values * dense[columns])
        else:
            np.add.at(total.T, columns, values * dense.T[rows])
        return whole(biased(problem, total, tensors["bias"]) if problem.bias else total)


class ReferenceSparseReorder(Reference[SparseReorder]):
    family = SparseReorder

    def compute(self, problem: SparseReorder, tensors: Tensors) -> Results:
        if not isinstance(problem.dst, SparseDesc):
            assert isinstance(problem.src, SparseDesc)
            rows, columns, values = _inside(problem.src, *_entries(tensors, "src"))
            dense = np.zeros(problem.dst.dims)
            np.add.at(dense, (rows, columns), widen(values))
            return whole(dense)
        is_dense = not isinstance(problem.src, SparseDesc)
        rows, columns, values = _nonzeros(tensors["src"], problem.dst.nnz) if is_dense else _entries(tensors, "src")
        store(tensors["dst[columns]"], columns)
        if problem.dst.encoding == "coo":
            store(tensors["dst[rows]"], rows)
        else:
            store(tensors["dst[pointers]"], np.searchsorted(rows, np.arange(problem.dst.dims[0] + 1)))
        return whole(values)


def _entries(tensors: Tensors, name: str) -> tuple[Array, Array, Array]:
    columns, rows = tensors[f"{name}[columns]"], tensors.get(f"{name}[rows]")
    if rows is None:
        rows = np.searchsorted(tensors[f"{name}[pointers]"], np.arange(len(columns)), side="right") - 1
    return rows, columns, tensors[f"{name}[values]"]


def _inside(desc: SparseDesc, rows: Array, columns: Array, values: Array) -> tuple[Array, Array, Array]:
    kept = (rows >= 0) & (rows < desc.dims[0]) & (columns >= 0) & (columns < desc.dims[1])
    return rows[kept], columns[kept], values[kept]


def _nonzeros(dense: Array, room: int) -> tuple[Array, Array, Array]:
    found = np.flatnonzero(widen(dense))
    spare = room - len(found)
    rows, columns = np.divmod(np.pad(found, (0, spare), constant_values=dense.size - 1), dense.shape[1] or 1)
    values = np.concatenate([dense.ravel()[found], np.zeros(spare, dense.dtype)])
    return rows, columns, values
