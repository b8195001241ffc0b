"""Instructions made to run: those on constants once, the others in planned memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from dnnl_runtime.api import Engine, Memory, Stream
from dnnl_runtime.device import Launch
from dnnl_runtime.graph.arena import Arena
from dnnl_runtime.graph.backend import PartitionKernel
from dnnl_runtime.graph.builtin.in_place import sum_in_place
from dnnl_runtime.graph.builtin.instructions import Buffer, Instruction, PrimitiveCall, Value, from_host
from dnnl_runtime.layout import MemoryDesc

Tenant: TypeAlias = Buffer | Instruction
"""An instruction stands for its scratchpad."""


class Program:
    """A lowered partition, compiled and planned, that lacks only the values of its constants."""

    def __init__(self, engine: Engine, instructions: Sequence[Instruction], outputs: Mapping[int, Value]) -> None:
        needed = _needed_for({value.buffer for value in outputs.values()}, instructions)
        self.engine = engine
        self.outputs = {id: value.desc for id, value in outputs.items()}
        self.once = [each for each in needed if each.is_constant]
        self.always, self.homes = sum_in_place([each for each in needed if not each.is_constant])
        engines = {engine} | {value.buffer.engine for each in self.always for value in each.values}
        self.arenas = {where: Arena(self._needs(each, where) for each in self.always) for where in engines}
        for each in (*self.once, *self.always):
            each.compile()

    def _needs(self, instruction: Instruction, engine: Engine) -> dict[Tenant, int]:
        needs: dict[Tenant, int] = {}
        for buffer, desc in instruction.values:
            if buffer.is_temporary and buffer.engine is engine:
                home = self.homes.get(buffer, buffer)
                needs[home] = max(needs.get(home, 0), desc.nbytes)
        if isinstance(instruction, PrimitiveCall) and instruction.pd.engine is engine:
            needs[instruction] = instruction.pd.scratchpad_size
        return needs

    def prepare(self, constants: Mapping[int, Memory]) -> PartitionKernel:
        """Run what depends on the constants alone, keeping of the results only what the rest reads."""
        last_reader = {value.buffer: each for each in (*self.once, *self.always) for value in each.reads.values()}
        memories: dict[Buffer, Memory] = {}

        def memory_of(value: Value) -> Memory:
            buffer = value.buffer
            if buffer not in memories:
                memories[buffer] = Memory(value.desc, buffer.engine) if buffer.port is None else constants[buffer.port]
            return value.within(memories[buffer])

        stream = Stream(self.engine)
        for each in self.once:
            stream.submit(self.runnable(each, each.bind(memory_of, None))).wait()
            for buffer in {value.buffer for value in each.reads.values() if last_reader[value.buffer] is each}:
                del memories[buffer]
        kept = {v: memory_of(v) for each in self.always for v in each.reads.values() if v.buffer.is_constant}
        borrowed = [value for value in kept if value.buffer.port is not None and self.engine.is_host]
        return _ProgramKernel(self, kept | {value: _copy_of(kept[value]) for value in borrowed})

    def runnable(self, instruction: Instruction, launches: list[Launch]) -> list[Launch]:
        """An instruction's launches, fit for a queue of this program's engine."""
        is_foreign = isinstance(instruction, PrimitiveCall) and instruction.pd.engine is not self.engine
        return [from_host(launches)] if is_foreign else launches


class _ProgramKernel(PartitionKernel):
    def __init__(self, program: Program, constants: Mapping[Value, Memory]) -> None:
        self._program, self._constants = program, constants
        self.steps = [each.step for each in program.always]
        self.preparation = [each.step for each in program.once]
        self.scratchpad = program.arenas[program.engine].nbytes

    def bind(self, memories: Mapping[int, Memory], scratchpad: Memory) -> list[Launch]:
        program = self._program
        rooms = {
            engine: scratchpad if engine is program.engine else Memory(MemoryDesc((arena.nbytes,), "u8"), engine)
            for engine, arena in program.arenas.items()
        }

        def place(tenant: Tenant, desc: MemoryDesc, engine: Engine) -> Memory:
            return program.arenas[engine].place(tenant, desc, rooms[engine])

        def memory_of(value: Value) -> Memory:
            buffer = value.buffer
            if buffer.is_constant:
                return self._constants[value]
            if buffer.port is not None:
                return value.within(memories[buffer.port])
            return place(program.homes.get(buffer, buffer), value.desc, buffer.engine)

        launches = []
        for each in program.always:
            own = None
            if isinstance(each, PrimitiveCall):
                own = place(each, MemoryDesc((each.pd.scratchpad_size,), "u8"), each.pd.engine)
            launches += program.runnable(each, each.bind(memory_of, own))
        return launches


def _needed_for(buffers: set[Buffer], instructions: Sequence[Instruction]) -> list[Instruction]:
    needed = []
    for each in reversed(instructions):
        if any(value.buffer in buffers for value in each.writes.values()):
            buffers.update(value.buffer for value in each.reads.values())
            needed.append(each)
    return needed[::-1]


def _copy_of(memory: Memory) -> Memory:
    copy = Memory(memory.desc.at_offset(0), memory.engine)
    copy.write(memory.numpy())
    return copy
