"""Stride arithmetic on bare tuples."""

from __future__ import annotations

import math

from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.layout.tags import Block, Tag

RUNTIME_DIM = -(2**63)
"""A placeholder for a dim or a stride whose value comes from the memory passed at execution."""


def block_sizes(rank: int, blocks: tuple[Block, ...]) -> tuple[int, ...]:
    sizes = [1] * rank
    for size, axis in blocks:
        sizes[axis] *= size
    return tuple(sizes)


def pad_to_blocks(dims: tuple[int, ...], blocks: tuple[Block, ...]) -> tuple[int, ...]:
    sizes = block_sizes(len(dims), blocks)
    return tuple(d if d == RUNTIME_DIM else -(-d // size) * size for d, size in zip(dims, sizes, strict=True))


def dense_strides(padded_dims: tuple[int, ...], tag: Tag) -> tuple[int, ...]:
    sizes = block_sizes(len(padded_dims), tag.blocks)
    strides, stride = [0] * len(padded_dims), math.prod(sizes)
    for axis in reversed(tag.order):
        strides[axis] = stride
        unknown = RUNTIME_DIM in (stride, padded_dims[axis])
        stride = RUNTIME_DIM if unknown else stride * max(padded_dims[axis] // sizes[axis], 1)
    return tuple(strides)


def check_no_overlap(
    padded_dims: tuple[int, ...], strides: tuple[int, ...], blocks: tuple[Block, ...], *, interleaved: bool
) -> None:
    """Reject strides that are negative or make two elements overlap. A stride of 0 is allowed, and broadcasts.

    Each stride must be at least the size times the stride of the next inner axis. With `interleaved`, it only has to
    reach past the last element of that axis.
    """
    if len(strides) != len(padded_dims):
        raise InvalidArguments(f"strides {strides} do not match the {len(padded_dims)} axes of the dims")
    if any(s < 0 and s != RUNTIME_DIM for s in strides):
        raise InvalidArguments(f"strides {strides} must not be negative")
    if 0 in padded_dims or RUNTIME_DIM in padded_dims or RUNTIME_DIM in strides:
        return
    sizes = block_sizes(len(padded_dims), blocks)
    reach = math.prod(sizes)
    for stride, extent in sorted((s, -(-d // b)) for s, d, b in zip(strides, padded_dims, sizes, strict=True)):
        if stride and extent > 1:
            if stride < reach:
                raise InvalidArguments(f"strides {strides} overlap for dims {padded_dims}: {stride} is below {reach}")
            reach = reach + stride * (extent - 1) if interleaved else stride * extent


def cut_extent(scaled: float) -> int:
    """Round a scaled size down to an integer, which must fit in 64 bits."""
    check(scaled < 2**63, f"an extent times its factor is {scaled}, which overflows 64 bits")
    return int(scaled)
