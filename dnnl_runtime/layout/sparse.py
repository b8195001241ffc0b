"""Descriptors of sparse matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dnnl_runtime.errors import check, choose
from dnnl_runtime.layout.desc import FormatKind, MemoryDesc
from dnnl_runtime.layout.dtypes import DataType, DataTypeLike
from dnnl_runtime.layout.numbers import integer, integers

ENCODINGS = ("csr", "coo")
_TYPES = ("f64", "f32", "f16", "bf16", "s32", "s8", "u8")
_LIMIT = 2**31 - 1


@dataclass(frozen=True, init=False)
class SparseDesc:
    """The descriptor of a sparse matrix with `nnz` entries, sorted by row. Duplicate entries are summed.

    Both encodings have the buffers "values" and "columns". "coo" adds "rows". "csr" adds "pointers", which holds the
    start of each row's entries, followed by `nnz`. Indices are s32.
    """

    dims: tuple[int, ...]
    dtype: DataType
    encoding: str
    nnz: int

    format_kind = FormatKind.sparse

    def __init__(self, dims: Sequence[int], dtype: DataTypeLike = "f32", encoding: str = "csr", *, nnz: int) -> None:
        dims, dtype, nnz = integers("dims", dims), DataType.of(dtype), integer("nnz", nnz)
        check(len(dims) == 2 and all(0 <= d < _LIMIT for d in dims), f"dims are {dims}, expected two below {_LIMIT}")
        check(0 <= nnz < _LIMIT and (all(dims) or not nnz), f"nnz is {nnz}, which does not suit dims {dims}")
        check(dtype in _TYPES, f"dtype is {dtype}, and a sparse matrix holds one of {', '.join(_TYPES)}")
        vars(self).update(dims=dims, dtype=dtype, encoding=choose("encoding", encoding, ENCODINGS), nnz=nnz)

    @property
    def ndims(self) -> int:
        return 2

    @property
    def parts(self) -> dict[str, MemoryDesc]:
        """The buffers by name, in the order of oneDNN's handles."""
        values, indices = MemoryDesc((self.nnz,), self.dtype), MemoryDesc((self.nnz,), "s32")
        if self.encoding == "coo":
            return {"values": values, "rows": indices, "columns": indices}
        return {"values": values, "columns": indices, "pointers": MemoryDesc((self.dims[0] + 1,), "s32")}

    @property
    def nbytes(self) -> int:
        """The total size of all buffers."""
        return sum(part.nbytes for part in self.parts.values())

    def __str__(self) -> str:
        return f"{self.dims[0]}x{self.dims[1]} {self.dtype} {self.encoding} of {self.nnz}"
