"""A frame: the sizes and addresses of one execution of a program, and the launches that follow from them."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

from dnnl_runtime.device import Argument, Launch, LentStorage, Storage, batch
from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.formula import evaluate
from dnnl_runtime.formula.index import Given
from dnnl_runtime.sequencer.program import ARENA, FIRST_PORT, BindCall, Program
from dnnl_runtime.sequencer.slots import Slot
from dnnl_runtime.sequencer.tables import FrameState, Segment, origin_of
from dnnl_runtime.sequencer.tape import OVERFLOW, interpret


class Frame:
    """The sizes and addresses of one execution of a program.

    Call `resize`, place the arena and the ports, and then take the `launches`. Any change to the frame invalidates the
    launches taken before it.
    """

    def __init__(self, program: Program) -> None:
        count = len(program.buffers)
        self._program = program
        self._given: Given = ()
        self._state = FrameState(program.tape.registers[:], array("q", [0]) * count, [None] * count)
        segment = next((each for each in program.segments if isinstance(each, Segment)), None)
        self._run_tape = segment.run_tape if segment else interpret
        self._is_interpreted = segment is None or type(segment).run_tape is Segment.run_tape
        self._is_worked_out = False
        """Whether all registers are up to date with the input registers."""
        self._launches: list[Launch] | None = None
        self._of_segments: dict[Segment, Launch] = {}
        self._of_calls: dict[int, tuple[object, Sequence[Launch]]] = {}
        """For each call that Python binds, by its id: the places of its buffers when bound, and its launches."""
        for buffer, storage in program.constants.items():
            self._place(buffer, storage, 0)

    @property
    def arena_bytes(self) -> int:
        return self._state.registers[self._program.arenas[ARENA][1]]

    def resize(self, given: Given) -> None:
        program, (registers, _, storages) = self._program, self._state
        self._given, self._launches, self._of_calls = given, None, {}
        was_worked_out, self._is_worked_out, changed = self._is_worked_out, False, list[int]()
        try:
            for register, leaf in program.tape.inputs.items():
                if (value := leaf.evaluator(given)) != registers[register]:
                    registers[register] = value
                    changed.append(register)
            is_worth_cutting = was_worked_out and self._is_interpreted
            if code := program.tape.code_after(tuple(changed)) if is_worth_cutting else program.tape.code:
                self._run_tape(code, registers)
        except OverflowError:
            raise InvalidArguments(OVERFLOW) from None
        self._is_worked_out = True
        for extents in program.nibbles:
            extents.concrete(given)
        for buffer, (device, nbytes) in program.arenas.items():
            if buffer != ARENA and (not (storage := storages[buffer]) or storage.nbytes < registers[nbytes]):
                self._place(buffer, device.allocate(registers[nbytes]), 0)

    def place_arena(self, storage: Storage, offset: int = 0) -> None:
        """Set the arena. The storage must have at least `arena_bytes` from the offset on."""
        self._place(ARENA, storage, offset)

    def place_port(self, port: int, argument: Argument) -> None:
        self._place(FIRST_PORT + port, argument.storage, argument.byte_offset)

    def lend_ports(self, addresses: list[int]) -> None:
        """Set all ports to host addresses. The caller keeps that memory alive while the launches run."""
        origins, ports, lent = (
            self._state.origins,
            slice(FIRST_PORT, FIRST_PORT + len(addresses)),
            array("q", addresses),
        )
        if origins[ports] != lent:
            origins[ports], self._launches = lent, None

    def launches(self) -> list[Launch]:
        if self._launches is None:
            launches = []
            for each in self._program.segments:
                if isinstance(each, Segment):
                    previous = self._of_segments.pop(each, None)  # A failure may leave it half changed.
                    self._of_segments[each] = launch = each.launch(self._state, previous)
                    launches.append(launch)
                else:
                    launches += batch(launch for call in each for launch in self._bound(call))
            self._launches = launches
        return self._launches

    def _place(self, buffer: int, storage: Storage, offset: int) -> None:
        self._state.origins[buffer], self._state.storages[buffer] = origin_of(storage, offset), storage
        self._launches = None

    def _bound(self, call: BindCall) -> Sequence[Launch]:
        registers, origins, storages = self._state
        places = [(storages[buffer], origins[buffer] + registers[offset]) for buffer, offset in call.pointers]
        known = self._of_calls.get(id(call))
        if known is None or known[0] != places:
            slots = zip(call.slots.items(), places, strict=True)
            args = {name: _argument(slot, *place, self._given) for (name, slot), place in slots}
            known = self._of_calls[id(call)] = places, call.bind(args, self._given)
        return known[1]


def _argument(slot: Slot, storage: Storage | None, origin: int, given: Given) -> Argument:
    desc, offset0 = slot.extents.concrete(given), evaluate(slot.offset0, given)
    if storage is None:
        return Argument(
            LentStorage(origin, desc.dtype.nbytes(offset0 + desc.span), desc.dtype), desc.at_offset(offset0)
        )
    return Argument(storage, desc.at_offset((origin - origin_of(storage, 0)) * 8 // desc.dtype.bits + offset0))
