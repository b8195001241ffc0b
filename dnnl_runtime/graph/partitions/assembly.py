"""Joins built partitions into one program that runs them in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from dnnl_runtime.api import Engine
from dnnl_runtime.device import Argument, Launch, Storage
from dnnl_runtime.formula.index import unknown_dim
from dnnl_runtime.graph.backends.profile import observers
from dnnl_runtime.graph.sizes.layouts import Layout, slot_in
from dnnl_runtime.graph.sizes.symbols import Sizes, index_of, sizes_at_hand
from dnnl_runtime.locks import cached_property
from dnnl_runtime.sequencer import Frame, Program, Recorder, Scratch

if TYPE_CHECKING:
    from dnnl_runtime.graph.backends.backend import BuiltPartition


class Assembly:
    def __init__(
        self,
        engine: Engine,
        partitions: Sequence[tuple[BuiltPartition, Mapping[int, Layout]]],
        ports: Mapping[int, Layout],
        names: Sequence[str],
        extents: Iterable[int] = (),
    ) -> None:
        """Each partition comes with the layouts of its non-constant inputs and its outputs, by tensor id.

        `ports` are the tensors that the caller passes. `extents` are other sizes of a call, which may shape temporaries
        without being a dim of any port.
        """
        self.engine, self.ports, self._partitions, self._names = engine, ports, partitions, names
        self._nibbles = [id for id, layout in ports.items() if layout.dtype.bits < 8]
        """The ports of 4-bit types. Each has an extra dim, which is 2 if it starts mid-byte and 1 otherwise."""
        self._at_hand = sizes_at_hand([*extents, *(dim for layout in ports.values() for dim in layout.dims)])
        self.program = self._recorded(stepwise=False)

    def frame(self) -> Frame:
        return Frame(self._stepwise if observers() else self.program)

    def given(self, sizes: Sizes, args: Mapping[int, Argument] | None = None) -> tuple[int, ...]:
        """Return the values for `Frame.resize`: the sizes, followed by the extra dims of the 4-bit ports."""
        return sizes.values + tuple(1 + args[id].desc.offset0 % 2 if args else 1 for id in reversed(self._nibbles))

    @cached_property
    def arena_bytes(self) -> int:
        """The size of the arena at the sizes for which the program was compiled."""
        frame = Frame(self.program)
        frame.resize(self.given(self._at_hand))
        return frame.arena_bytes

    def bound(
        self, sizes: Sizes, args: Mapping[int, Argument], allocate: Callable[[int], Storage]
    ) -> tuple[list[Launch], Storage]:
        """Return launches that later calls do not invalidate, and the arena that they use."""
        frame = self.frame()
        frame.resize(self.given(sizes, args))
        frame.place_arena(arena := allocate(frame.arena_bytes))
        for port, id in enumerate(self.ports):
            frame.place_port(port, args[id])
        return frame.launches(), arena

    def __getstate__(self) -> dict[str, object]:
        """Pickle the program without the partitions. The steps of a restored one cannot be timed separately."""
        return {name: value for name, value in vars(self).items() if name not in ("_partitions", "_stepwise")}

    @cached_property
    def _stepwise(self) -> Program:
        return self._recorded(stepwise=True)

    def _recorded(self, *, stepwise: bool) -> Program:
        device = self.engine.device
        recorder = Recorder(device, self._names)
        slots = {
            id: slot_in(port, self.ports[id].at_offset(0)) for port, id in zip(recorder.ports, self.ports, strict=True)
        }
        for number, id in enumerate(self._nibbles):
            slots[id] = slots[id]._replace(offset0=unknown_dim(-1 - number, f"half{number}") - 1)
        for number, (built, ports) in enumerate(self._partitions):
            for id, layout in ports.items():
                if id not in slots:
                    slots[id] = slot_in(Scratch(device, index_of(layout.nbytes)), layout)
            recorder.label = f"partition{number}"
            built.record(recorder, {id: slots[id] for id in ports}, self.engine, stepwise=stepwise)
        return recorder.finished(self.given(self._at_hand))
