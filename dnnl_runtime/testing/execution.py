"""Giving a descriptor memories to run on, under the conditions that a problem states beside it."""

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

_TIMING_BYTES = 4  # Per element, beside the tensor itself: its values, as they are drawn.
_CHECKING_BYTES = 24  # Likewise, with copies in f64 for the reference and for the comparison.


class Conditions(TypedDict, total=False):
    actual: Mapping[str, MemoryDesc] | None
    """By argument, the descriptors that fill in runtime dims."""
    in_place: str | None
    """The input that serves as the result too."""
    values: Mapping[str, float | Sequence[float]]
    """By argument, a number to fill it with in place of seeded values, or one for each element of a vector."""


class TooLarge(DeviceError):
    """A problem would not fit this machine's memory."""


class Execution(NamedTuple):
    launches: list[Launch]
    memories: dict[str, Memory]


def bind(pd: PrimitiveDesc, **conditions: Unpack[Conditions]) -> Execution:
    """The kernel is built, and each tensor is on its engine in the layout that it asked for."""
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
    """The outputs for seeded inputs."""
    launches, memories = bind(pd, **conditions)
    Stream(pd.engine).submit(launches).wait()
    return {name: memories[name].numpy() for name in pd.outputs}


def require_memory(descs: Iterable[MemoryDesc], *, to_check: bool) -> None:
    """Filling more memory than there is would end in swapping, or in the death of the process."""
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
    """One end of a reorder may lie on another engine than the one that computes."""
    return dict(foreign_engines(pd)).get(argument, pd.engine)
