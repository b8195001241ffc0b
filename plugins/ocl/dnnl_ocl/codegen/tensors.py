"""A tensor as a kernel sees it. Its layout becomes an offset expression, so one kernel serves every layout."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import cast

from dnnl_ocl.codegen.extents import Extent, Runtime, ceil_div, index_of, passed
from dnnl_runtime import RUNTIME_DIM, DataType, InvalidArguments, MemoryDesc
from dnnl_runtime.plugin import Storage, SubAxis, Tag, Temporary, formula

SCRATCHPAD = "scratchpad"
SCRATCHPAD_ALIGNMENT = 128


class Access(StrEnum):
    """How the elements of one vector lie in memory."""

    REPEATED = auto()
    SCATTERED = auto()
    CONTIGUOUS = auto()
    ALIGNED = auto()


class KernelStorage(Storage):
    """The base class of this plugin's storages, with the part that the check of alignment reads."""

    host_address = 0
    """The address of the host array that backs the buffer, or 0. The driver may use that array or an aligned copy."""


def is_aligned_at(storage: Storage, offset: int, nbytes: int) -> bool:
    return not ((storage.location[1] + offset) % nbytes or cast(KernelStorage, storage).host_address % nbytes)


@dataclass(frozen=True)
class Tensor:
    """One pointer of a kernel. A tensor called "src" gets `load_src` and the rest of kernels/include/tensor.cl.

    `desc` may be any view of the argument's bytes. An input broadcasts along its axes of extent 1.
    """

    name: str
    desc: MemoryDesc
    argument: str
    """The name of the primitive's argument that holds the tensor. In the scratchpad, it starts at `desc.offset0`."""
    is_output: bool = False
    lane_axis: int | None = None
    """The axis along which the tensor's vectors run, if that differs from the grid's."""
    piece: int | None = None
    """The number of elements in one aligned load, if the kernel does not read this tensor in the grid's vectors."""
    has_nibbles: bool = False
    """Whether `desc` describes the bytes of a 4-bit argument, which may start in the middle of its first byte."""
    may_broadcast: bool = True
    """Whether a runtime dim of this input may be 1 at execution, and so be broadcast to the output's dim."""
    inserted: range = range(0)
    """The axes that `with_rank` added to `desc`, which the argument lacks."""
    temporary: Temporary | None = None
    """Set if the tensor is a temporary with runtime dims, which the core allocates."""

    @staticmethod
    def all_of(descs: Mapping[str, MemoryDesc]) -> tuple[Tensor, ...]:
        """Return a tensor for each argument, with dst as the output."""
        return tuple(Tensor(identifier(name), desc, name, is_output=name == "dst") for name, desc in descs.items())

    @property
    def dims(self) -> tuple[Extent, ...]:
        return tuple(self._extent("dims", axis) for axis in range(self.desc.ndims))

    @property
    def strides(self) -> tuple[Extent, ...]:
        return tuple(self._extent("strides", axis) for axis in range(self.desc.ndims))

    def with_rank(self, rank: int, position: int) -> Tensor:
        """Return the tensor with axes of extent 1 inserted at `position`, until it has that rank."""
        count = rank - self.desc.ndims
        return replace(self, desc=self.desc.insert_axes(position, count), inserted=range(position, position + count))

    def runtime_scalars(self) -> Iterator[Extent]:
        """Yield the dims, the strides and a 4-bit tensor's odd start. The runtime ones become kernel arguments."""
        yield from (*self.dims, *self.strides)
        if self.has_nibbles:
            yield passed(f"{self.name}_start_is_odd", formula.size(self.argument, "odd"))

    @property
    def span(self) -> formula.Int:
        """An upper bound on the offset of any element."""
        moves = (formula.greatest(index_of(dim) - 1, 0) * index_of(stride) for dim, stride in self._axes)
        return sum(moves) + math.prod(block.size for block in self.desc.inner_blocks)

    @property
    def pointer(self) -> formula.Buffer:
        """The tensor's pointer. In the scratchpad, its start counts from the first address that is suitably aligned."""
        start = self.desc.dtype.nbytes(self.desc.offset0) if self.argument == SCRATCHPAD else 0
        return formula.Buffer(self.argument, "u8", start)

    def offset(self) -> str:
        """Return the offset of the point `at` in elements, as OpenCL C."""
        return " + ".join(term for axis in range(self.desc.ndims) for term in self._terms(axis)) or "0"

    def access(self, axis: int, lanes: int, *, starts_evenly: bool = True) -> Access:
        """Return how the vectors along an axis lie in memory.

        `starts_evenly` promises that each vector starts at a multiple of `lanes`.
        """
        digits = self._digits(axis)
        if not digits:
            return Access.REPEATED
        innermost = digits[-1]
        straddles_blocks = len(digits) > 1 and (innermost.extent % lanes or not starts_evenly)
        if innermost.stride != 1 or straddles_blocks:
            return Access.SCATTERED
        others = [digit for other in range(self.desc.ndims) for digit in self._digits(other) if digit != innermost]
        # In a dense tensor, a runtime stride is a multiple of the innermost extent. `misfit` catches other strides.
        strides = [innermost.extent if digit.stride == RUNTIME_DIM else digit.stride for digit in others]
        stays_aligned = all(stride > 0 and stride % lanes == 0 for stride in strides)
        return Access.ALIGNED if starts_evenly and stays_aligned else Access.CONTIGUOUS

    def misfit(self, lanes: int) -> formula.Int:
        """Return a size expression that is 0 if the runtime strides and start are as `Access.ALIGNED` assumed."""
        total: formula.Int = formula.size(self.argument, "odd") if self.has_nibbles else 0
        for dim, stride in self._axes:
            if isinstance(stride, Runtime):
                total += formula.greatest(formula.least(index_of(dim) - 1, stride.index % lanes), 0)
        return total

    def is_contiguous(self, axis: int, lanes: int) -> bool:
        return self.access(axis, lanes) in (Access.CONTIGUOUS, Access.ALIGNED)

    @property
    def _axes(self) -> Iterator[tuple[Extent, Extent]]:
        return zip(self.dims, self.strides, strict=True)

    def _digits(self, axis: int) -> list[SubAxis]:
        """Return the sub-axes of an axis that affect the address, outermost first."""
        if self.desc.dims[axis] == 1 and not self.is_output:
            return []
        digits = [digit for digit in self.desc.sub_axes if digit.axis == axis and digit.extent != 1]
        return digits if any(digit.stride for digit in digits) else []

    def _terms(self, axis: int) -> Iterator[str]:
        index, dim = f"at.i[{axis}]", self.dims[axis]
        if isinstance(dim, Runtime) and self.may_broadcast and not self.is_output:
            index = f"min({index}, {dim} - 1)"
        for position, (_, step, extent, stride) in enumerate(self._digits(axis)):
            digit = index if step == 1 else f"quotient({index}, {step})"
            digit = f"modulo({digit}, {extent})" if position else digit
            yield f"{digit} * {self._extent('strides', axis) if stride == RUNTIME_DIM else stride}"

    def _extent(self, field: str, axis: int) -> Extent:
        known: int = getattr(self.desc, field)[axis]
        if known != RUNTIME_DIM:
            return known
        if axis in self.inserted:
            return 1
        axis -= len(self.inserted) * (axis >= self.inserted.start)
        return passed(f"{identifier(self.argument)}_{field}{axis}", formula.size(self.argument, field, axis))


class Scratchpad:
    """Places the temporaries of a plan one after another."""

    def __init__(self) -> None:
        self._used = 0

    def take(self, name: str, desc: MemoryDesc) -> Tensor:
        start = self._used // desc.dtype.nbytes(1)
        self._used += ceil_div(desc.nbytes, SCRATCHPAD_ALIGNMENT) * SCRATCHPAD_ALIGNMENT
        return Tensor(name, desc.at_offset(start), SCRATCHPAD)

    def dense(self, name: str, dims: Sequence[formula.Int], dtype: DataType, order: tuple[int, ...]) -> Tensor:
        """Return a dense temporary with its axes in `order`, outermost first.

        If it has a runtime dim, the core allocates it outside the scratchpad.
        """
        desc = MemoryDesc([dim if isinstance(dim, int) else RUNTIME_DIM for dim in dims], dtype, Tag(order))
        if not desc.is_runtime:
            return self.take(name, desc)
        temporary = Temporary(f"temporary {name}", desc, tuple(dims), order)
        return Tensor(name, desc, temporary.name, may_broadcast=False, temporary=temporary)


def aligned_form(storage_type: str) -> str:
    """Return the suffix of the LOAD_ and STORE_ macros in kernels/include/base.cl for aligned vectors of this type."""
    return "PAIRED" if storage_type == "ushort" else "ALIGNED"


def identifier(argument: str) -> str:
    """Return an argument's name as a C identifier. For example, "post_ops[1]" becomes post_ops_1."""
    return re.sub(r"\W+", "_", argument).rstrip("_")


def per_channel(vector: MemoryDesc, rank: int) -> MemoryDesc:
    """Reshape a vector to a tensor that broadcasts along all axes but axis 1."""
    return vector.insert_axes(0).insert_axes(2, rank - 2)


def output_of(tensors: Sequence[Tensor]) -> Tensor:
    return next(tensor for tensor in tensors if tensor.is_output)


def fuse_axes(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Merge adjacent axes wherever all layouts allow it, which gives longer vectors and fewer index divisions."""
    if any(tensor.desc.is_runtime for tensor in tensors):
        return tuple(tensors)
    order = output_of(tensors).desc.order
    permutation = [order.index(axis) for axis in range(len(order))]
    fused = tuple(
        replace(tensor, desc=tensor.desc.permute_axes(permutation) if order else tensor.desc.insert_axes(0))
        for tensor in tensors
    )
    for axis in reversed(range(len(order) - 1)):
        pair = slice(axis, axis + 2)
        if all(tensor.desc.dims[pair] in (output_of(fused).desc.dims[pair], (1, 1)) for tensor in fused):
            with contextlib.suppress(InvalidArguments):  # Gaps, blocks or another order keep the pair apart.
                fused = tuple(replace(tensor, desc=_joined(tensor.desc, pair)) for tensor in fused)
    return fused


def _joined(desc: MemoryDesc, axes: slice) -> MemoryDesc:
    return desc.reshape((*desc.dims[: axes.start], math.prod(desc.dims[axes]), *desc.dims[axes.stop :]))
