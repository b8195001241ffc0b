"""`Memory.to`: another layout, type or engine, in one call."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnl_runtime.api.descriptors import reorder
from dnnl_runtime.api.engine import Engine
from dnnl_runtime.api.memory import Memory
from dnnl_runtime.api.primitive import Primitive
from dnnl_runtime.api.sparse import SparseMemory
from dnnl_runtime.api.stream import Stream
from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc, SparseDesc
from dnnl_runtime.layout.sparse import ENCODINGS
from dnnl_runtime.problems import Quant


def convert(memory: Memory, target: Any, engine: Engine, **quantization: Any) -> Any:
    """`quantization` has scales and zero_points, each None or the values for the narrower of the two types."""
    own, given = memory.desc, {name: values for name, values in quantization.items() if values is not None}
    if isinstance(target, SparseDesc) or target in ENCODINGS:
        check(not given, "a sparse matrix takes no scales or zero points")
        return _sparsify(memory, target, engine)
    if isinstance(target, str):
        target = MemoryDesc(own.dims, own.dtype, target)
    check(target is None or isinstance(target, MemoryDesc), f"desc is {target!r}, expected a MemoryDesc or a tag")
    if memory.engine is engine and not given and (target is None or own.same_layout(target.resolve(own))):
        return memory
    desc = (target or MemoryDesc(own.dims, own.dtype, "any")).resolve(own).at_offset(0)
    side = "src" if (own.dtype.is_float, own.dtype.bits) < (desc.dtype.is_float, desc.dtype.bits) else "dst"
    arrays = {
        name: values.numpy() if isinstance(values, Memory) else np.asarray(values) for name, values in given.items()
    }
    quants = {name: {side: _quant(name, array.shape, own.dims)} for name, array in arrays.items()}
    values = {name: {side: array.reshape(-1)} for name, array in arrays.items()}
    return _reordered(memory, Memory(desc, engine), quants, values)


def convert_sparse(matrix: SparseMemory, target: Any, engine: Engine) -> Any:
    own = matrix.desc
    if matrix.engine is not engine:
        matrix = SparseMemory(
            own, engine, buffers={name: part.to(engine=engine) for name, part in matrix.parts.items()}
        )
    if isinstance(target, str):
        is_sparse = target in ENCODINGS
        target = (
            SparseDesc(own.dims, own.dtype, target, nnz=own.nnz)
            if is_sparse
            else MemoryDesc(own.dims, own.dtype, target)
        )
    if target is None or target == own:
        return matrix
    check(isinstance(target, MemoryDesc | SparseDesc), f"desc is {target!r}, expected a descriptor or a tag")
    result = SparseMemory(target, engine) if isinstance(target, SparseDesc) else Memory(target.resolve("ab"), engine)
    return _reordered(matrix, result, {}, {})


def _sparsify(memory: Memory, target: SparseDesc | str, engine: Engine) -> Any:
    count = int(np.count_nonzero(memory.numpy().astype(np.float64)))
    if isinstance(target, str):
        target = SparseDesc(memory.desc.dims, memory.desc.dtype, target, nnz=count)
    check(count <= target.nnz, f"the matrix has {count} elements that are not zero, and {target} no room for them")
    return _reordered(memory.to(engine=engine), SparseMemory(target, engine), {}, {})


def _reordered(src: Memory | SparseMemory, dst: Memory | SparseMemory, quants: Any, values: Any) -> Any:
    pd = reorder(src.engine, src.desc, dst.desc, dst_engine=dst.engine, **quants)
    with Stream(pd.engine) as stream:
        Primitive(pd).execute(stream, src=src, dst=dst, **values)
    return dst


def _quant(name: str, shape: tuple[int, ...], dims: tuple[int, ...]) -> Quant:
    """Values of this shape broadcast as in NumPy, or serve blocks where an extent divides the tensor's."""
    counts = (1,) * (len(dims) - len(shape)) + shape
    fits = len(counts) == len(dims) and all(n == d or (n and not d % n) for n, d in zip(counts, dims, strict=True))
    check(fits, f"{name} have shape {shape}; aligned at the last axis, each extent must divide that of {dims}")
    groups = [extent // count if count > 1 else 1 for count, extent in zip(counts, dims, strict=True)]
    return Quant(sum(1 << axis for axis, count in enumerate(counts) if count != 1), groups)
