"""Running a primitive on poisoned buffers, and judging what it leaves there."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dnnl_runtime.api import Engine, Memory, Primitive, PrimitiveDesc, Stream
from dnnl_runtime.layout import MemoryDesc, read_array
from dnnl_runtime.testing import reference, tolerances
from dnnl_runtime.testing.comparison import compare
from dnnl_runtime.testing.data import Array, filled, random_inputs

POISON = 0xFF  # NaN in the float types.
GUARD_BYTES = 256
NETWORK_NORM = 1e-4


@dataclass(frozen=True)
class Verdict:
    faults: tuple[str, ...]
    error: float
    """The norm of the difference from the reference, over the norm of the reference; of the worst output."""
    is_independent: bool = True
    """False when the reference was compared with itself, which tests its layouts but not its maths."""

    @property
    def passed(self) -> bool:
        return not self.faults


def check(pd: PrimitiveDesc) -> Verdict:
    """Run the descriptor's implementation on seeded inputs, and compare each output with the reference's."""
    problem = reference.problem_of(pd)
    inputs = random_inputs(problem)
    memories = {
        name: filled(desc, pd.engine, inputs[name]) for name, desc in pd.arguments.items() if name not in pd.outputs
    }
    # Along a stride of 0, a memory holds only one of the values that it was given.
    inputs |= {name: memory.numpy().copy() for name, memory in memories.items() if not memory.desc.is_dense}
    exact = reference.unrounded(problem, inputs)

    outputs = {name: _Poisoned(pd.arguments[name], pd.engine, inputs.get(name)) for name in pd.outputs}
    scratchpad = _Poisoned(MemoryDesc((pd.scratchpad_size,), "u8"), pd.engine)
    launches = Primitive(pd).bind(memories | {name: out.memory for name, out in outputs.items()}, scratchpad.memory)
    with Stream(pd.engine) as stream:
        stream.submit(launches)

    faults = [f"scratchpad: {fault}" for fault in scratchpad.faults()]
    tolerance, error = tolerances.of_problem(problem, inputs), 0.0
    for name, output in outputs.items():
        post_ops, operands = (problem.attrs.post_ops, inputs) if name == "dst" else ((), {})
        comparison = compare(output.memory.numpy(), exact[name], tolerance, post_ops, operands)
        faults += [f"{name}: {fault}" for fault in comparison.faults + output.faults()]
        error = max(error, comparison.error)
    return Verdict(tuple(faults), error, is_independent=not reference.is_reference(pd.impl))


def check_outputs(got: Mapping[str, Array], want: Mapping[str, Array]) -> Verdict:
    """Compare a whole network's outputs with the reference's. They must agree within `NETWORK_NORM` in norm."""
    faults, error = [], 0.0
    for name, values in want.items():
        exact = values.astype(np.float64)
        finite = exact[np.isfinite(exact)]
        typical = float(np.sqrt(np.mean(np.square(finite)))) if finite.size else 0.0
        tolerance = tolerances.Tolerance(tolerances.HEADROOM * NETWORK_NORM * typical)
        comparison = compare(got[name], exact, tolerance, (), {})
        faults += [f"{name}: {fault}" for fault in comparison.faults]
        if not comparison.faults and comparison.error > NETWORK_NORM:
            faults.append(f"{name}: the error in norm is {comparison.error:.2g}, the limit is {NETWORK_NORM:g}")
        error = max(error, comparison.error)
    return Verdict(tuple(faults), error)


class _Poisoned:
    """An output between two guards. All is poison, but for the `values` that a sum post-op will read."""

    def __init__(self, desc: MemoryDesc, engine: Engine, values: Array | None = None) -> None:
        self._buffer = Memory(MemoryDesc((desc.nbytes + 2 * GUARD_BYTES,), "u8"), engine)
        self._buffer.write(np.broadcast_to(np.uint8(POISON), self._buffer.desc.dims))
        self.memory = Memory(desc.at_offset(GUARD_BYTES * 8 // desc.dtype.bits), engine, buffer=self._buffer)
        if values is not None:
            self.memory.write(values)

    def faults(self) -> list[str]:
        data, desc, faults = self._buffer.numpy(), self.memory.desc, []
        if (data[:GUARD_BYTES] != POISON).any() or (data[-GUARD_BYTES:] != POISON).any():
            faults.append("bytes outside the buffer were written")
        if desc.is_padded:
            padding = read_array(data, desc, padded=True).view(f"u{desc.dtype.numpy.itemsize}") != 0
            padding[tuple(map(slice, desc.dims))] = False
            if count := np.count_nonzero(padding):
                faults.append(f"{count} elements of the padding are not zero")
        return faults
