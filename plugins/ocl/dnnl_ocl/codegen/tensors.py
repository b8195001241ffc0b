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
    """Where the elements of one vector lie."""

    REPEATED = auto()
    SCATTERED = auto()
    CONTIGUOUS = auto()
    ALIGNED = auto()


class KernelStorage(Storage):
    """What decides how kernels may access a storage."""

    host_address = 0
    """Of the host's array under a buffer. The driver may work on that, or on an aligned copy."""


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
    """The argument that holds it. In the scratchpad, `desc.offset0` says where."""
    is_output: bool = False
    lane_axis: int | None = None
    """The axis along which its vectors run, if not that of the grid."""
    piece: int | None = None
    """If the kernel reads it in aligned pieces of its own and not in vectors, their elements."""
    has_nibbles: bool = False
    """Whether `desc` stands for the bytes of a 4-bit argument, which may start in the middle of the first."""
    may_broadcast: bool = True
    """Whether a runtime dim of an input may turn out to be 1 where that of the output is not."""
    inserted: range = range(0)
    """The axes of `desc` that the argument lacks."""
    temporary: Temporary | None = None
    """If the argument is one."""

    @staticmethod
    def all_of(descs: Mapping[str, MemoryDesc]) -> tuple[Tensor, ...]:
        """A tensor for each argument; dst is the output."""
        return tuple(Tensor(identifier(name), desc, name, is_output=name == "dst") for name, desc in descs.items())

    @property
    def dims(self) -> tuple[Extent, ...]:
        return tuple(self._extent("dims", axis) for axis in range(self.desc.ndims))

    @property
    def strides(self) -> tuple[Extent, ...]:
        return tuple(self._extent("strides", axis) for axis in range(self.desc.ndims))

    def with_rank(self, rank: int, position: int) -> Tensor:
        """With as many axes of 1 at that position as it takes."""
        count = rank - self.desc.ndims
        return replace(self, desc=self.desc.insert_axes(position, count), inserted=range(position, position + count))

    def runtime_scalars(self) -> Iterator[Extent]:
        """The dims, strides and the like, of which those that planning does not know travel as kernel arguments."""
        yield from (*self.dims, *self.strides)
        if self.has_nibbles:
            yield passed(f"{self.name}_start_is_odd", formula.size(self.argument, "odd"))

    @property
    def span(self) -> formula.Int:
        """No offset is larger."""
        moves = (formula.greatest(index_of(dim) - 1, 0) * index_of(stride) for dim, stride in self._axes)
        return sum(moves) + math.prod(block.size for block in self.desc.inner_blocks)

    @property
    def pointer(self) -> formula.Buffer:
        """In the scratchpad, it counts from the first multiple of `SCRATCHPAD_ALIGNMENT`."""
        start = self.desc.dtype.nbytes(self.desc.offset0) if self.argument == SCRATCHPAD else 0
        return formula.Buffer(self.argument, "u8", start)

    def offset(self) -> str:
        """The offset of the point `at`, in OpenCL C."""
        return " + ".join(term for axis in range(self.desc.ndims) for term in self._terms(axis)) or "0"

    def access(self, axis: int, lanes: int, *, starts_evenly: bool = True) -> Access:
        """How vectors along an axis lie. `starts_evenly` promises that each starts at a multiple of `lanes`."""
        digits = self._digits(axis)
        if not digits:
            return Access.REPEATED
        innermost = digits[-1]
        straddles_blocks = len(digits) > 1 and (innermost.extent % lanes or not starts_evenly)
        if innermost.stride != 1 or straddles_blocks:
            return Access.SCATTERED
        others = [digit for other in range(self.desc.ndims) for digit in self._digits(other) if digit != innermost]
        # Unless there are gaps, which `misfit` looks for, a runtime stride is a multiple of the innermost extent.
        strides = [innermost.extent if digit.stride == RUNTIME_DIM else digit.stride for digit in others]
        stays_aligned = all(stride > 0 and stride % lanes == 0 for stride in strides)
        return Access.ALIGNED if starts_evenly and stays_aligned else Access.CONTIGUOUS

    def misfit(self, lanes: int) -> formula.Int:
        """0 if the argument's runtime sizes keep what `Access.ALIGNED` assumed of them."""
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
        """The digits of an index that move the address, most significant first."""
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
        """With its axes in that order, slowest first. If a dim is a runtime one, the core finds room for it."""
        desc = MemoryDesc([dim if isinstance(dim, int) else RUNTIME_DIM for dim in dims], dtype, Tag(order))
        if not desc.is_runtime:
            return self.take(name, desc)
        temporary = Temporary(f"temporary {name}", desc, tuple(dims), order)
        return Tensor(name, desc, temporary.name, may_broadcast=False, temporary=temporary)


def aligned_form(storage_type: str) -> str:
    """Which LOAD_ and STORE_ of kernels/include/base.cl move its aligned vectors."""
    return "PAIRED" if storage_type == "ushort" else "ALIGNED"


def identifier(argument: str) -> str:
    """An argument's name in a kernel: "post_ops[1]" is post_ops_1."""
    return re.sub(r"\W+", "_", argument).rstrip("_")


def per_channel(vector: MemoryDesc, rank: int) -> MemoryDesc:
    """A vector as a tensor that broadcasts along all axes but axis 1."""
    return vector.insert_axes(0).insert_axes(2, rank - 2)


def output_of(tensors: Sequence[Tensor]) -> Tensor:
    return next(tensor for tensor in tensors if tensor.is_output)


def fuse_axes(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The same elements under as few axes as the layouts allow: longer vectors, and fewer divisions to find them."""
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
