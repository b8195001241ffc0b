"""Where a result may take the bytes of an operand that is needed no more."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from dnnl_runtime import api, post
from dnnl_runtime.api.primitive_desc import plan_of, problem_of
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.program.instructions import Instruction, PrimitiveCall
from dnnl_runtime.graph.program.values import BufferView, PlannedBuffer
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.problems import BinaryOp, Scatter, post_op_argument


def in_place(instructions: Sequence[Instruction]) -> tuple[list[Instruction], dict[PlannedBuffer, PlannedBuffer]]:
    """A fused add becomes a sum into its operand, and a scatter updates its src. Each saves a tensor.

    With the instructions comes, for each temporary that is written so, the first to have had its bytes.
    """
    rewritten, overwritten = list(instructions), dict[PlannedBuffer, PlannedBuffer]()
    for index, call, spent in _with_spent_operands(instructions):
        spent = {name: value for name, value in spent.items() if value.buffer.is_temporary}
        if not (updating := spent and (_summing(call, spent) or _scattering(call, spent))):
            continue
        assert updating.overwrites
        rewritten[index], result = updating, call.result.buffer
        first = overwritten.get(updating.overwrites.buffer, updating.overwrites.buffer)
        if result.is_temporary:
            overwritten[result] = first
        else:  # All that had these bytes is written into the output from the start.
            for buffer in (first, *(each for each, origin in overwritten.items() if origin is first)):
                buffer.port = result.port
    return rewritten, overwritten


def _summing(call: PrimitiveCall, spent: Mapping[str, BufferView]) -> PrimitiveCall | None:
    for position, op in enumerate(call.post_ops if call.result.buffer.is_temporary else ()):
        is_add = isinstance(op, BinaryOp) and op.algorithm == "add"
        if is_add and post_op_argument(position) in spent and (summing := _with_sum(call, position)):
            return summing
    return None


def _scattering(call: PrimitiveCall, spent: Mapping[str, BufferView]) -> PrimitiveCall | None:
    """None unless the same implementation takes the scatter without its src."""
    pd, problem = call.pd, problem_of(call.pd)
    if not (isinstance(problem, Scatter) and problem.algorithm == "replace" and "src" in spent):
        return None
    tensors = problem.indices, problem.updates, problem.dst
    try:
        own = api.scatter(pd.engine, None, *tensors, axis=problem.axis, distinct=problem.distinct)
    except Unimplemented:
        return None
    reads = {name: value for name, value in call.reads.items() if name != "src"}
    return dataclasses.replace(call, pd=own, reads=reads, overwrites=spent["src"]) if own.impl == pd.impl else None


def inplace_ports(instructions: Sequence[Instruction]) -> Iterator[tuple[int, int]]:
    """The ids of each input and output that may be the very same memory."""
    for _, call, spent in _with_spent_operands(instructions):
        for name in spent.keys() & plan_of(call.pd).problem.in_place:
            source, target = spent[name].buffer, call.result.buffer
            if source.port is not None and target.port is not None and not (source.is_constant or call.overwrites):
                yield source.port, target.port


def _with_spent_operands(
    instructions: Sequence[Instruction],
) -> Iterator[tuple[int, PrimitiveCall, dict[str, BufferView]]]:
    """For each primitive, the buffers that it reads last, once, and in the layout of its result.

    A result that is only a part of its buffer takes no other's bytes.
    """
    last_reader = {value.buffer: each for each in instructions for value in each.reads.values()}
    writers = Counter(value.buffer for each in instructions for value in each.writes.values())
    for index, call in enumerate(instructions):
        if isinstance(call, PrimitiveCall) and writers[call.result.buffer] == 1:
            buffers, layout = [value.buffer for value in call.reads.values()], call.result.layout
            spent = {
                name: value
                for name, value in call.reads.items()
                if last_reader[value.buffer] is call and buffers.count(value.buffer) == 1
                if value.layout == layout
                if (value.buffer.layout == layout or same(value.buffer.layout.nbytes, layout.nbytes))
            }
            yield index, call, spent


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
    overwrites = call.reads[post_op_argument(position)]
    return dataclasses.replace(call, pd=pd, post_ops=post_ops, reads=reads, overwrites=overwrites)
