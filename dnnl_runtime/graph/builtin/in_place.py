"""A fused add whose operand is needed no more becomes a sum into that operand: one tensor less in the cache."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from dnnl_runtime import post
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.builtin.instructions import Buffer, Instruction, PrimitiveCall
from dnnl_runtime.problems import BinaryOp, post_op_argument


def sum_in_place(instructions: Sequence[Instruction]) -> tuple[list[Instruction], dict[Buffer, Buffer]]:
    """The instructions with such sums, and for each buffer that they write, the first to have had its bytes."""
    last_reader = {value.buffer: each for each in instructions for value in each.reads.values()}
    rewritten, homes = list(instructions), dict[Buffer, Buffer]()
    for index, call in enumerate(instructions):
        if not isinstance(call, PrimitiveCall):
            continue
        dst, buffers = call.writes["dst"], [value.buffer for value in call.reads.values()]
        for position, op in enumerate(call.post_ops):
            if not (isinstance(op, BinaryOp) and op.algorithm == "add"):
                continue
            buffer, desc = call.reads[post_op_argument(position)]
            is_spent = last_reader[buffer] is call and buffers.count(buffer) == 1
            can_share = desc == dst.desc and buffer.is_temporary and dst.buffer.is_temporary
            if is_spent and can_share and (summing := _with_sum(call, position)):
                rewritten[index], homes[dst.buffer] = summing, homes.get(buffer, buffer)
                break
    return rewritten, homes


def _with_sum(call: PrimitiveCall, position: int) -> PrimitiveCall | None:
    """None unless the same implementation takes it, in the same layouts."""
    post_ops = [*call.post_ops[:position], post.sum(), *call.post_ops[position + 1 :]]
    try:
        pd = call.describe(post_ops=post_ops)
    except Unimplemented:
        return None
    if pd.impl != call.pd.impl or any(desc != call.pd.arguments[name] for name, desc in pd.arguments.items()):
        return None
    reads = {name: value for name, value in call.reads.items() if name in pd.arguments}
    return dataclasses.replace(call, pd=pd, post_ops=post_ops, reads=reads)
