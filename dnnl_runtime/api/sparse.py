"""Sparse matrices on an engine, and their conversion to SciPy and NumPy."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api.engine import Engine
from dnnl_runtime.api.memory import MemoryBase
from dnnl_runtime.api.sparse_checks import check_sorted
from dnnl_runtime.device import check_room
from dnnl_runtime.errors import check
from dnnl_runtime.layout import SparseDesc


class SparseBase:
    """A sparse matrix that primitives can read and write. `SparseMemory` adds construction and conversions."""

    desc: SparseDesc
    engine: Engine
    parts: Mapping[str, MemoryBase]

    def scipy(self) -> Any:
        """Return a SciPy `csr_array` or `coo_array`. This waits for the device. On "cpu" it shares the buffers."""
        from scipy import sparse

        rows, columns, values = self._entries()
        if self.desc.encoding == "coo":
            return sparse.coo_array((values, (rows, columns)), self.desc.dims)
        return sparse.csr_array((values, columns, self.parts["pointers"].numpy()), self.desc.dims)

    def numpy(self) -> NDArray[Any]:
        """Return the matrix as a dense array. This waits for the device."""
        rows, columns, values = self._entries()
        check_room(math.prod(self.desc.dims) * values.itemsize)
        dense = np.zeros(self.desc.dims, values.dtype)
        np.add.at(dense, (rows, columns), values)
        return dense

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

    def __repr__(self) -> str:
        return f"SparseMemory({self.desc} on {self.engine})"
