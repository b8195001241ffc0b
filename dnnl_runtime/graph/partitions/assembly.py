"""Built partitions, one after another, as one program."""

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
        """Each partition comes with its variable inputs and its outputs, by id. The `ports` are the caller's.

        `extents` are further sizes of a call, which may shape temporaries without being a dim of any port.
        """
        self.engine, self.ports, self._partitions, self._names = engine, ports, partitions, names
        self._nibbles = [id for id, layout in ports.items() if layout.dtype.bits < 8]
        """A 4-bit port may start in the middle of a byte. The program takes 1 or 2 for that, as a further dim."""
        self._at_hand = sizes_at_hand([*extents, *(dim for layout in ports.values() for dim in layout.dims)])
        self.program = self._recorded(stepwise=False)

    def frame(self) -> Frame:
        return Frame(self._stepwise if observers() else self.program)

    def given(self, sizes: Sizes, args: Mapping[int, Argument] | None = None) -> tuple[int, ...]:
        """What a frame is resized with."""
        return sizes.values + tuple(1 + args[id].desc.offset0 % 2 if args else 1 for id in reversed(self._nibbles))

    @cached_property
    def arena_bytes(self) -> int:
        """At the sizes for which it was compiled."""
        frame = Frame(self.program)
        frame.resize(self.given(self._at_hand))
        return frame.arena_bytes

    def bound(
        self, sizes: Sizes, args: Mapping[int, Argument], allocate: Callable[[int], Storage]
    ) -> tuple[list[Launch], Storage]:
        """Launches that stay valid for good, and the arena that they use."""
        frame = self.frame()
        frame.resize(self.given(sizes, args))
        frame.place_arena(arena := allocate(frame.arena_bytes))
        for port, id in enumerate(self.ports):
            frame.place_port(port, args[id])
        return frame.launches(), arena

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds the program, but not the partitions, so its steps cannot be timed one by one."""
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
