"""The recorder, which builds a program call by call."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache

from dnnl_runtime.device import Device, Kernel, Storage
from dnnl_runtime.formula import Int, walk
from dnnl_runtime.formula.index import Given
from dnnl_runtime.formula.node import substitute_all
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.sequencer.arena import Scratch, arena_on_tape
from dnnl_runtime.sequencer.program import ARENA, FIRST_PORT, Bind, BindCall, Program
from dnnl_runtime.sequencer.slots import Extents, Slot
from dnnl_runtime.sequencer.tables import Lifetime, TableCall, TableKernel
from dnnl_runtime.sequencer.tape import Opcode, Tape


class CompositeKernel(Kernel):
    """A kernel made of other kernels. A program calls its parts directly, and its temporaries join the arena."""

    @abstractmethod
    def record(self, recorder: Recorder, slots: Mapping[str, Slot]) -> None: ...


class Recorder:
    """Collects the kernel calls, constants and temporaries of a program. `finished` returns the program."""

    def __init__(self, device: Device, ports: Sequence[str]) -> None:
        self.ports = range(FIRST_PORT, FIRST_PORT + len(ports))
        """The buffer number of each port."""
        self.label = ""
        """The name that the listing shows for the calls recorded next."""
        self._device, self._buffers, self._tape = device, ["", "arena", *ports], Tape()
        self._constants: dict[Storage, int] = {}
        self._calls: list[tuple[TableCall | BindCall, list[tuple[int | Scratch, Int]]]] = []
        """Each call with its pointers as (buffer, byte offset). They stay unresolved until temporaries are placed."""
        self._numbers: dict[Hashable, list[int]] = {}
        self._nibbles: dict[Extents, None] = {}

    def constant(self, storage: Storage) -> int:
        if storage not in self._constants:
            self._constants[storage] = self._new_buffer(f"constant{len(self._constants)}")
        return self._constants[storage]

    def run(self, kernel: Kernel, slots: Mapping[str, Slot], device: Device, scratchpad: int) -> None:
        """Record a call of a kernel, with a scratchpad of `scratchpad` bytes on `device`."""
        if isinstance(kernel, CompositeKernel):
            kernel.record(self, slots)
            return
        slots = with_scratchpad(slots, device, scratchpad)
        if not isinstance(kernel, TableKernel):
            self.bind(lambda args, _: [kernel.bind(args)], slots)
            return
        places = []
        for argument, _, start in kernel.pointers:
            slot = slots[argument]
            places.append((slot.buffer, slot.byte_offset + start if slot.offset0 else start))
        self._calls.append((TableCall(self.label, kernel, (), self._registers(kernel, slots)), places))

    def bind(self, bind: Bind, slots: Mapping[str, Slot]) -> None:
        """Record a call whose launches a Python function makes from the arguments in these slots."""
        self._calls.append((BindCall(self.label, bind, slots, ()), [(slot.buffer, 0) for slot in slots.values()]))

    def finished(self, typical: Given) -> Program:
        """Place the temporaries, in the order that suits the typical sizes, and return the program."""
        tape, scratches = self._tape, defaultdict[Device, list[Scratch]](list, {self._device: []})
        for position, (_, places) in enumerate(self._calls):
            for buffer, _ in places:
                if isinstance(buffer, Scratch):
                    if buffer.first < 0:
                        scratches[buffer.device].append(buffer)
                    buffer.use(position)
        arenas, placed = {}, dict[Scratch, tuple[int, int]]()
        for device, own in scratches.items():
            arena = ARENA if device is self._device else self._new_buffer(f"{device.kind}_arena")
            offsets, nbytes = arena_on_tape(own, typical, tape)
            arenas[arena] = device, nbytes
            placed |= {each: (arena, offset) for each, offset in offsets.items()}

        def pointer(buffer: int | Scratch, offset: Int) -> tuple[int, int]:
            if isinstance(buffer, int):
                return buffer, tape.register(offset)
            arena, start = placed[buffer]
            return arena, tape.combine(Opcode.ADD, start, tape.register(offset)) if offset else start

        calls = [call._replace(pointers=[pointer(*place) for place in places]) for call, places in self._calls]
        constants = {buffer: storage for storage, buffer in self._constants.items()}
        lives: dict[object, Lifetime] = {each: Lifetime(n, each.first, each.last) for n, each in enumerate(placed)}
        lifetimes = [[lives.get(buffer) for buffer, _ in places] for _, places in self._calls]
        return Program(calls, tape, self._buffers, constants, arenas, list(self._nibbles), lifetimes)

    def _registers(self, kernel: TableKernel, slots: Mapping[str, Slot]) -> list[int]:
        """Return the registers of a kernel's numbers. Calls that differ only in their buffers share them."""
        if kernel not in self._numbers and all(isinstance(number, int) for number in kernel.numbers):
            self._numbers[kernel] = list(map(self._tape.register, kernel.numbers))
        if kernel in self._numbers:
            return self._numbers[kernel]
        key = (kernel, *slots, *[slot[1:] for slot in slots.values()])
        if key not in self._numbers:
            self._numbers[key] = list(map(self._tape.register, in_slots(kernel.numbers, slots)))
            self._nibbles |= {e: None for _, e, _ in slots.values() if e.desc.is_runtime and e.desc.dtype.bits < 8}
        return self._numbers[key]

    def _new_buffer(self, name: str) -> int:
        self._buffers.append(name)
        return len(self._buffers) - 1


def in_slots(indices: Sequence[Int], slots: Mapping[str, Slot]) -> list[Int]:
    """Rewrite expressions of a kernel's argument sizes in terms of the sizes of the program that calls it."""
    sizes = {node: slots[node.data.argument].number(node.data) for node in walk(*indices) if node.op == "size"}
    return substitute_all(indices, sizes)


def with_scratchpad(slots: Mapping[str, Slot], device: Device, nbytes: int) -> Mapping[str, Slot]:
    return {**slots, "scratchpad": Slot(Scratch(device, nbytes), _bytes(nbytes))} if nbytes else slots


@lru_cache(maxsize=256)
def _bytes(count: int) -> Extents:
    return Extents.known(MemoryDesc((count,), "u8"))
