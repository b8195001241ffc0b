"""The notation for a tensor's type and layout."""

from __future__ import annotations

import math
import re

from dnnl_runtime.config.notation import DIMS, Dims, parse_dims, parse_number
from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, DataType, MemoryDesc, SparseDesc

_SPARSE = re.compile(r"(?P<encoding>csr|coo)(?::(?P<sparsity>.*))?")
_USUAL_SPARSITY = "0.9"


def parse_dtypes(text: str) -> list[DataType]:
    return [DataType.of(name) for name in text.split(":")]


def describe_tensor(dims: Dims, dtype: DataType, layout: str, runtime_mask: int = 0) -> MemoryDesc | SparseDesc:
    """`layout` is a tag, strides such as "8x1", or a sparse encoding with its fraction of zeros, as "csr:0.99"."""
    if sparse := _SPARSE.fullmatch(layout.lower()):
        sparsity = parse_number(sparse["sparsity"] or _USUAL_SPARSITY)
        check(0 <= sparsity <= 1, f"the share of zeros is {sparsity}, expected 0 to 1")
        check(not runtime_mask, "a sparse matrix has no runtime dims")
        return SparseDesc(dims, dtype, sparse["encoding"], nnz=round(math.prod(dims) * (1 - sparsity)))
    dims = tuple(RUNTIME_DIM if runtime_mask >> axis & 1 else extent for axis, extent in enumerate(dims))
    return describe_dense(dims, dtype, layout)


def describe_dense(dims: Dims, dtype: DataType, layout: str) -> MemoryDesc:
    """`layout` is a tag or strides. Upper case marks blocked axes, so "NCHW", with no blocks, is read as "nchw"."""
    if DIMS.fullmatch(layout.lower()):
        return MemoryDesc(dims, dtype, strides=parse_dims(layout.lower()))
    return MemoryDesc(dims, dtype, layout.lower() if layout.isalpha() and layout.isupper() else layout)
