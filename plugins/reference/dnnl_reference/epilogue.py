"""What every primitive ends with: the post-ops, then one rounding to the type of dst."""

from __future__ import annotations

from collections.abc import Mapping
from typing import assert_never

from dnnl_reference.boxes import Array, Box, part, widen
from dnnl_reference.functions import binary, eltwise
from dnnl_reference.rounding import convert
from dnnl_runtime.plugin import BinaryOp, EltwiseOp, Problem, SumOp, post_op_argument


def finish(problem: Problem, tensors: Mapping[str, Array], box: Box, values: Array) -> None:
    """Store the result for one box of dst."""
    dst = part(tensors["dst"], box)
    for position, op in enumerate(problem.attrs.post_ops):
        match op:
            case EltwiseOp():
                values = eltwise(op, widen(values))
            case SumOp():
                if op.scale:
                    values = widen(widen(values) + op.scale * widen(dst))
            case BinaryOp():
                values = binary(op.algorithm, widen(values), widen(part(tensors[post_op_argument(position)], box)))
            case _:
                assert_never(op)
    dst[...] = convert(values, problem.dst.dtype)
