"""Binding a primitive descriptor to memories with seeded inputs, for checking and timing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict, Unpack

import numpy as np

from dnnl_runtime.api import Engine, Memory, Primitive, PrimitiveDesc, Stream
from dnnl_runtime.api.primitive_desc import foreign_engines, problem_of
from dnnl_runtime.device import Launch
from dnnl_runtime.device.resources import available_memory
from dnnl_runtime.errors import DeviceError, check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import Problem
from dnnl_runtime.testing.data import Array, filled, random_inputs
from dnnl_runtime.testing.integers import large_integers

_TIMING_BYTES = 4  # Extra bytes per element for timing, to hold the random values as they are drawn.
_CHECKING_BYTES = 24  # The same for checking, which adds f64 copies for the reference and the comparison.


class Conditions(TypedDict, total=False):
    actual: Mapping[str, MemoryDesc] | None
    """The concrete descriptors of the arguments that have runtime dims, by name."""
    in_place: str | None
    """The name of the input whose memory is also passed as the result."""
    values: Mapping[str, float | Sequence[float]]
    """Values to use instead of seeded ones, by argument name: one number, or one for each element of a vector."""


class TooLarge(DeviceError):
    """A problem would not fit this machine's memory."""


class Execution(NamedTuple):
    launches: list[Launch]
    memories: dict[str, Memory]


def bind(pd: PrimitiveDesc, **conditions: Unpack[Conditions]) -> Execution:
    """Build the kernel, and bind it to seeded inputs on the engines and in the layouts that `pd` asks for."""
    descs = concrete_descs(pd, conditions)
    inputs = seeded_inputs(problem_of(pd).with_descs(descs), conditions)
    memories = {
        name: filled(desc, engine_of(pd, name), inputs[name]) if name in inputs else Memory(desc, engine_of(pd, name))
        for name, desc in descs.items()
    }
    if in_place := conditions.get("in_place"):
        memories[problem_of(pd).result_name] = memories[in_place]
    return Execution(Primitive(pd).bind(memories), memories)


def run_once(pd: PrimitiveDesc, **conditions: Unpack[Conditions]) -> dict[str, Array]:
    """Run the primitive on seeded inputs, and return its outputs."""
    launches, memories = bind(pd, **conditions)
    Stream(pd.engine).submit(launches).wait()
    return {name: memories[name].numpy() for name in pd.outputs}


def require_memory(descs: Iterable[MemoryDesc], *, to_check: bool) -> None:
    """Raise `TooLarge` unless these tensors fit in memory, since the process would otherwise swap or be killed."""
    extra = _CHECKING_BYTES if to_check else _TIMING_BYTES
    needed = sum(max(desc.nbytes, desc.dtype.nbytes(desc.size)) + desc.size * extra for desc in descs)
    if needed > (installed := available_memory()):
        raise TooLarge(f"it needs about {needed / 1e9:,.1f} GB of memory, and there are {installed / 1e9:,.1f}")


def concrete_descs(pd: PrimitiveDesc, conditions: Conditions) -> dict[str, MemoryDesc]:
    descs = {name: (conditions.get("actual") or {}).get(name, desc) for name, desc in pd.arguments.items()}
    for name, desc in descs.items():
        check(not desc.is_runtime, f"{name} is {desc}; give the descriptor to check it with in actual=")
    return descs


def seeded_inputs(problem: Problem, conditions: Conditions, *, exact: bool = False) -> dict[str, Array]:
    inputs = random_inputs(problem, exact=exact)
    inputs |= large_integers(problem, inputs)
    for name, value in conditions.get("values", {}).items():
        if name in inputs:  # Dynamic scales are outputs.
            with np.errstate(all="ignore"):
                inputs[name] = np.full(inputs[name].shape, value).astype(inputs[name].dtype)
    return inputs


def engine_of(pd: PrimitiveDesc, argument: str) -> Engine:
    """Return the engine of an argument. One side of a reorder may not be on the engine that computes."""
    return dict(foreign_engines(pd)).get(argument, pd.engine)
