"""Hypothesis strategies for layouts, each paired with its offsets worked out by brute force."""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import dnnl_runtime as dnnl

LETTERS = "abcdefghijkl"


class Layout(NamedTuple):
    desc: dnnl.MemoryDesc
    offsets: np.ndarray
    """Where each element of the padded tensor lives."""

    @property
    def logical(self):
        return self.offsets[(*map(slice, self.desc.dims), ...)]


def tag_text(order, blocks):
    blocked = {axis for _, axis in blocks}
    outer = "".join(LETTERS[axis].upper() if axis in blocked else LETTERS[axis] for axis in order)
    return outer + "".join(f"{size}{LETTERS[axis]}" for size, axis in blocks)


def walk(dims, order, blocks):
    """Number the cells of the loop nest that a tag spells, in the order in which it visits them."""
    sizes = [math.prod(size for size, of in blocks if of == axis) for axis in range(len(dims))]
    outer = [-(-extent // size) for extent, size in zip(dims, sizes, strict=True)]
    loops = [(outer[axis], axis) for axis in order] + list(blocks)
    offsets = np.full([count * size for count, size in zip(outer, sizes, strict=True)], -1)
    for offset, counters in enumerate(np.ndindex(*(count for count, _ in loops))):
        index = [0] * len(dims)
        for counter, (count, axis) in zip(counters, loops, strict=True):
            index[axis] = index[axis] * count + counter
        offsets[tuple(index)] = offset
    return offsets


def shapes(min_extent=1):
    return st.lists(st.integers(min_extent, 6), max_size=4).map(tuple)


@st.composite
def tags(draw, rank):
    """An order of the axes, and inner blocks."""
    block = st.tuples(st.integers(1, 4), st.integers(0, max(rank - 1, 0)))
    return tuple(draw(st.permutations(range(rank)))), tuple(draw(st.lists(block, max_size=3 if rank else 0)))


@st.composite
def tagged(draw, dims=None, dtype="f32"):
    dims = draw(shapes()) if dims is None else dims
    order, blocks = draw(tags(len(dims)))
    return Layout(dnnl.MemoryDesc(dims, dtype, tag_text(order, blocks)), walk(dims, order, blocks))


@st.composite
def strided(draw, dims=None, dtype="f32"):
    """Plain layouts with gaps and an offset0."""
    dims = draw(shapes()) if dims is None else dims
    strides, reach, offset0 = [0] * len(dims), 1, draw(st.integers(0, 3))
    for axis in draw(st.permutations(range(len(dims)))):
        strides[axis] = reach + draw(st.integers(0, 2))
        reach = strides[axis] * dims[axis]
    offsets = offset0 + np.tensordot(np.array(strides, int), np.indices(dims), 1)
    return Layout(dnnl.MemoryDesc(dims, dtype, strides=strides, offset0=offset0), offsets)


@st.composite
def views(draw, parents):
    """A submemory that cuts no block, or only the one that holds all of it."""
    parent = draw(parents)
    dims, starts, cuts = [], [], []
    for extent, block in zip(parent.desc.dims, parent.desc.block_dims, strict=True):
        start = draw(st.sampled_from(range(0, extent, block)))
        rest = extent - start
        size = draw(st.sampled_from([n for n in range(1, rest + 1) if n == rest or n < block or n % block == 0]))
        dims.append(size)
        starts.append(start)
        cuts.append(slice(start, None if size == rest else start + size))
    return Layout(parent.desc.submemory(dims, starts), parent.offsets[(*cuts, ...)])


def layouts(dtype="f32"):
    whole = tagged(dtype=dtype) | strided(dtype=dtype)
    return whole | views(whole) | views(views(whole))
