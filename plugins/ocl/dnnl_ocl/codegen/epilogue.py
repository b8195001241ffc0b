"""Post-ops as OpenCL C. They run in registers, between a kernel's result and its one rounding to dst."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from dnnl_ocl.codegen.tensors import identifier
from dnnl_runtime.plugin import BinaryOp, EltwiseOp, PostOp, SumOp, post_op_argument

_BEFORE_POST_OPS = {"scales_src": "*", "scales_weights": "*", "bias": "+"}
_AFTER_POST_OPS = {"scales_dst": "/", "zero_points_dst": "+"}


def epilogue_statements(post_ops: Sequence[PostOp], tensors: Collection[str]) -> Iterator[str]:
    """Statements that update the vector `x` of the point `at`. The names of the kernel's tensors say what else acts."""
    yield from _updates(_BEFORE_POST_OPS, tensors)
    for position, op in enumerate(post_ops):
        match op:
            case EltwiseOp():
                yield f"x = {eltwise_call(op)};"
            case SumOp():
                if op.scale:
                    yield f"x += {float_literal(op.scale)} * load_dst(args, at);"
            case BinaryOp():
                yield f"x = binary_{op.algorithm}(x, load_{identifier(post_op_argument(position))}(args, at));"
    yield from _updates(_AFTER_POST_OPS, tensors)


def _updates(operators: Mapping[str, str], tensors: Collection[str]) -> Iterator[str]:
    return (f"x {operator}= load_{name}(args, at);" for name, operator in operators.items() if name in tensors)


def eltwise_call(op: EltwiseOp, x: str = "x") -> str:
    """The function of kernels/include/functions.cl, applied to `x`."""
    return f"eltwise_{op.algorithm}({x}, {float_literal(op.alpha)}, {float_literal(op.beta)})"


def float_literal(value: float) -> str:
    """In hexadecimal, which no compiler can round differently."""
    if math.isinf(value):
        return "INFINITY" if value > 0 else "(-INFINITY)"
    return f"({value.hex()}f)"
