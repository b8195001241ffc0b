"""`Memory.to`: another layout, type or engine, in one call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnl_runtime.api.checks import report_checks
from dnnl_runtime.api.descriptors import reorder
from dnnl_runtime.api.engine import Engine
from dnnl_runtime.api.memory import Memory
from dnnl_runtime.api.primitive import Primitive
from dnnl_runtime.api.sparse import SparseMemory
from dnnl_runtime.api.sparse_checks import count_entries
from dnnl_runtime.api.stream import Stream
from dnnl_runtime.errors import check
from dnnl_runtime.layout import DataType, MemoryDesc, SparseDesc, integers
from dnnl_runtime.layout.sparse import ENCODINGS
from dnnl_runtime.problems import Quant


class QuantAxes(NamedTuple):
    """The keywords of `Memory.to` that say how scales and zero points lie."""

    axis: int | Sequence[int] | None
    groups: int | Sequence[int] | None

    def resolved(self, rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The axes, counted from the first, and the size of the groups along each."""
        if self.axis is None:
            check(self.groups is None, "groups needs axis=, the axis along which the groups lie")
            return (), ()
        axes = integers("axis", np.atleast_1d(self.axis).tolist())
        check(all(-rank <= axis < rank for axis in axes), f"axis is {self.axis}, but the tensor has {rank} axes")
        axes = tuple(axis % rank for axis in axes)
        check(len(set(axes)) == len(axes), f"axis is {self.axis}, which names an axis twice")
        sizes = (1,) * len(axes) if self.groups is None else integers("groups", np.atleast_1d(self.groups).tolist())
        fits = len(sizes) == len(axes) and all(size > 0 for size in sizes)
        check(fits, f"groups is {self.groups}, expected a size of 1 or more for each axis of {axes}")
        return axes, sizes


def convert(memory: Memory, target: Any, engine: Engine, grouping: QuantAxes, **quantization: Any) -> Any:
    """`quantization` has scales and zero_points, each None or the values for the narrower of the two types."""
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
    quants = {name: {side: _quant(name, array.shape, own.dims, grouping)} for name, array in arrays.items()}
    if "scales" in quants and "f64" in (own.dtype, desc.dtype):
        quants["scales"][side] = quants["scales"][side].typed(DataType.f64)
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
    if isinstance(target, str):
        target = SparseDesc(memory.desc.dims, memory.desc.dtype, target, nnz=count_entries(memory.numpy()))
    return _reordered(memory.to(engine=engine), SparseMemory(target, engine), {}, {})


def _reordered(src: Memory | SparseMemory, dst: Memory | SparseMemory, quants: Any, values: Any) -> Any:
    pd = reorder(src.engine, src.desc, dst.desc, dst_engine=dst.engine, **quants)
    with Stream(pd.engine) as stream:
        Primitive(pd).execute(stream, src=src, dst=dst, **values)
    return dst


def _quant(name: str, shape: tuple[int, ...], dims: tuple[int, ...], grouping: QuantAxes) -> Quant:
    """How values of this shape spread over the tensor."""
    axes, sizes = grouping.resolved(len(dims))
    if len(shape) == len(dims):
        counts = shape
    elif axes and shape:
        check(len(shape) == len(axes), f"{name} have shape {shape}, expected an axis for each of {axes}, or for all")
        check(list(axes) == sorted(axes), f"axis is {axes}, expected rising numbers")
        counts = tuple(shape[axes.index(axis)] if axis in axes else 1 for axis in range(len(dims)))
    else:
        counts = (1,) * (len(dims) - len(shape)) + shape
    if axes and shape:
        named = dict(zip(axes, sizes, strict=True))
        for axis, size in named.items():
            check(not dims[axis] % size, f"groups of {size} do not divide axis {axis} of {dims}")
            fits = len(counts) == len(dims) and counts[axis] * size == dims[axis]
            check(
                fits,
                f"{name} have shape {shape}, but axis {axis} of {dims} needs {dims[axis] // size} for groups of {size}",
            )
        fits = all(count in (1, dims[axis]) for axis, count in enumerate(counts) if axis not in named)
    elif len(shape) == len(dims):  # Every axis is named by its place, so the groups are no guess.
        fits = all(n == d or (n and not d % n) for n, d in zip(counts, dims, strict=True))
    else:
        fits = len(counts) == len(dims) and all(n in (1, d) for n, d in zip(counts, dims, strict=True))
    check(
        fits,
        f"{name} have shape {shape}, which does not broadcast to {dims}; name the axis along which they vary, as in "
        "axis=0, and with groups= how many neighbours share a value",
    )
    groups = [extent // count if count > 1 else 1 for count, extent in zip(counts, dims, strict=True)]
    return Quant(sum(1 << axis for axis, count in enumerate(counts) if count != 1), groups)
