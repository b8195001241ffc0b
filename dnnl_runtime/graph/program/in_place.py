"""In-place execution: letting a result reuse the memory of an operand that is no longer needed."""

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
    """Turn add post-ops into sum post-ops, and let scatters update their src. Each saves one tensor.

    Returns the new instructions, and a map from each temporary written this way to the buffer that first owned its
    memory.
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
        else:  # The result is an output, so all earlier users of this memory write into the output too.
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
    """Return the scatter as an in-place update, or None unless the same implementation takes it without src."""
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
    """Yield the ids of each input and output for which the caller may pass the same memory."""
    for _, call, spent in _with_spent_operands(instructions):
        for name in spent.keys() & plan_of(call.pd).problem.in_place:
            source, target = spent[name].buffer, call.result.buffer
            if source.port is not None and target.port is not None and not (source.is_constant or call.overwrites):
                yield source.port, target.port


def _with_spent_operands(
    instructions: Sequence[Instruction],
) -> Iterator[tuple[int, PrimitiveCall, dict[str, BufferView]]]:
    """Yield each primitive with the operands that it reads once, for the last time, and in its result's layout.

    A primitive that writes only part of a buffer is skipped, since it cannot take over another buffer.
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
    """Replace an add by a sum post-op, or return None if that would change the implementation or the layouts."""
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
