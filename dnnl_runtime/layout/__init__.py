"""Data types, tags and memory descriptors. They are immutable values that do not depend on a device."""

from dnnl_runtime.layout.arrays import describe_array, read_array, strided_view, write_array
from dnnl_runtime.layout.desc import MAX_RANK, RUNTIME_DIM, FormatKind, MemoryDesc, SubAxis
from dnnl_runtime.layout.dtypes import DataType, DataTypeLike
from dnnl_runtime.layout.numbers import integer, integers
from dnnl_runtime.layout.sparse import SparseDesc
from dnnl_runtime.layout.tags import Block, Tag

__all__ = [
    "MAX_RANK",
    "RUNTIME_DIM",
    "Block",
    "DataType",
    "DataTypeLike",
    "FormatKind",
    "MemoryDesc",
    "SparseDesc",
    "SubAxis",
    "Tag",
    "describe_array",
    "integer",
    "integers",
    "read_array",
    "strided_view",
    "write_array",
]
