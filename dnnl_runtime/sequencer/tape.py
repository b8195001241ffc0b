"""The tape: a program's size expressions as a flat list of integer operations, with no operation repeated."""

from __future__ import annotations

import functools
import operator
from array import array
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum

from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.formula import Index, Int, terms
from dnnl_runtime.formula.index import spelled

OVERFLOW = "the sizes of the tensors overflow 64 bits"
_MOST_EXCERPTS = 16


class Opcode(IntEnum):
    ADD = 0
    MULTIPLY = 1
    DIVIDE = 2
    """Division that rounds down, and gives 0 unless the divisor is positive."""
    LEAST = 3
    GREATEST = 4


_FUNCTIONS: tuple[Callable[[int, int], int], ...] = (
    operator.add,
    operator.mul,
    lambda a, b: a // b if b > 0 else 0,
    min,
    max,
)
_SPELLINGS = ("{} + {}", "{} * {}", "{} // {}", "min({}, {})", "max({}, {})")
_OPCODES = {"product": Opcode.MULTIPLY, "quotient": Opcode.DIVIDE, "least": Opcode.LEAST}


class Tape:
    """Straight-line integer code. Each value has a register: constants are preloaded, and the code fills the rest."""

    def __init__(self) -> None:
        self.registers = array("q")
        self.code = array("q")
        """Four words for each operation: its opcode, the register of its result, and those of its two operands."""
        self.inputs: dict[int, Index] = {}
        """The registers that the caller fills, each with the argument size or unknown dim that it holds."""
        self.known: dict[int, int] = {}
        """The constants, by register."""
        self._made: dict[Int | tuple[Opcode, int, int], int] = {}
        self._excerpts: dict[tuple[int, ...], array[int]] = {}

    def register(self, index: Int) -> int:
        found = self._made.get(index)
        if found is None:
            found = self._made[index] = self._number(index) if isinstance(index, int) else self._compiled(index)
        return found

    def combine(self, opcode: Opcode, a: int, b: int) -> int:
        """Return the register for an operation on two registers, folding constants and reusing equal operations."""
        left, right = self.known.get(a), self.known.get(b)
        if left is not None and right is not None:
            return self.register(_FUNCTIONS[opcode](left, right))
        neutral = {Opcode.ADD: 0, Opcode.MULTIPLY: 1}.get(opcode, "")
        if neutral in (left, right):
            return a if right == neutral else b
        key = (opcode, b, a) if b < a and opcode != Opcode.DIVIDE else (opcode, a, b)
        if key not in self._made:
            self._made[key] = self._new()
            self.code.extend((opcode, self._made[key], a, b))
        return self._made[key]

    def reduce(self, opcode: Opcode, registers: Iterable[int]) -> int:
        """Combine any number of registers. With none, return the register of the constant 0."""
        registers = list(registers) or [self.register(0)]
        return functools.reduce(functools.partial(self.combine, opcode), registers)

    def code_after(self, changed: tuple[int, ...]) -> array[int]:
        """The operations that must run again when only these inputs have changed."""
        if (excerpt := self._excerpts.get(changed)) is not None:
            return excerpt
        if len(self._excerpts) >= _MOST_EXCERPTS:
            return self.code
        stale, excerpt = set(changed), array("q")
        for operation in _operations(self.code):
            if operation[2] in stale or operation[3] in stale:
                stale.add(operation[1])
                excerpt.extend(operation)
        self._excerpts[changed] = excerpt
        return excerpt

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_made": {}, "_excerpts": {}}  # Both are only caches.

    def name(self, register: int) -> str:
        if register in self.inputs:
            return spelled(self.inputs[register])
        return str(self.known.get(register, f"r{register}"))

    def lines(self) -> Iterator[str]:
        for opcode, result, a, b in _operations(self.code):
            yield f"r{result} = {_SPELLINGS[opcode].format(self.name(a), self.name(b))}"

    def _compiled(self, index: Index) -> int:
        if index.op in _OPCODES:
            return self.combine(_OPCODES[index.op], *map(self.register, index.args))
        if index.op == "linear":
            factors, constant = terms(index)
            multiples = [self.combine(Opcode.MULTIPLY, self.register(a), self.register(n)) for a, n in factors.items()]
            return self.reduce(Opcode.ADD, [*multiples, self.register(constant)])
        self.inputs[register := self._new()] = index
        return register

    def _number(self, number: int) -> int:
        if abs(number) >= 2**63:
            raise InvalidArguments(OVERFLOW)
        self.known[register := self._new(number)] = number
        return register

    def _new(self, number: int = 0) -> int:
        self.registers.append(number)
        return len(self.registers) - 1


def interpret(code: array[int], registers: array[int]) -> None:
    """Run a tape's code in Python. A result that does not fit its register raises `OverflowError`."""
    for opcode, result, a, b in _operations(code):
        registers[result] = _FUNCTIONS[opcode](registers[a], registers[b])


def _operations(code: array[int]) -> Iterator[tuple[int, ...]]:
    return zip(*[iter(code)] * 4, strict=True)
