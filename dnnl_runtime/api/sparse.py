"""Sparse matrices on an engine, and their way to and from SciPy."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api.engine import Engine, EngineLike
from dnnl_runtime.api.memory import Memory, asmemory
from dnnl_runtime.api.sparse_checks import check_sorted
from dnnl_runtime.device import check_room
from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc, SparseDesc


class SparseMemory:
    """A memory per buffer of the descriptor: new and uninitialised, or over the `buffers` given by name."""

    def __init__(
        self, desc: SparseDesc, engine: EngineLike = "cpu", *, buffers: Mapping[str, Any] | None = None
    ) -> None:
        check(isinstance(desc, SparseDesc), f"desc is {desc!r}, expected a SparseDesc")
        names = list(desc.parts)
        is_complete = buffers is None or (isinstance(buffers, Mapping) and set(buffers) == set(names))
        check(is_complete, f"buffers must map each of {', '.join(names)} to a buffer")
        self.desc, self.engine = desc, Engine.of(engine)
        parts = {name: Memory(part, self.engine, buffer=(buffers or {}).get(name)) for name, part in desc.parts.items()}
        self.parts: Mapping[str, Memory] = MappingProxyType(parts)

    @staticmethod
    def from_scipy(matrix: Any, engine: EngineLike = "cpu") -> SparseMemory:
        """COO stays COO, and every other format becomes CSR. On "cpu", CSR with s32 indices shares its buffers."""
        check(matrix.ndim == 2, f"the sparse array has shape {matrix.shape}, expected a matrix")
        if matrix.format == "coo":
            by_row = np.argsort(matrix.row, kind="stable")
            arrays = {"values": matrix.data[by_row], "rows": matrix.row[by_row], "columns": matrix.col[by_row]}
        else:
            matrix = matrix.tocsr()
            arrays = {"values": matrix.data, "columns": matrix.indices, "pointers": matrix.indptr}
        desc = SparseDesc(matrix.shape, matrix.dtype, matrix.format, nnz=matrix.nnz)
        buffers = {
            name: asmemory(np.ascontiguousarray(arrays[name][: part.size], part.dtype.numpy), engine)
            for name, part in desc.parts.items()
        }
        return SparseMemory(desc, engine, buffers=buffers)

    def scipy(self) -> Any:
        """A `csr_array` or a `coo_array`; waits. On "cpu" it shares the buffers."""
        from scipy import sparse

        rows, columns, values = self._entries()
        if self.desc.encoding == "coo":
            return sparse.coo_array((values, (rows, columns)), self.desc.dims)
        return sparse.csr_array((values, columns, self.parts["pointers"].numpy()), self.desc.dims)

    def numpy(self) -> NDArray[Any]:
        """The matrix as a dense array; waits."""
        rows, columns, values = self._entries()
        check_room(math.prod(self.desc.dims) * values.itemsize)
        dense = np.zeros(self.desc.dims, values.dtype)
        np.add.at(dense, (rows, columns), values)
        return dense

    def to(self, desc: MemoryDesc | SparseDesc | str | None = None, engine: EngineLike | None = None) -> Any:
        """This matrix under a descriptor, a tag, "csr" or "coo", on an engine; see `Memory.to`."""
        from dnnl_runtime.api.conversion import convert_sparse  # Reorders are primitives, which stand on this module.

        self._entries()  # A kernel could not refuse what is wrong with them.
        return convert_sparse(self, desc, self.engine if engine is None else Engine.of(engine))

    def _entries(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        arrays = {name: part.numpy() for name, part in self.parts.items()}
        (height, width), columns = self.desc.dims, arrays["columns"]
        if self.desc.encoding == "csr":
            pointers = arrays["pointers"]
            is_sound = pointers[0] == 0 and pointers[-1] == self.desc.nnz and (np.diff(pointers) >= 0).all()
            check(is_sound, f"the pointers of {self} do not rise from 0 to {self.desc.nnz}")
            arrays["rows"] = np.repeat(np.arange(height), np.diff(pointers))
        rows = arrays["rows"]
        is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        check(is_inside.all(), f"{self} has an index outside its dims")
        check_sorted(self, rows)
        return rows, columns, arrays["values"]

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_parts, (self.desc, self.engine, dict(self.parts))

    def __repr__(self) -> str:
        return f"SparseMemory({self.desc} on {self.engine})"


def _of_parts(desc: SparseDesc, engine: Engine, parts: Mapping[str, Memory]) -> SparseMemory:
    return SparseMemory(desc, engine, buffers=parts)
