"""Records a lowered partition and its prepared constants into a program."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from dnnl_runtime.api import Engine, Memory
from dnnl_runtime.device import Arguments, Launch
from dnnl_runtime.graph.backends.backend import BuiltPartition, Step
from dnnl_runtime.graph.backends.profile import observed
from dnnl_runtime.graph.program.instructions import Instruction, PrimitiveCall
from dnnl_runtime.graph.program.lowered import LoweredPartition
from dnnl_runtime.graph.program.values import BufferView, PlannedBuffer
from dnnl_runtime.graph.sizes.layouts import slot_in
from dnnl_runtime.graph.sizes.symbols import index_of
from dnnl_runtime.sequencer import Recorder, Scratch, Slot
from dnnl_runtime.sequencer.recorder import with_scratchpad


class PreparedPartition(BuiltPartition):
    def __init__(self, lowered: LoweredPartition, constants: Mapping[PlannedBuffer, Memory]) -> None:
        self._lowered, self._constants = lowered, constants

    @property
    def steps(self) -> Sequence[Step]:  # type: ignore[override]
        return self._lowered.steps

    @property
    def preparation(self) -> Sequence[Step]:  # type: ignore[override]
        return self._lowered.preparation

    def record(self, recorder: Recorder, ports: Mapping[int, Slot], engine: Engine, *, stepwise: bool) -> None:
        shaped = functools.cache(functools.partial(slot_in, 0))
        starts = {buffer: (recorder.constant(m.storage), m.desc.offset0) for buffer, m in self._constants.items()}
        scratches: dict[PlannedBuffer, Scratch] = {}

        def slot_of(value: BufferView) -> Slot:
            buffer, (_, extents, offset0) = value.buffer, shaped(value.layout)
            if buffer.is_constant:
                return Slot(starts[buffer][0], extents, offset0 + starts[buffer][1] * value.parts)
            if buffer.port is not None:
                return Slot(ports[buffer.port].buffer, extents, offset0 + ports[buffer.port].offset0 * value.parts)
            buffer = self._lowered.overwritten.get(buffer, buffer)
            if buffer not in scratches:
                scratches[buffer] = Scratch(buffer.engine.device, index_of(buffer.layout.nbytes))
            return Slot(scratches[buffer], extents, offset0)

        for each in self._lowered.always:
            recorder.label = each.name
            slots: Mapping[str, Slot] = {name: slot_of(value) for name, value in each.named.items()}
            if isinstance(each, PrimitiveCall):
                own, nbytes = each.pd.engine, each.pd.scratchpad_size
                if own is engine and not stepwise and (kernel := each.kernel):
                    recorder.run(kernel, slots, own.device, nbytes)
                    continue
                slots = with_scratchpad(slots, own.device, nbytes)
            recorder.bind(functools.partial(_launches, each, engine), slots)


def _launches(instruction: Instruction, engine: Engine, args: Arguments, given: object) -> list[Launch]:
    return [observed(instruction.bind(args, engine), engine, lambda: instruction.step)]
