"""The native interpreter that evaluates a program's size expressions and fills its tables. All models share it."""

from __future__ import annotations

from dnnl_cpu_numba.ir import Affine, Builder, Int, Pointer
from dnnl_cpu_numba.isa import Isa
from dnnl_runtime.plugin import Opcode

OPERATION_WORDS = 4


def emit_prologue(isa: Isa) -> Builder:
    """For each operation (opcode, result, a, b): out[result] = left[a] op right[b]. An overflow sets `failed`."""
    names = ("code", "left", "right", "out", "failed")
    v = Builder("prologue", ["i64 %count", *(f"ptr %{name}" for name in names)], isa)
    code, left, right, out, failed = (Pointer(v, f"%{name}", "i64") for name in names)
    with v.loop(Affine.of(v, "%count")) as position:
        operation = code + position * OPERATION_WORDS
        a, b, result = left[operation[2]], right[operation[3]], out + operation[1]
        for opcode in v.cases(operation[0], list(map(int, Opcode))):
            value = _computed(v, Opcode(opcode), a, b, failed)
            # Skipping the store of an unchanged word keeps it in the other cores' caches.
            for _ in v.when(v.compare(result[0], "!=", value)):
                result[0] = value
    return v


def _computed(v: Builder, opcode: Opcode, a: Affine, b: Affine, failed: Pointer) -> Int:
    if opcode in (Opcode.LEAST, Opcode.GREATEST):
        return v.minimum(a, b) if opcode == Opcode.LEAST else v.maximum(a, b)
    if opcode == Opcode.DIVIDE:
        divisor = v.maximum(b, 1)
        cut, rest = (Affine.of(v, v.value(f"{name} i64 {a}, {divisor}")) for name in ("sdiv", "srem"))
        return v.select(v.compare(0, "<", b), cut - v.select(v.compare(rest, "<", 0), 1, 0), 0)
    name = "sadd" if opcode == Opcode.ADD else "smul"
    pair = v.call("{i64, i1}", f"{name}.with.overflow.i64", ("i64", str(a)), ("i64", str(b)))
    for _ in v.when(v.value(f"extractvalue {{i64, i1}} {pair}, 1")):
        failed[0] = 1
    return Affine.of(v, v.value(f"extractvalue {{i64, i1}} {pair}, 0"))
