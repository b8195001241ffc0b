"""The instructions of a partition, divided into those that run once on its constants and those of every call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from dnnl_runtime.api import Engine
from dnnl_runtime.dispatch.background import counted
from dnnl_runtime.graph.backends.backend import Step
from dnnl_runtime.graph.program.in_place import in_place, inplace_ports
from dnnl_runtime.graph.program.instructions import Compiled, Instruction
from dnnl_runtime.graph.program.sharing import with_shared_buffers
from dnnl_runtime.graph.program.values import BufferView, PlannedBuffer
from dnnl_runtime.graph.sizes.layouts import for_primitive
from dnnl_runtime.locks import cached_property


class LoweredPartition:
    """A partition whose kernels are compiled, and which lacks only the values of its constants."""

    def __init__(self, engine: Engine, instructions: Sequence[Instruction], outputs: Mapping[int, BufferView]) -> None:
        needed = needed_for((value.buffer for value in outputs.values()), instructions)
        self.engine = engine
        self.outputs = {id: for_primitive(value.layout) for id, value in outputs.items()}
        self.once = [each for each in needed if each.is_constant]
        self.always, self.overwritten = in_place(with_shared_buffers([each for each in needed if not each.is_constant]))
        self.inplace_ports = sorted(pair for pair in inplace_ports(self.always) if pair[0] not in outputs)
        self.compiled: Compiled = {}
        for each in counted(self.always):  # Compile now, so that no execution has to.
            each.compile(self.compiled)

    @cached_property
    def steps(self) -> list[Step]:
        return [each.step for each in self.always]

    @cached_property
    def preparation(self) -> list[Step]:
        return [each.step for each in self.once]


def needed_for(buffers: Iterable[PlannedBuffer], instructions: Sequence[Instruction]) -> list[Instruction]:
    wanted, needed = set(buffers), []
    for each in reversed(instructions):
        if any(value.buffer in wanted for value in each.writes.values()):
            wanted.update(value.buffer for value in each.reads.values())
            needed.append(each)
    return needed[::-1]
