"""A program with its constants, bound to memories."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from dnnl_runtime.api import Memory
from dnnl_runtime.device import Argument, Launch, batch
from dnnl_runtime.graph.backends.backend import PartitionKernel, Step
from dnnl_runtime.graph.backends.profile import observed
from dnnl_runtime.graph.program.instructions import Instruction, PrimitiveCall
from dnnl_runtime.graph.program.program import Program, Tenant
from dnnl_runtime.graph.program.values import Buffer, Value
from dnnl_runtime.graph.sizes.layouts import concrete
from dnnl_runtime.graph.sizes.symbols import Sizes
from dnnl_runtime.layout import MemoryDesc


class ProgramKernel(PartitionKernel):
    def __init__(self, program: Program, constants: Mapping[Buffer, Memory], sizes: Sizes | None = None) -> None:
        """A program with symbols can be bound only once it is `sized`."""
        self._program, self._constants = program, constants
        if sizes or program.is_static:
            sizes = sizes or Sizes()
            self._desc_of = functools.cache(functools.partial(concrete, sizes=sizes))
            self._placements = {engine: arena.placed(sizes) for engine, arena in program.arenas.items()}
            self.scratchpad = self._placements[program.engine].nbytes

    @property
    def steps(self) -> Sequence[Step]:  # type: ignore[override]
        return self._program.steps

    @property
    def preparation(self) -> Sequence[Step]:  # type: ignore[override]
        return self._program.preparation

    def sized(self, sizes: Sizes) -> PartitionKernel:
        return self if self._program.is_static else ProgramKernel(self._program, self._constants, sizes)

    def bind(self, memories: Mapping[int, Memory], scratchpad: Memory) -> list[Launch]:
        return self.binder(scratchpad)(memories)

    def binder(self, scratchpad: Memory) -> Callable[[Mapping[int, Memory]], list[Launch]]:
        """Instructions that touch no input or output are bound now, and the others when their memories change."""
        program, placements = self._program, self._placements
        rooms = {
            engine: scratchpad if engine is program.engine else Memory(MemoryDesc((placement.nbytes,), "u8"), engine)
            for engine, placement in placements.items()
        }

        def in_room(tenant: Tenant, desc: MemoryDesc, room: Memory) -> Argument:
            return Argument(room.storage, placements[room.engine].located(tenant, desc, room))

        def bound(each: Instruction, ports: Mapping[int, Memory]) -> Launch:
            def locate(value: Value) -> Argument:
                buffer, desc = value.buffer, self._desc_of(value.layout)
                if buffer.is_temporary:
                    return in_room(program.homes.get(buffer, buffer), desc, rooms[buffer.engine])
                memory = self._constants[buffer] if buffer.is_constant or buffer.port is None else ports[buffer.port]
                return Argument(memory.storage, desc.at_offset(memory.desc.offset0 + desc.offset0))

            own = None
            if isinstance(each, PrimitiveCall) and each.pd.scratchpad_size:
                own = in_room(each, each.pd.scratchpad_desc, rooms[each.pd.engine])
            return observed(each.bind(locate, own, program.engine), program.engine, lambda: each.step)

        launches: list[Launch | None] = []
        users: dict[int, list[tuple[int, Instruction]]] = defaultdict(list)
        """By port, the instructions that touch it, each with its place among the launches."""
        for is_open, run in itertools.groupby(program.always, lambda each: bool(_ports_of(each))):
            if not is_open:
                launches += batch(bound(each, {}) for each in run)
                continue
            for each in run:
                for port in _ports_of(each):
                    users[port].append((len(launches), each))
                launches.append(None)
        known: dict[int, Memory] = {}

        def bind(ports: Mapping[int, Memory]) -> list[Launch]:
            moved = {port: ports[port] for port in users if known.get(port) is not ports[port]}
            for place, each in {user for port in moved for user in users[port]}:
                launches[place] = bound(each, ports)
            known.update(moved)
            return cast(list[Launch], launches.copy())

        return bind


def _ports_of(instruction: Instruction) -> set[int]:
    return {buffer.port for buffer, _ in instruction.values if buffer.port is not None and not buffer.is_constant}
