"""The text of one LLVM function, written an instruction at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dnnl_cpu_numba.isa import Isa

INLINE_STACK_PROBES = '"probe-stack"="inline-asm"'
"""Without probes, a frame too large for a thread's stack would step over its guard page into other memory."""


class Function:
    """An LLVM function, built as text. That is several times faster than llvmlite's objects, which end as text too."""

    def __init__(self, name: str, parameters: Sequence[str], isa: Isa) -> None:
        self.name, self.isa = name, isa
        self.declarations: dict[str, None] = {}
        self.block = "entry"
        self._parameters = parameters
        self._preamble: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self._known: dict[str, str] = {}

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def value(self, instruction: str) -> str:
        name = self.fresh("%t")
        self._lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """Emit an instruction without side effects, or reuse the result of an identical one that is still in scope."""
        name = self._known.get(instruction)
        if name is None:
            name = self._known[instruction] = self.value(instruction)
        return name

    def call(self, result: str, intrinsic: str, *arguments: tuple[str, str]) -> str:
        """Call an intrinsic with (type, value) arguments."""
        self.declarations[f"declare {result} @llvm.{intrinsic}({', '.join(type for type, _ in arguments)})"] = None
        instruction = f"call {result} @llvm.{intrinsic}({', '.join(map(' '.join, arguments))})"
        if result == "void":
            self.do(instruction)
            return ""
        return self.value(instruction)

    def alloca(self, type: str, alignment: int) -> str:
        return self.at_entry(f"alloca {type}, align {alignment}")

    def at_entry(self, instruction: str) -> str:
        name = self.fresh("%entry")
        self._preamble.append(f"{name} = {instruction}")
        return name

    def start(self, block: str) -> None:
        self.block = block
        self._lines.append(f"{block}:")

    def fall_into(self, block: str) -> None:
        self.do(f"br label %{block}")
        self.start(block)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Enclose code that may not run, such as a branch. Later code does not reuse the values computed inside."""
        outside = len(self._known)
        yield
        while len(self._known) > outside:
            self._known.popitem()  # Dicts pop their newest entry.

    def text(self) -> str:
        width = f'"min-legal-vector-width"="{self.isa.lanes * 32}" "prefer-vector-width"="{self.isa.lanes * 32}"'
        attributes = f'nounwind "no-builtins" {INLINE_STACK_PROBES} {width}'
        head = f"define void @{self.name}({', '.join(self._parameters)}) {attributes} {{"
        return "\n".join([head, "entry:", *self._preamble, *self._lines, "ret void", "}"])
