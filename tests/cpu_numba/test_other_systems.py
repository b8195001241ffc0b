"""What can be checked of Windows and macOS on any host."""

import re

import pytest
from support import md, processes

import dnnl_runtime as dnnl
from dnnl_cpu_numba import isa
from dnnl_cpu_numba.primitives import composed, recipe
from dnnl_cpu_numba.runtime import jit, scheduler, systems

WINDOWS = {*systems.C_FUNCTIONS, "sched_yield", "__chkstk"}
MACOS = {f"_{name}" for name in (*systems.C_FUNCTIONS, "sched_yield", "bzero", "__bzero")}
TARGETS = {
    "x86_64-pc-windows-msvc": (isa.SSE41, WINDOWS),  # The narrowest set leaves the most to libraries.
    "x86_64-apple-darwin23.0.0": (isa.SSE41, MACOS),
    "arm64-apple-darwin23.0.0": (isa.NEON_DOTS, MACOS),
}
FUNCTIONS = [dnnl.post.eltwise(name) for name in ("gelu_erf", "soft_relu", "tanh", "elu", "log", "sin", "cos", "round")]
PROBLEMS = [
    (dnnl.eltwise_forward, {"src": md((9,), dtype="f64"), "algorithm": "exp", "post_ops": FUNCTIONS}),
    (dnnl.binary, {"src0": md((9,)), "src1": md((9,), dtype="bf16"), "algorithm": "fmod"}),
    (dnnl.binary, {"src0": md((9,), dtype="f64"), "src1": md((9,), dtype="f64"), "algorithm": "pow"}),
    (dnnl.attention, dict.fromkeys(("query", "key", "value"), md((1, 1, 64, 32)))),  # Its frame has several pages.
]


class _NotLinked(Exception):
    pass


def called_outside(functions, triple):
    source, triple = systems.for_system(jit.module_text(functions), triple)
    module, machine = jit.optimize(source, triple, functions[0].isa)
    code = machine.emit_assembly(module)
    called = re.findall(r"^\t(?:callq\t|jmp\t|bl?\t|movabsq\t\$)\"?([A-Za-z_][\w-]*)", code, re.MULTILINE)
    return set(called) - set(re.findall(r"^(\w+):", code, re.MULTILINE))


@pytest.mark.parametrize("triple", TARGETS)
def test_objects_call_only_what_the_system_has(monkeypatch, triple):
    (instructions, provided), called = TARGETS[triple], set()

    def note(functions):
        called.update(called_outside(functions, triple))
        raise _NotLinked

    monkeypatch.setattr(jit.Library, "of", note)
    with pytest.raises(_NotLinked):
        scheduler.scheduler.__wrapped__(instructions)
    for module in (recipe, composed):
        monkeypatch.setattr(module, "current_machine", lambda: isa.Machine(instructions, 1, 1 << 20))
    for describe, problem in PROBLEMS:
        plan = describe("cpu", **problem, order=["cpu_numba:*"], strict=True)._plan
        for part in getattr(plan, "parts", [plan]):
            called |= called_outside(part.program().steps, triple)
    assert called <= provided
    assert {"sched_yield", "erfc", "fmodf"} <= {name.lstrip("_") for name in called}
    assert ("__chkstk" in called) == ("windows" in triple)


def test_kernels_run_where_python_knows_no_fork_and_no_affinity():
    script = """
        import os
        import concurrent.futures.thread, logging, random  # They ask for a fork by other means.
        for name in ("fork", "register_at_fork", "sched_getaffinity", "sysconf", "geteuid"):
            vars(os).pop(name, None)
        assert not any(name.startswith("dnnl_cpu_numba") for name in sys.modules)
        multiply()
        print("done")
    """
    assert processes.run(script) == "done\n"


def test_windows_on_arm_is_declined_with_the_reason(monkeypatch):
    monkeypatch.setattr(jit.binding, "get_process_triple", lambda: "aarch64-pc-windows-msvc")
    with pytest.raises(dnnl.plugin.Declined, match="Windows on Arm"):
        isa._host_isa.__wrapped__("", "ALL")
