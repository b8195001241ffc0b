"""A kernel under construction: steps that run one after another, each split into independent jobs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from dnnl_cpu_numba.ir import Affine, Builder, Int, Pointer, View
from dnnl_cpu_numba.ir.conversions import STORED_AS
from dnnl_cpu_numba.isa import Isa
from dnnl_runtime import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.plugin import formula

Extent: TypeAlias = Any
"""An int, or a `formula.Index` expression of the arguments' runtime sizes. `JobFunction.size` gives its value."""


class TensorRef(NamedTuple):
    """An argument of the kernel, or one of its temporaries."""

    argument: str
    desc: MemoryDesc
    byte_offset: int = 0
    view_sizes: tuple[tuple[Extent, ...], tuple[Extent, ...]] | None = None
    """The dims and strides of a view that `desc` cannot express, because it has runtime dims or negative strides."""

    @property
    def is_temporary(self) -> bool:
        return self.argument.startswith("temporary ")

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides, with 0 for an axis of extent 1 so that it broadcasts, and `RUNTIME_DIM` for unknown ones."""
        if self.desc.is_runtime:
            return _known(self.sized_strides)
        return tuple(stride * (extent > 1) for extent, stride in zip(self.desc.dims, self.desc.strides, strict=True))

    @property
    def sized_dims(self) -> tuple[Extent, ...]:
        if not self.desc.is_runtime:
            return self.desc.dims
        return self.view_sizes[0] if self.view_sizes else formula.Tensor(self.argument, self.desc).dims

    @property
    def sized_strides(self) -> tuple[Extent, ...]:
        if self.view_sizes or not self.desc.is_runtime:
            return self.view_sizes[1] if self.view_sizes else self.strides
        tensor = formula.Tensor(self.argument, self.desc)
        if self.argument.startswith("post_ops"):  # A runtime dim of an operand may turn out to be 1.
            return tuple(tensor.broadcast(tensor.extents("strides")))
        return tuple(stride * (dim != 1) for dim, stride in zip(tensor.dims, tensor.extents("strides"), strict=True))

    def seen_as(self, change: Callable[[MemoryDesc], MemoryDesc]) -> TensorRef:
        """View the same bytes through another descriptor. With runtime dims, use the four methods below instead."""
        return self._replace(desc=change(self.desc))

    def insert_axes(self, position: int, count: int = 1) -> TensorRef:
        if not self.desc.is_runtime:
            return self.seen_as(lambda desc: desc.insert_axes(position, count))
        dims, strides = list(self.sized_dims), list(self.sized_strides)
        dims[position:position], strides[position:position] = [1] * count, [0] * count
        return self._viewed(dims, strides)

    def permute_axes(self, permutation: Sequence[int]) -> TensorRef:
        """Axis i moves to `permutation[i]`."""
        if not self.desc.is_runtime:
            return self.seen_as(lambda desc: desc.permute_axes(permutation))
        sources = [permutation.index(axis) for axis in range(self.desc.ndims)]
        return self._viewed(*([each[axis] for axis in sources] for each in (self.sized_dims, self.sized_strides)))

    def split_axis(self, axis: int, parts: int) -> TensorRef:
        """Split an axis of known extent into [parts, extent // parts]."""
        dims, length = list(self.sized_dims), self.desc.dims[axis] // parts
        dims[axis : axis + 1] = parts, length
        if not self.desc.is_runtime:
            return self.seen_as(lambda desc: desc.reshape(dims))
        strides = list(self.sized_strides)
        strides[axis : axis + 1] = strides[axis] * length * (parts > 1), strides[axis] * (length > 1)
        return self._viewed(dims, strides)

    def sliced(self, first_axis: int, ranges: Sequence[range]) -> TensorRef:
        """Slice consecutive axes, from `first_axis` on. They must have known strides and no blocks."""
        dims, strides, offset = list(self.sized_dims), list(self.sized_strides), self.byte_offset
        for axis, kept in enumerate(ranges, first_axis):
            offset += self.desc.dtype.nbytes(kept.start * strides[axis])
            dims[axis], strides[axis] = len(kept), strides[axis] * kept.step * (len(kept) > 1)
        if any(kept.step < 0 for kept in ranges):
            return self._replace(byte_offset=offset, view_sizes=(tuple(dims), tuple(strides)))
        return self._viewed(dims, strides)._replace(byte_offset=offset)

    def _viewed(self, dims: Sequence[Extent], strides: Sequence[Extent]) -> TensorRef:
        desc = MemoryDesc.of_slice(_known(dims), self.desc.dtype, _known(strides))
        return self._replace(desc=desc, view_sizes=(tuple(dims), tuple(strides)) if desc.is_runtime else None)


def _known(extents: Sequence[Extent]) -> tuple[int, ...]:
    return tuple(each if isinstance(each, int) else RUNTIME_DIM for each in extents)


class _Passed(NamedTuple):
    """A constant that is passed in the argument table. Equal ones get separate slots, or the code would differ."""

    place: int
    number: int


_Entry: TypeAlias = formula.Buffer | formula.Index | _Passed


class JobFunction(Builder):
    """The function of one step. It is called once for each job, with the table of addresses and sizes."""

    def __init__(self, program: KernelDraft, jobs: formula.Int) -> None:
        super().__init__(f"step{len(program.steps)}", ["ptr %arguments", "i64 %job"], program.isa)
        self.jobs = jobs
        self.job: Int = Affine.of(self, "%job") if jobs != 1 else 0
        self._slots = program.arguments
        self._entries: dict[_Entry, str] = {}

    def view(self, tensor: TensorRef, strides: Sequence[Int] | None = None, *, raw: bool = False) -> View:
        start, dtype = self.address(formula.Buffer(tensor.argument, "u8")) + tensor.byte_offset, tensor.desc.dtype
        base = start.to(f"i{dtype.bits}" if raw else STORED_AS[dtype])
        strides = [self.size(each) for each in tensor.sized_strides] if strides is None else strides
        return View(base, tuple(strides), None if raw else dtype)

    def address(self, buffer: formula.Buffer) -> Pointer:
        return Pointer(self, self._entry(buffer, "ptr"), "i8")

    def size(self, extent: Extent) -> Int:
        """Return an extent's value. An int is compiled in; an expression is evaluated at launch and passed in."""
        return extent if isinstance(extent, int) else Affine.of(self, self._entry(extent, "i64"))

    def passed(self, number: int) -> Int:
        """Pass a constant as an argument, so that kernels which differ only in it share their compiled code."""
        return Affine.of(self, self._entry(_Passed(len(self._slots), number), "i64"))

    def _entry(self, key: _Entry, type: str) -> str:
        """Load an entry of the argument table once, on entry. LLVM cannot know that no store changes the table."""
        if key not in self._entries:
            place = self.at_entry(
                f"getelementptr i64, ptr %arguments, i64 {self._slots.setdefault(key, len(self._slots))}"
            )
            self._entries[key] = self.at_entry(f"load {type}, ptr {place}")
        return self._entries[key]


class KernelDraft:
    def __init__(self, isa: Isa) -> None:
        self.isa = isa
        self.steps: list[JobFunction] = []
        self.arguments: dict[_Entry, int] = {}

    @property
    def entries(self) -> list[formula.Buffer | formula.Int]:
        """The contents of the argument table, in order."""
        return [each.number if isinstance(each, _Passed) else each for each in self.arguments]

    def step(self, jobs: formula.Int) -> JobFunction:
        self.steps.append(JobFunction(self, jobs))
        return self.steps[-1]


class Pass(Protocol):
    """A hashable value that emits steps, and describes itself as a string."""

    def emit(self, program: KernelDraft) -> None: ...
