"""The interface that a plugin implements so that programs can run its kernels without binding each in Python."""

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
    """A kernel that gets all it needs of its arguments from a table of pointers and integers."""

    pointers: Sequence[Buffer]
    """The table's pointers. Each points `start` bytes into an argument."""
    numbers: Sequence[Int]
    """The table's integers, as expressions of the arguments' sizes: dims, strides, job counts and so on."""
    segment_type: Callable[[Sequence[TableCall]], Segment]
    """Makes a `Segment`. Consecutive calls of kernels with the same `segment_type` are passed to it together."""
    is_picklable: bool = False
    """Whether the kernel's pickle holds its code, so that a saved model need not compile it.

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
        """A tape and a segment for running this kernel alone. The tape computes shared subexpressions once."""
        tape = Tape()
        pointers = [(buffer, tape.register(0)) for buffer in range(1, len(self.pointers) + 1)]
        return tape, self.segment_type([TableCall("", self, pointers, list(map(tape.register, self.numbers)))])


class TableCall(NamedTuple):
    """One call of a `TableKernel` in a program, with the sources of its table's entries."""

    label: str
    kernel: TableKernel
    pointers: Sequence[tuple[int, int]]
    """For each of the kernel's pointers, a buffer and the register that holds an offset from its origin."""
    numbers: Sequence[int]
    """For each of the kernel's numbers, the register that holds it."""


class Lifetime(NamedTuple):
    """The first and last call that use a temporary. Temporaries whose lifetimes overlap share no bytes."""

    temporary: int
    first: int
    last: int


class FrameState(NamedTuple):
    """The register values and buffer addresses of one execution. Buffer 0 means no buffer, and its origin is 0."""

    registers: array[int]
    origins: array[int]
    """Where each buffer starts: an address for host memory, and otherwise a byte offset in its storage."""
    storages: list[Storage | None]
    """The storage of each buffer, or None for host memory that the caller lends for one execution."""


class Segment(ABC):
    """Consecutive calls that run as one launch. Threads share a segment."""

    lifetimes: Sequence[Sequence[Lifetime | None]] = ()
    """For each pointer of each call, its temporary's lifetime or None. A program sets this before any launch."""

    @abstractmethod
    def launch(self, state: FrameState, previous: Launch | None) -> Launch:
        """Return the launch for this state, which must keep `state.storages` alive.

        `previous` is the last launch made for this state. It never runs again, so it may be reused.
        """

    def run_tape(self, code: array[int], registers: array[int]) -> None:
        """Compute a program's sizes, or raise `OverflowError`. A plugin may override this with native code.

        Each operation is four words of `code`: an `Opcode`, the result's register, and the two operands' registers.
        """
        interpret(code, registers)


def origin_of(storage: Storage, offset: int) -> int:
    return storage.address + offset if isinstance(storage, HostStorage) else offset
