"""What a plugin fills in so that a program can run its kernels without binding each of them in Python."""

from __future__ import annotations

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dnnl_runtime.device import Arguments, HostStorage, Kernel, Launch, Storage
from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.formula import Buffer, Int
from dnnl_runtime.locks import cached_property
from dnnl_runtime.sequencer.tape import OVERFLOW, Tape, interpret


class TableKernel(Kernel):
    """A kernel that needs nothing of its arguments but a table of pointers and numbers."""

    pointers: Sequence[Buffer]
    """Each is `start` bytes into an argument."""
    numbers: Sequence[Int]
    """Expressions of the arguments' sizes, such as dims, strides and counts of jobs."""
    segment_type: Callable[[Sequence[TableCall]], Segment]
    """Consecutive calls of kernels that name the same one are handed to it together."""
    is_picklable: bool = False
    """Whether its pickle holds its code, so that a saved model need not compile it.

    The pickle may refer to the device. Loading it raises a `dnnl.Error` where the code cannot run.
    """

    def bind(self, args: Arguments) -> Launch:
        places = [pointer.locate(args) for pointer in self.pointers]
        tape, segment = self._alone
        registers = tape.registers[:]
        try:
            for register, size in tape.inputs.items():
                registers[register] = size.evaluator(args)
            if tape.code:
                segment.run_tape(tape.code, registers)
        except OverflowError:
            raise InvalidArguments(OVERFLOW) from None
        origins = array("q", [0, *[origin_of(*place) for place in places]])
        return segment.launch(FrameState(registers, origins, [None, *[storage for storage, _ in places]]), None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_alone"}

    @cached_property
    def _alone(self) -> tuple[Tape, Segment]:
        """A tape works out each part of the numbers once, however many of them share it."""
        tape = Tape()
        pointers = [(buffer, tape.register(0)) for buffer in range(1, len(self.pointers) + 1)]
        return tape, self.segment_type([TableCall("", self, pointers, list(map(tape.register, self.numbers)))])


class TableCall(NamedTuple):
    label: str
    kernel: TableKernel
    pointers: Sequence[tuple[int, int]]
    """For each of the kernel's pointers, a buffer and the register of an offset from the buffer's origin."""
    numbers: Sequence[int]
    """For each of the kernel's numbers, a register."""


class Lifetime(NamedTuple):
    """That of a temporary, in calls of its program. Two temporaries share no bytes if their lifetimes overlap."""

    temporary: int
    first: int
    last: int


class FrameState(NamedTuple):
    """The numbers of one execution. Buffer 0 stands for none, and its origin is 0."""

    registers: array[int]
    origins: array[int]
    """By buffer, where it starts: an address in host memory, and elsewhere a byte offset in its storage."""
    storages: list[Storage | None]
    """By buffer. Host memory that a caller lends for one execution has none."""


class Segment(ABC):
    """Consecutive calls that run as one launch. Threads share it."""

    lifetimes: Sequence[Sequence[Lifetime | None]] = ()
    """A program sets this before the first launch: for each pointer of each call, its temporary's, if it is to one."""

    @abstractmethod
    def launch(self, state: FrameState, previous: Launch | None) -> Launch:
        """It keeps `state.storages` alive, and may reuse the previous launch for this state, which never runs again."""

    def run_tape(self, code: array[int], registers: array[int]) -> None:
        """Work out a program's sizes, or raise `OverflowError`. A plugin may do that natively.

        The code has four words for each operation: an `Opcode`, the register of the result, and two of operands.
        """
        interpret(code, registers)


def origin_of(storage: Storage, offset: int) -> int:
    return storage.address + offset if isinstance(storage, HostStorage) else offset
