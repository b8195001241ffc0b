"""A workaround for a bug in NVIDIA's assembler, applied to the PTX text that the driver returns as a binary.

From sm_90 on, the assembler fuses two signed minima or maxima into one instruction with three operands. In CUDA 13.0 it
then drops a negation: max(max(a, -b), c) becomes max(a, b, c). The compiler itself produces such code from nested
minima in a loop, so the bug cannot be avoided in the source.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

_INSTRUCTION = re.compile(rb"\b(neg|sub|mul|mad|add|mov|selp|min|max)[.\w]*\.[bsu]32\s+(%r\d+),([^;]*);")
_REGISTER = re.compile(rb"%r\d+")
_MAY_NEGATE = (b"neg", b"sub", b"mul", b"mad")
_MAY_COPY = (b"mov", b"selp", b"add")
"""When the assembler unrolls a loop, the instructions in these two lists may simplify to a negation or a copy."""


def with_extremes_apart(binary: bytes) -> bytes:
    """Insert an identity byte permutation between nested minima or maxima that could trigger the bug."""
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
