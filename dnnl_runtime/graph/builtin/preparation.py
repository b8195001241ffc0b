"""The work on a program's constants, done once."""

from __future__ import annotations

from collections.abc import Hashable

from dnnl_runtime.api import Memory, Stream
from dnnl_runtime.device import Argument
from dnnl_runtime.graph.builtin.program import Program, needed_for
from dnnl_runtime.graph.builtin.values import Buffer, Value
from dnnl_runtime.graph.constants import Constants
from dnnl_runtime.graph.layouts import concrete
from dnnl_runtime.graph.symbols import Sizes


def prepared(program: Program, constants: Constants) -> dict[Buffer, Memory]:
    """The constants that executions read. What an earlier compilation has made of the same values is shared."""
    keys = _keys(program, constants)
    kept = dict.fromkeys(v.buffer for each in program.always for v in each.reads.values() if v.buffer.is_constant)
    memories = {buffer: memory for buffer in kept if (memory := constants.derived.get(keys[buffer])) is not None}
    missing = [buffer for buffer in kept if buffer not in memories]

    def memory_of(buffer: Buffer) -> Memory:
        if buffer not in memories:
            is_given = buffer.port is not None
            memories[buffer] = (
                constants[buffer.port or 0] if is_given else Memory(concrete(buffer.layout, Sizes()), buffer.engine)
            )
        return memories[buffer]

    def locate(value: Value) -> Argument:
        memory, desc = memory_of(value.buffer), concrete(value.layout, Sizes())
        return Argument(memory.storage, desc.at_offset(memory.desc.offset0 + desc.offset0))

    shared = set(memories)
    work = needed_for(
        missing, [each for each in program.once if not {v.buffer for v in each.writes.values()} <= shared]
    )
    last_reader = {value.buffer: each for each in work for value in each.reads.values()}
    stream = Stream(program.engine)
    for each in work:
        stream.submit([each.bind(locate, None, program.engine)]).wait()
        for buffer in {value.buffer for value in each.reads.values()}:
            if last_reader[buffer] is each and buffer not in kept:
                del memories[buffer]
    for buffer in missing:
        memory = memory_of(buffer)
        may_change = buffer.port is not None and program.engine.is_host and not memory.storage.readonly
        memories[buffer] = constants.derived[keys[buffer]] = _copy_of(memory) if may_change else memory
    return {buffer: memories[buffer] for buffer in kept}


def _keys(program: Program, constants: Constants) -> dict[Buffer, Hashable]:
    """For each constant, one that tells how it comes about."""
    keys: dict[Buffer, Hashable] = {}
    for each in (*program.once, *program.always):
        for buffer, _ in each.reads.values():
            if buffer.is_constant and buffer not in keys:
                keys[buffer] = None if buffer.port is None else constants.identity(buffer.port), buffer.layout
        if each.is_constant:
            # A set keeps its hash, which would otherwise be worked out along the whole chain.
            recipe = frozenset([each.signature, *((name, keys[v.buffer], v.layout) for name, v in each.reads.items())])
            keys |= {value.buffer: (recipe, name, value.buffer.engine) for name, value in each.writes.items()}
    return keys


def _copy_of(memory: Memory) -> Memory:
    copy = Memory(memory.desc.at_offset(0), memory.engine)
    copy.write(memory.numpy())
    return copy
