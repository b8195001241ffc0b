"""A disk cache from a plan straight to its machine code. It skips emitting the IR, the usual key, which is slow."""

from __future__ import annotations

import hashlib
import io
import json
import pickle
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import dnnl_runtime
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.runtime.jit import Library, disk, toolchain
from dnnl_cpu_numba.runtime.kernel import CpuKernel
from dnnl_cpu_numba.runtime.program import KernelDraft
from dnnl_runtime.plugin import formula


def kernel_for(isa: Isa, emit: Callable[[], KernelDraft], passes: object | None) -> CpuKernel:
    """Return a plan's kernel. `passes` is all that `emit` reads besides `isa`, or None if that is not plain data."""
    key = None if passes is None else _key((isa, passes))
    if key and (note := disk.get(key)):
        code, names, nodes, jobs, entries = json.loads(note)
        if library := Library.stored(code.encode(), names):
            indices = _decoded(nodes)
            entries = [indices[each] if isinstance(each, int) else formula.Buffer(*each) for each in entries]
            return CpuKernel(library, isa, entries, [indices[each] for each in jobs])
    program = emit()
    library, jobs, entries = Library.of(program.steps), [step.jobs for step in program.steps], program.entries
    if key:
        nodes, places = _encoded([*jobs, *(each for each in entries if not isinstance(each, formula.Buffer))])
        tables = ([places.get(each, each) for each in table] for table in (jobs, entries))
        disk.put(
            key, json.dumps([library.key.decode(), [step.name for step in program.steps], nodes, *tables]).encode()
        )
    return CpuKernel(library, isa, entries, jobs)


def _encoded(indices: Sequence[formula.Int]) -> tuple[list[Any], dict[Any, int]]:
    """Flatten size expressions to a JSON list whose nodes refer to earlier ones. Also return each one's index."""
    walked = list(formula.walk(*indices))
    numbers = dict.fromkeys(n for n in (*indices, *(arg for node in walked for arg in node.args)) if isinstance(n, int))
    places = {each: place for place, each in enumerate((*numbers, *walked))}
    return [*numbers, *((node.op, [places[arg] for arg in node.args], node.data) for node in walked)], places


def _decoded(nodes: Sequence[Any]) -> list[Any]:
    indices: list[Any] = []
    for node in nodes:
        if isinstance(node, int):
            indices.append(node)
            continue
        op, args, data = node
        data = formula.Size(*data) if op == "size" else data and (tuple(data[0]), data[1])
        indices.append(formula.Index.make(op, *(indices[arg] for arg in args), data=data))
    return indices


class _KeyPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        return (str, (repr(_encoded([value])[0]),)) if isinstance(value, formula.Index) else NotImplemented


def _key(recipe: object) -> bytes:
    """Build the cache key from a pickle, which unlike a repr leaves nothing out. The pickle is never loaded."""
    image = io.BytesIO()
    pickler = _KeyPickler(image)
    pickler.fast = True  # The memo would make the bytes depend on object identity.
    pickler.dump(recipe)
    return _generator() + image.getvalue()


@cache
def _generator() -> bytes:
    digest = hashlib.sha256(repr((toolchain(), dnnl_runtime.__version__)).encode())
    for package in (Path(__file__).parents[1], Path(dnnl_runtime.__path__[0])):
        for path in sorted(package.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()
