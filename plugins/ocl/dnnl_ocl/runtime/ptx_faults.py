"""Steering NVIDIA's assembler around a fault, by an edit of the PTX that the driver calls a binary.

From sm_90 on, it joins two signed minima or maxima into one instruction of three operands. That of CUDA 13.0 then drops
a negation: max(max(a, -b), c) becomes max(a, b, c). The compiler itself makes such code from nested minima in a loop,
so no way of writing the source is safe.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

_INSTRUCTION = re.compile(rb"\b(neg|sub|mul|mad|add|mov|selp|min|max)[.\w]*\.[bsu]32\s+(%r\d+),([^;]*);")
_REGISTER = re.compile(rb"%r\d+")
_MAY_NEGATE = (b"neg", b"sub", b"mul", b"mad")
_MAY_COPY = (b"mov", b"selp", b"add")
"""Each of both lists can turn out to be just that, when the assembler unrolls a loop."""


def with_extremes_apart(binary: bytes) -> bytes:
    """Between two minima or maxima that could meet the fault goes a permutation that leaves each byte in its place."""
    writers, copies, originals = defaultdict(set), defaultdict(set), defaultdict(set)
    readers: dict[bytes, set[bytes]] = {b"min": set(), b"max": set()}
    for operation, result, operands in _INSTRUCTION.findall(binary):
        writers[operation].add(result)
        for operand in _REGISTER.findall(operands):
            if operation in readers:
                readers[operation].add(operand)
            elif operation in _MAY_COPY:
                copies[operand].add(result)
                originals[result].add(operand)
    negated = _reached((register for operation in _MAY_NEGATE for register in writers[operation]), copies)
    nested = {operation: _reached(registers, originals) for operation, registers in readers.items()}

    def separated(instruction: re.Match[bytes]) -> bytes:
        operation, result, operands = instruction.groups()
        if result in nested.get(operation, ()) and negated.intersection(_REGISTER.findall(operands)):
            return instruction[0] + b"\n\tprmt.b32 %b, %b, %b, 0x3210;" % (result, result, result)
        return instruction[0]

    return _INSTRUCTION.sub(separated, binary)


def _reached(starts: Iterable[bytes], links: Mapping[bytes, set[bytes]]) -> set[bytes]:
    pending = list(starts)
    found = set(pending)
    while pending:
        new = links.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found
