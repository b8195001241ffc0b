"""Removes the copies of concats and slices by placing a tensor inside a larger buffer.

The producers of a concat's parts write directly into its result, and a convolution reads a slice of the channels in
place. Both need known sizes, and kernels that accept the wider strides.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, cast

from dnnl_runtime import api
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.errors import InvalidArguments, Unimplemented
from dnnl_runtime.graph.program.description import Description
from dnnl_runtime.graph.program.instructions import Instruction, PrimitiveCall
from dnnl_runtime.graph.program.values import BufferView, PlannedBuffer
from dnnl_runtime.graph.sizes.layouts import Layout, for_primitive, replaced, strided
from dnnl_runtime.problems import Concat
from dnnl_runtime.problems.post_ops import with_operands

_LEAST_RUN_BYTES = 32
"""With shorter contiguous runs, a strided tensor would waste most of each cache line that is read."""
_ALIGNMENT = 16


def with_shared_buffers(instructions: Sequence[Instruction]) -> list[Instruction]:
    """Return the instructions with copies removed. A buffer may then have several writers, each for its own part."""
    sharer = _Sharer(instructions)
    # Go backwards, since the last of several concats of the same parts is the largest.
    for position in reversed(range(len(instructions))):
        if position in sharer.concats:
            sharer.gather(position)
    for position in range(len(instructions)):
        sharer.skip_copy(position)
    try:
        return list(sharer.instructions())
    except Unimplemented:  # The device cannot copy strided views.
        return list(instructions)


class _Relocation(NamedTuple):
    """A move of a whole buffer, viewed as `old`, to the view `new`, which has the same dims."""

    old: BufferView
    new: BufferView

    def of(self, view: BufferView) -> BufferView | None:
        """Relocate a view. Returns None unless its axes are some of `old`'s, in any order, within their extents."""
        old, new, layout = self.old.layout, self.new.layout, view.layout
        if not view.is_static or layout.inner_blocks or view.dtype != old.dtype:
            return None
        axes = {old.strides[axis]: axis for axis, dim in enumerate(old.dims) if dim != 1}
        starts = {axis: layout.offset0 // stride % old.dims[axis] for stride, axis in axes.items()}
        strides = []
        for dim, stride in zip(layout.dims, layout.strides, strict=True):
            axis = None if dim == 1 or not stride else axes.pop(stride, -1)
            if axis is not None and (axis < 0 or starts[axis] + dim > old.dims[axis]):
                return None
            strides.append(stride if axis is None else new.strides[axis])
        offset = new.offset0 + sum(start * new.strides[axis] for axis, start in starts.items())
        return BufferView(self.new.buffer, strided(layout.dims, layout.dtype, strides, offset))


class _Sharer:
    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self._given, self._current = instructions, dict(enumerate(instructions))
        self.concats = {position for position, each in enumerate(instructions) if _is_plain_concat(each)}
        """The positions of concats. Their descriptors go stale, so one whose views change is replaced by copies."""
        self._written = {value.buffer for each in instructions for value in each.writes.values()}
        self._users: dict[PlannedBuffer, set[int]] = defaultdict(set)
        for position, each in enumerate(instructions):
            for value in each.values:
                self._users[value.buffer].add(position)

    def gather(self, position: int) -> None:
        """Move a concat's parts into its result. If they are already adjacent, move the result onto them."""
        parts = _parts(self._current[position])
        is_ours = parts[0].old.buffer in self._written  # A state may overwrite an input before the readers run.
        if len(parts) == 1 and is_ours and self._move(_Relocation(parts[0].new, parts[0].old)):
            return
        for part in parts:
            if part.old.buffer in self._users:  # A tensor that is listed twice moves only once.
                self._move(part)

    def skip_copy(self, position: int) -> None:
        """Drop the copy that makes a convolution's src dense, if the convolution can also read the slice itself."""
        copy = self._current.get(position)
        if not (isinstance(copy, PrimitiveCall) and copy.pd.kind == "reorder" and len(copy.reads) == 1):
            return
        source, result = copy.reads["src"], copy.result
        readers = [self._current[each] for each in self._users[result.buffer] - {position} if each in self._current]
        are_convolutions = all(isinstance(each, PrimitiveCall) and each.pd.kind == "convolution" for each in readers)
        if are_convolutions and source.buffer.is_temporary and not copy.post_ops:
            self._move(_Relocation(result, source), dropping=position)

    def instructions(self) -> Iterator[Instruction]:
        for position, each in self._current.items():
            if isinstance(each, PrimitiveCall) and position in self.concats and each is not self._given[position]:
                yield from (_copying(each, *part) for part in _parts(each) if not _is_same_place(*part))
            else:
                yield each

    def _move(self, move: _Relocation, dropping: int | None = None) -> bool:
        buffer = move.old.buffer
        if not _is_possible(move):
            return False
        changed: dict[int, Instruction] = {}
        for position in self._users[buffer].intersection(self._current) - {dropping}:
            each = self._current[position]
            views = {name: move.of(value) for name, value in each.named.items() if value.buffer is buffer}
            if not isinstance(each, PrimitiveCall) or None in views.values():
                return False
            call = _with_views(each, cast("dict[str, BufferView]", views))
            if not (moved := call if position in self.concats else _described_again(call)):
                return False
            changed[position] = moved
        self._current |= changed
        self._users[move.new.buffer] |= self._users.pop(buffer)
        if dropping is not None:
            del self._current[dropping]
        return True


def _is_plain_concat(call: Instruction) -> bool:
    if not (isinstance(call, PrimitiveCall) and isinstance(problem := problem_of(call.pd), Concat)):
        return False
    are_plain = all(v.is_static and not v.layout.inner_blocks and v.dtype == call.result.dtype for v in call.values)
    return are_plain and not problem.attrs.changes_values and call.result.dtype.bits >= 8


def _parts(concat: Instruction) -> list[_Relocation]:
    """Pair each source of a concat with its place in the result. Adjacent slices of one tensor count as one."""
    assert isinstance(concat, PrimitiveCall)
    axis, whole = cast(Concat, problem_of(concat.pd)).axis, concat.result
    sources: list[BufferView] = []
    for value in concat.reads.values():
        if sources and (joined := _joined(sources[-1], value, axis)):
            sources[-1] = joined
        else:
            sources.append(value)
    parts, start = [], 0
    for value in sources:
        parts.append(_Relocation(value, _along(whole, axis, start, value.dims[axis])))
        start += value.dims[axis]
    return parts


def _joined(first: BufferView, second: BufferView, axis: int) -> BufferView | None:
    with suppress(InvalidArguments):  # The joined view's elements would overlap.
        if _is_same_place(_along(first, axis, first.dims[axis], second.dims[axis]), second):
            return _along(first, axis, 0, first.dims[axis] + second.dims[axis])
    return None


def _along(value: BufferView, axis: int, start: int, extent: int) -> BufferView:
    layout = value.layout
    offset = layout.offset0 + start * layout.strides[axis]
    return BufferView(value.buffer, strided(replaced(layout.dims, axis, extent), layout.dtype, layout.strides, offset))


def _is_same_place(a: BufferView, b: BufferView) -> bool:
    return a.buffer is b.buffer and a.layout.offset0 == b.layout.offset0 and _steps(a.layout) == _steps(b.layout)


def _steps(layout: Layout) -> list[tuple[int, int]]:
    return [(dim, stride * (dim != 1)) for dim, stride in zip(layout.dims, layout.strides, strict=True)]


def _is_possible(move: _Relocation) -> bool:
    old, new = move
    if not all(each.is_static and each.buffer.whole.is_static and not each.layout.inner_blocks for each in move):
        return False
    is_whole = old.layout.is_dense and not old.layout.offset0 and old.layout.nbytes == old.buffer.layout.nbytes
    is_alike = old.dtype == new.dtype and old.dtype.bits >= 8 and old.buffer.engine is new.buffer.engine
    if not (is_whole and is_alike and old.buffer.is_temporary) or new.buffer is old.buffer or new.buffer.is_constant:
        return False
    pairs = sorted(zip(old.layout.strides, new.layout.strides, old.dims, strict=True))
    pairs = [(before, after, dim) for before, after, dim in pairs if dim != 1]
    run = next((before for before, after, _ in pairs if before != after), old.layout.size)
    ends = [1, *(after * dim for _, after, dim in pairs)]
    keeps_order = all(after >= end for (_, after, _), end in zip(pairs, ends, strict=False))
    jumps = [new.layout.offset0, *(after - before for before, after, _ in pairs)]
    is_aligned = not any(old.dtype.nbytes(abs(each)) % _ALIGNMENT for each in jumps)
    return keeps_order and is_aligned and old.dtype.nbytes(run) >= _LEAST_RUN_BYTES


def _with_views(call: PrimitiveCall, views: Mapping[str, BufferView]) -> PrimitiveCall:
    reads, writes = ({name: views.get(name, v) for name, v in each.items()} for each in (call.reads, call.writes))
    return dataclasses.replace(call, reads=reads, writes=writes)


def _described_again(call: PrimitiveCall) -> PrimitiveCall | None:
    """Describe the call for its new views. Returns None if the implementation changes or needs more scratchpad."""
    descs = {name: for_primitive(value.layout) for name, value in call.named.items()}
    if any(desc.is_runtime for desc in descs.values()):
        return None
    post_ops = [with_operands(op, position, descs) for position, op in enumerate(call.post_ops)]
    describe = call.describe.with_arguments(descs)
    try:
        pd = describe(post_ops)
    except (InvalidArguments, Unimplemented):
        return None
    is_as_told = all(pd.arguments.get(name) == desc for name, desc in descs.items())
    if not is_as_told or pd.impl != call.pd.impl or pd.scratchpad_size > call.pd.scratchpad_size:
        return None
    return dataclasses.replace(call, pd=pd, post_ops=post_ops, describe=describe)


def _copying(concat: PrimitiveCall, source: BufferView, target: BufferView) -> PrimitiveCall:
    descs = {"src": for_primitive(source.layout), "dst": for_primitive(target.layout)}
    describe = Description(api.reorder, target.buffer.engine, descs)
    reads, writes = {"src": source}, {"dst": target}
    return dataclasses.replace(concat, reads=reads, writes=writes, pd=describe(()), describe=describe)
