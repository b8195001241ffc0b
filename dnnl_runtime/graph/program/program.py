"""Instructions made to run: those on constants once, the others in planned memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from dnnl_runtime.api import Engine
from dnnl_runtime.graph.backends.backend import Step
from dnnl_runtime.graph.program.arena import Arena
from dnnl_runtime.graph.program.in_place import inplace_ports, sum_in_place
from dnnl_runtime.graph.program.instructions import Instruction, PrimitiveCall
from dnnl_runtime.graph.program.values import Buffer, Value
from dnnl_runtime.graph.sizes.layouts import for_primitive
from dnnl_runtime.locks import cached_property

Tenant: TypeAlias = Buffer | Instruction
"""An instruction stands for its scratchpad."""


class Program:
    """A lowered partition, compiled and planned, that lacks only the values of its constants."""

    def __init__(self, engine: Engine, instructions: Sequence[Instruction], outputs: Mapping[int, Value]) -> None:
        needed = needed_for((value.buffer for value in outputs.values()), instructions)
        self.engine = engine
        self.outputs = {id: for_primitive(value.layout) for id, value in outputs.items()}
        self.once = [each for each in needed if each.is_constant]
        self.always, self.homes = sum_in_place([each for each in needed if not each.is_constant])
        self.inplace_ports = sorted(pair for pair in inplace_ports(self.always) if pair[0] not in outputs)
        values = [value for each in self.always for value in each.values]
        self.is_static = all(value.is_static for value in values)
        engines = {engine} | {value.buffer.engine for value in values}
        self.arenas = {where: Arena(self._needs(each, where) for each in self.always) for where in engines}
        self.primitives = [each.primitive for each in self.always if isinstance(each, PrimitiveCall)]
        """Compiled now, so that no execution has to."""

    @cached_property
    def steps(self) -> list[Step]:
        return [each.step for each in self.always]

    @cached_property
    def preparation(self) -> list[Step]:
        return [each.step for each in self.once]

    def _needs(self, instruction: Instruction, engine: Engine) -> dict[Tenant, int]:
        buffers = (self.homes.get(value.buffer, value.buffer) for value in instruction.values)
        needs: dict[Tenant, int] = {b: b.layout.nbytes for b in buffers if b.is_temporary and b.engine is engine}
        if (
            isinstance(instruction, PrimitiveCall)
            and instruction.pd.engine is engine
            and instruction.pd.scratchpad_size
        ):
            needs[instruction] = instruction.pd.scratchpad_size
        return needs


def needed_for(buffers: Iterable[Buffer], instructions: Sequence[Instruction]) -> list[Instruction]:
    wanted, needed = set(buffers), []
    for each in reversed(instructions):
        if any(value.buffer in wanted for value in each.writes.values()):
            wanted.update(value.buffer for value in each.reads.values())
            needed.append(each)
    return needed[::-1]
