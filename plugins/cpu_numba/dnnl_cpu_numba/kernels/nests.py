"""Turns any layouts into plain strided loop nests, so that no kernel has to handle blocks or padded tails.

A blocked axis is like a number with several digits, each with its own stride. A range of the axis is cut at the blocks
of all tensors, into a few boxes in which the digits vary independently. For example, 37 channels in blocks of 16 become
a box of 2 x 16 at channel 0, and a box of 5 at channel 32.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dnnl_cpu_numba.ir import View
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.runtime.program import JobFunction, TensorRef
from dnnl_runtime import MemoryDesc


class Loop(NamedTuple):
    extent: int
    strides: tuple[int, ...]
    """One per tensor."""


class Nest(NamedTuple):
    loops: list[Loop]
    offsets: list[int]
    """One per tensor."""


def can_nest(descs: Sequence[MemoryDesc]) -> bool:
    """Whether the blocks of each axis divide one another, as 4 and 16 do, and 4 and 6 do not."""
    chains = (_steps(descs, axis) for axis in range(descs[0].ndims))
    return all(coarse % fine == 0 for chain in chains for coarse, fine in itertools.pairwise(chain))


def nests(descs: Sequence[MemoryDesc], box: Sequence[range]) -> Iterator[Nest]:
    """Yield loop nests that visit each index of the box once, in the first tensor's order. Others may broadcast."""

    def distances(axis: int, position: int) -> tuple[int, ...]:
        broadcasts = (desc.dims[axis] < descs[0].dims[axis] for desc in descs)
        return tuple(0 if still else _distance(d, axis, position) for d, still in zip(descs, broadcasts, strict=True))

    per_axis = [list(_pieces(span, _steps(descs, axis))) for axis, span in enumerate(box)]
    for pieces in itertools.product(*per_axis):
        loops = (Loop(n, distances(axis, step)) for axis, (_, digits) in enumerate(pieces) for n, step in digits)
        starts = [distances(axis, start) for axis, (start, _) in enumerate(pieces)]
        yield Nest(merged(loops), [sum(start[i] for start in starts) for i in range(len(descs))])


def merged(loops: Iterable[Loop]) -> list[Loop]:
    """Drop loops of extent 1, sort the rest outermost first, and merge those that are contiguous in every tensor."""
    joined: list[Loop] = []
    for loop in sorted(loops, key=lambda loop: (loop.strides[0] > 0, -loop.strides[0])):
        if loop.extent == 1:
            continue
        if joined and joined[-1].strides == tuple(stride * loop.extent for stride in loop.strides):
            loop = Loop(joined.pop().extent * loop.extent, loop.strides)
        joined.append(loop)
    return joined


def in_words(nest: Nest, bits: int) -> Nest | None:
    """Rewrite a nest to copy 32-bit elements, if its innermost loop covers exactly one word of every tensor."""
    *outer, (terms, strides) = nest.loops or [single_pass(1)]
    distances = (*nest.offsets, *(stride for loop in outer for stride in loop.strides))
    if terms * bits != 32 or set(strides) != {1} or any(distance % terms for distance in distances):
        return None
    loops = [Loop(loop.extent, tuple(stride // terms for stride in loop.strides)) for loop in outer]
    return Nest(loops, [offset // terms for offset in nest.offsets])


def single_pass(tensors: int) -> Loop:
    """Return a loop of one iteration, as a placeholder where a kernel needs a loop."""
    return Loop(1, (0,) * tensors)


def views_of(
    v: JobFunction, tensors: Sequence[TensorRef], loops: Sequence[Loop], *, raw: bool = False
) -> dict[TensorRef, View]:
    """Return a view of each tensor that has one axis for each loop."""
    return {each: v.view(each, [loop.strides[i] for loop in loops], raw=raw) for i, each in enumerate(tensors)}


def _steps(descs: Sequence[MemoryDesc], axis: int) -> list[int]:
    """List the steps of the axis's digits across all tensors, largest first. Blocks of 16 give [16, 1]."""
    digits = (digit for desc in descs if desc.padded_dims[axis] > 1 for digit in desc.sub_axes if digit.axis == axis)
    return sorted({1, *(digit.step for digit in digits)}, reverse=True)


def _pieces(span: range, steps: Sequence[int]) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Cut a range into boxes. Yield each box's start, and the extent and step of each of its digits."""
    if not span:
        return
    step, finer = steps[0], steps[1:]
    first, last = ceil_div(span.start, step) * step, span.stop // step * step
    if first > last:
        yield from _pieces(span, finer)
        return
    yield from _pieces(range(span.start, first), finer)
    if first < last:
        whole = [(coarse // fine, fine) for coarse, fine in itertools.pairwise(steps)]
        yield first, [((last - first) // step, step), *whole]
    yield from _pieces(range(last, span.stop), finer)


def _distance(desc: MemoryDesc, axis: int, position: int) -> int:
    """Return the offset in elements from index 0 to `position` along one axis."""
    digits = (digit for digit in desc.sub_axes if digit.axis == axis)
    return sum(position // step % extent * stride for _, step, extent, stride in digits)
