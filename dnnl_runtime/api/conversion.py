"""The public memory classes, whose `to` method converts to another layout, data type or engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dnnl_runtime.api.checks import report_checks
from dnnl_runtime.api.descriptors import reorder
from dnnl_runtime.api.engine import Engine, EngineLike
from dnnl_runtime.api.memory import MemoryBase, as_ndarray
from dnnl_runtime.api.primitive import Primitive
from dnnl_runtime.api.quant_axes import QuantAxes, quant_of
from dnnl_runtime.api.sparse import SparseBase
from dnnl_runtime.api.sparse_checks import count_entries
from dnnl_runtime.api.stream import Stream
from dnnl_runtime.device import HostStorage
from dnnl_runtime.errors import check
from dnnl_runtime.layout import DataType, MemoryDesc, SparseDesc, describe_array
from dnnl_runtime.layout.sparse import ENCODINGS


class Memory(MemoryBase):
    """A tensor on an engine, with the dims, data type and layout of a `MemoryDesc`.

    Without `buffer`, it allocates uninitialised storage. With `buffer`, it uses that storage, and neither copies nor
    changes it.
    """

    @overload
    def to(self, desc: SparseDesc | Literal["csr", "coo"], engine: EngineLike | None = None) -> Any: ...
    @overload
    def to(
        self,
        desc: MemoryDesc | str | None = None,
        engine: EngineLike | None = None,
        *,
        scales: ArrayLike | None = None,
        zero_points: ArrayLike | None = None,
        axis: int | Sequence[int] | None = None,
        groups: int | Sequence[int] | None = None,
    ) -> Memory: ...
    def to(
        self,
        desc: Any = None,
        engine: EngineLike | None = None,
        *,
        scales: Any = None,
        zero_points: Any = None,
        axis: Any = None,
        groups: Any = None,
    ) -> Any:
        """Convert the tensor to another descriptor, tag or engine, as in `memory.to("nhwc", engine="ocl")`.

        Returns this memory if nothing needs to change. Otherwise it returns a copy, and waits until the copy is
        complete. The tags "csr" and "coo" give a `SparseMemory`.

        `scales` and `zero_points` apply to the narrower of the two data types, so the conversion quantizes or
        dequantizes. They vary along `axis`, which may list several axes, and `groups` says how many consecutive
        elements along each share a value. Without `axis` they broadcast as in NumPy. If they have the tensor's rank, an
        axis that is shorter than the tensor's implies groups.
        """
        target = self._engine if engine is None else Engine.of(engine)
        return _convert(self, desc, target, QuantAxes(axis, groups), scales=scales, zero_points=zero_points)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy the memory into a buffer of its own, with the same layout and values."""
        return _filled, (self._desc.at_offset(0), self._engine, self.numpy())


class SparseMemory(SparseBase):
    """A sparse matrix on an engine. `parts` holds a `Memory` for each buffer of the `SparseDesc`.

    The buffers are new and uninitialised, unless `buffers` gives existing ones by name.
    """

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
        """Convert a SciPy sparse matrix. COO stays COO, and every other format becomes CSR.

        On "cpu", the result shares the buffers of a CSR matrix with int32 indices.
        """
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

    def to(self, desc: MemoryDesc | SparseDesc | str | None = None, engine: EngineLike | None = None) -> Any:
        """Convert the matrix to another descriptor, a dense tag, "csr" or "coo", or to another engine."""
        self._entries()  # Validate the indices here, because a kernel cannot raise an error.
        return _convert_sparse(self, desc, self.engine if engine is None else Engine.of(engine))

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_parts, (self.desc, self.engine, dict(self.parts))


def _of_parts(desc: SparseDesc, engine: Engine, parts: Mapping[str, Memory]) -> SparseMemory:
    return SparseMemory(desc, engine, buffers=parts)


def _filled(desc: MemoryDesc, engine: Engine, values: NDArray[Any]) -> Memory:
    memory = Memory(desc, engine)
    memory.write(values)
    return memory


class _ScipyMatrix(Protocol):
    def tocoo(self) -> Any: ...


@overload
def asmemory(array: _ScipyMatrix, engine: EngineLike = "cpu") -> SparseMemory: ...  # type: ignore[overload-overlap]
@overload
def asmemory(array: object, engine: EngineLike = "cpu") -> Memory: ...
def asmemory(array: Any, engine: EngineLike = "cpu") -> Memory | SparseMemory:
    """Return a NumPy array, a DLPack tensor or a SciPy sparse matrix as a memory.

    On "cpu", the memory shares the array's buffer. On other engines it is a row-major copy.
    """
    engine = Engine.of(engine)
    if hasattr(array, "tocoo"):
        return SparseMemory.from_scipy(array, engine)
    if isinstance(array, Memory):
        return array.to(engine=engine)
    array = as_ndarray(array)
    if not engine.is_host:
        memory = Memory(MemoryDesc(array.shape, array.dtype), engine)
        memory.write(array)
        return memory
    desc = describe_array(array.shape, array.strides, array.dtype)
    if not array.size:
        return Memory(desc, engine)
    return Memory.from_storage(desc, engine, HostStorage.spanning(array, desc.span * array.itemsize))


def _convert(memory: Memory, target: Any, engine: Engine, grouping: QuantAxes, **quantization: Any) -> Any:
    """Implement `Memory.to`. `quantization` holds its `scales` and `zero_points`, either of which may be None."""
    own, given = memory.desc, {name: values for name, values in quantization.items() if values is not None}
    check(given or all(each is None for each in grouping), "axis and groups need scales or zero_points")
    if isinstance(target, SparseDesc) or target in ENCODINGS:
        check(not given, "a sparse matrix takes no scales or zero points")
        return _sparsify(memory, target, engine)
    if isinstance(target, str):
        target = MemoryDesc(own.dims, own.dtype, target)
    check(target is None or isinstance(target, MemoryDesc), f"desc is {target!r}, expected a MemoryDesc or a tag")
    if memory.engine is engine and not given and (target is None or own.same_layout(target.resolve(own))):
        return memory
    report_checks(memory.storage)
    desc = (target or MemoryDesc(own.dims, own.dtype, "any")).resolve(own).at_offset(0)
    side = "src" if (own.dtype.is_float, own.dtype.bits) < (desc.dtype.is_float, desc.dtype.bits) else "dst"
    arrays = {
        name: values.numpy() if isinstance(values, Memory) else np.asarray(values) for name, values in given.items()
    }
    quants = {name: {side: quant_of(name, array.shape, own.dims, grouping)} for name, array in arrays.items()}
    if "scales" in quants and "f64" in (own.dtype, desc.dtype):
        quants["scales"][side] = quants["scales"][side].typed(DataType.f64)
    values = {name: {side: array.reshape(-1)} for name, array in arrays.items()}
    return _reordered(memory, Memory(desc, engine), quants, values)


def _convert_sparse(matrix: SparseMemory, target: Any, engine: Engine) -> Any:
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
    if isinstance(target, str):
        target = SparseDesc(memory.desc.dims, memory.desc.dtype, target, nnz=count_entries(memory.numpy()))
    return _reordered(memory.to(engine=engine), SparseMemory(target, engine), {}, {})


def _reordered(src: Memory | SparseMemory, dst: Memory | SparseMemory, quants: Any, values: Any) -> Any:
    pd = reorder(src.engine, src.desc, dst.desc, dst_engine=dst.engine, **quants)
    with Stream(pd.engine) as stream:
        Primitive(pd).execute(stream, src=src, dst=dst, **values)
    return dst
