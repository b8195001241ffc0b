"""Reshaping a layout without moving data."""

from __future__ import annotations

import itertools
import math

from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.layout.strides import block_sizes
from dnnl_runtime.layout.tags import Block

Ints = tuple[int, ...]


def reshape_layout(
    dims: Ints, padded_dims: Ints, strides: Ints, blocks: tuple[Block, ...], new_dims: Ints
) -> tuple[Ints, Ints, tuple[Block, ...]]:
    """Return the padded dims, strides and blocks for `new_dims`, which must have the same volume as `dims`.

    Old and new axes are matched starting from the last.
    """
    sizes = block_sizes(len(dims), blocks)
    old, new = list(range(len(dims))), list(range(len(new_dims)))
    new_padded, new_strides = list(new_dims), [0] * len(new_dims)
    carried: dict[int, int] = {}
    next_stride = math.prod(sizes)  # The stride for a new axis of size 1, which keeps it in its place in the order.

    def refuse(reason: str) -> InvalidArguments:
        return InvalidArguments(f"cannot reshape {dims} to {new_dims} without moving data: {reason}")

    def take_plain() -> int:
        axis = old.pop()
        if sizes[axis] > 1:
            raise refuse(f"axis {axis} is blocked")
        return axis

    while old or new:
        if old and new and dims[old[-1]] == new_dims[new[-1]]:
            source, target = old.pop(), new.pop()
            carried[source] = target
            new_padded[target], new_strides[target] = padded_dims[source], strides[source]
            next_stride = strides[source] * max(padded_dims[source] // sizes[source], 1)
        elif new and new_dims[new[-1]] == 1:
            new_strides[new.pop()] = next_stride
        elif old and dims[old[-1]] == 1:
            take_plain()
        else:
            sources: list[int] = []
            targets: list[int] = []
            taken = given = 1
            while not sources or taken != given:
                if not taken * given or not (old if taken <= given else new):
                    raise refuse("an axis of length 0 can only be carried over")
                if taken <= given:
                    sources.append(take_plain())
                    taken *= dims[sources[-1]]
                else:
                    targets.append(new.pop())
                    given *= new_dims[targets[-1]]
            for inner, outer in itertools.pairwise(axis for axis in sources if dims[axis] > 1):
                if strides[outer] != dims[inner] * strides[inner]:
                    raise refuse(f"axes {outer} and {inner} are not dense in logical order")
            next_stride = strides[sources[0]]
            for target in targets:
                new_strides[target] = next_stride
                next_stride *= new_dims[target]

    new_blocks = tuple(Block(size, carried[axis]) for size, axis in blocks if axis in carried)
    return tuple(new_padded), tuple(new_strides), new_blocks
