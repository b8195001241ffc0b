"""Size expressions on a tape, run in Python and by each plugin that has a native prologue."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnnl_cpu_numba.isa import current_machine
from dnnl_cpu_numba.runtime.scheduler import scheduler
from dnnl_runtime.formula import evaluate, greatest, least
from dnnl_runtime.formula.index import unknown_dim
from dnnl_runtime.sequencer.tape import Opcode, Tape, interpret

A, B = unknown_dim(0, "a"), unknown_dim(1, "b")


def natively(code, registers):
    scheduler(current_machine().isa).interpret(code, registers, registers, registers)


def run(tape, runner, values):
    registers = tape.registers[:]
    for register, dim in tape.inputs.items():
        registers[register] = evaluate(dim, values)
    runner(tape.code, registers)
    return registers


@pytest.mark.parametrize("runner", [interpret, natively])
@given(a=st.integers(1, 2**30), b=st.integers(1, 2**30))
def test_a_tape_computes_as_python_does(runner, a, b):
    tape = Tape()
    indices = [A * B - 3 * A + 7, (A + 255) // 256, A % B, least(A, 2 * B), greatest(A - B, 0)]
    results = list(map(tape.register, indices))
    results.append(tape.combine(Opcode.GREATEST, tape.register(A), tape.register(B)))
    results += [tape.combine(Opcode.DIVIDE, tape.register(A - B), tape.register(n)) for n in (7, 0, -B)]
    registers = run(tape, runner, (a, b))
    expected = [a * b - 3 * a + 7, -(-a // 256), a % b, min(a, 2 * b), max(a - b, 0), max(a, b), (a - b) // 7, 0, 0]
    assert [registers[each] for each in results] == expected


@pytest.mark.parametrize("runner", [interpret, natively])
@pytest.mark.parametrize("index", [A * B, A + B, -A - B - 1])
def test_an_overflow_is_an_error(runner, index):
    tape = Tape()
    tape.register(index)
    with pytest.raises(OverflowError):
        run(tape, runner, (2**62, 2**62))


def test_nothing_is_computed_twice():
    tape = Tape()
    for index in (A * B, B * A, A * B + 0, A * B * 4):
        tape.register(index)
    assert list(tape.lines()) == ["r2 = a * b", "r4 = r2 * 4"]
