"""Conversion of the tensors and post-ops that the array functions accept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime import post
from dnnl_runtime.api import Memory
from dnnl_runtime.api.memory import as_ndarray
from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.problems import EltwiseOp, post_op_argument

Array: TypeAlias = NDArray[Any]
Tensor: TypeAlias = Any
"""A NumPy array, a DLPack tensor in host memory, or a `Memory`."""
PostOps: TypeAlias = Sequence[str | EltwiseOp | tuple[str, Tensor]]
Chain: TypeAlias = tuple[EltwiseOp | str, ...]
"""Post-ops without their operands: a string is the algorithm of a binary one."""


def as_array(name: str, tensor: Tensor) -> Array:
    if type(tensor) is np.ndarray:
        return tensor
    try:
        return tensor.numpy() if isinstance(tensor, Memory) else as_ndarray(tensor)
    except InvalidArguments as error:
        raise InvalidArguments(f"{name}: {error}") from None


def given_arrays(**tensors: Tensor | None) -> dict[str, Array]:
    return {name: as_array(name, tensor) for name, tensor in tensors.items() if tensor is not None}


def with_rank(array: Array, rank: int) -> Array:
    """Add leading axes of size 1 up to `rank`, as broadcasting does."""
    return array if array.ndim >= rank else array[(np.newaxis,) * (rank - array.ndim)]


def split_post_ops(post_ops: PostOps, align: Callable[[Array], Array]) -> tuple[Chain, dict[str, Array]]:
    """Split post-ops into a hashable chain and their operands by argument name.

    `align` reshapes an operand to the axes of the primitive's dst.
    """
    if not isinstance(post_ops, list | tuple):
        raise InvalidArguments(f"post_ops is {post_ops!r}, expected a list")
    chain: list[EltwiseOp | str] = []
    operands = {}
    for position, op in enumerate(post_ops):
        name = post_op_argument(position)
        match op:
            case EltwiseOp():
                chain.append(op)
            case str():
                chain.append(post.eltwise(op))
            case (str(algorithm), operand):
                chain.append(algorithm)
                operands[name] = align(as_array(name, operand))
            case _:
                raise InvalidArguments(
                    f"{name} is {op!r}, expected a name such as 'relu', a result of dnnl.post.eltwise,"
                    " or a pair such as ('add', array)"
                )
    return tuple(chain), operands
