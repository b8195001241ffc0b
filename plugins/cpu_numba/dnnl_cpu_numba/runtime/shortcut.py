"""From a plan straight to its machine code on disk: writing the IR, which is the code's own key, takes long."""

from __future__ import annotations

import hashlib
import io
import json
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path

import dnnl_runtime
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.runtime.jit import Library, disk, toolchain
from dnnl_cpu_numba.runtime.kernel import CpuKernel
from dnnl_cpu_numba.runtime.program import Program
from dnnl_runtime.plugin import formula


def kernel_for(isa: Isa, emit: Callable[[], Program], passes: object | None) -> CpuKernel:
    """`passes` is all else that `emit` reads, if that is plain data. Only a program of known sizes is noted."""
    key = None if passes is None else _key((isa, passes))
    if key and (note := disk.get(key)):
        code, names, jobs, buffers = json.loads(note)
        if library := Library.stored(code.encode(), names):
            return CpuKernel(library, isa, [formula.Buffer(*each) for each in buffers], jobs)
    program = emit()
    library, jobs, entries = Library.of(program.steps), [step.jobs for step in program.steps], list(program.arguments)
    if key and all(isinstance(each, int | formula.Buffer) for each in (*jobs, *entries)):
        disk.put(key, json.dumps([library.key.decode(), [step.name for step in program.steps], jobs, entries]).encode())
    return CpuKernel(library, isa, entries, jobs)


def _key(recipe: object) -> bytes:
    """A pickle leaves nothing out, as a repr might. It is never loaded."""
    image = io.BytesIO()
    pickler = pickle.Pickler(image)
    pickler.fast = True  # Or it would tell equal objects from identical ones.
    pickler.dump(recipe)
    return _generator() + image.getvalue()


@cache
def _generator() -> bytes:
    digest = hashlib.sha256(repr((toolchain(), dnnl_runtime.__version__)).encode())
    for package in (Path(__file__).parents[1], Path(dnnl_runtime.__path__[0])):
        for path in sorted(package.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()
