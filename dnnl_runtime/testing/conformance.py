"""The conformance kit: generated cases for every implementation that is registered."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, TypeAlias

from dnnl_runtime.api import Engine, EngineLike, PrimitiveDesc
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.dispatch import Overrides, registry
from dnnl_runtime.errors import Error, Unimplemented, choose
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import Problem
from dnnl_runtime.testing.cases import KINDS, Case, generate
from dnnl_runtime.testing.checking import check
from dnnl_runtime.testing.data import can_be_exact
from dnnl_runtime.testing.guarded import Fence
from dnnl_runtime.testing.reference import reference_only

Status: TypeAlias = Literal["passed", "failed", "declined"]


class Outcome(NamedTuple):
    """The result of one case on one implementation."""

    kind: str
    number: int
    problem: str
    impl: str
    status: Status
    faults: tuple[str, ...] = ()
    """What was wrong, or why the implementation declined."""


def enrolled(engine: EngineLike, patterns: Sequence[str] = ("*",), kinds: Sequence[str] = ()) -> dict[str, list[str]]:
    """Return the names of the engine's implementations that match a pattern, by kind of problem.

    `kinds` limits the result to those kinds.
    """
    wanted = [choose("a kind of problem", kind, KINDS) for kind in kinds] or KINDS
    device_kind, patterns = Engine.of(engine).device.kind, Overrides.of(order=patterns).order or ()
    found: dict[str, list[str]] = {}
    for impl in registry.implementations():
        if impl.device_kind == device_kind and any(fnmatchcase(impl.name, pattern) for pattern in patterns):
            for kind in filter(KINDS.__contains__, _kinds_of(impl.family)):
                found.setdefault(kind, []).append(impl.name)
    return {kind: found[kind] for kind in KINDS if kind in found and kind in wanted}


def conformance(
    engine: EngineLike,
    patterns: Sequence[str] = ("*",),
    *,
    kinds: Sequence[str] = (),
    numbers: Iterable[int] = range(20),
    seed: int = 0,
    fenced: bool = False,
) -> Iterator[Outcome]:
    """Run the generated cases with these numbers on each implementation that matches a pattern, and yield outcomes.

    `kinds` limits the run to those kinds of problem. With `fenced`, host tensors start at a protected page in one run
    and end at one in another. A stray access then crashes the process, so no outcome reports it.
    """
    numbers = list(numbers)
    for kind, names in enrolled(engine, patterns, kinds).items():
        for number in numbers:
            case = generate(kind, number, seed)
            with reference_only():
                problem = str(problem_of(case.describe("cpu")))
            for name in names:
                yield Outcome(kind, number, problem, name, *_try(case, engine, name, fenced))


def _try(case: Case, engine: EngineLike, impl: str, fenced: bool) -> tuple[Status, tuple[str, ...]]:
    try:
        pd: PrimitiveDesc = case.describe(engine, order=[impl], skip=[], strict=True)
    except Unimplemented as refusal:
        prefix = f"{impl}: declines: "
        return "declined", tuple(line.partition(prefix)[2] for line in str(refusal).splitlines() if prefix in line)
    except Error as error:
        return "failed", (str(error),)
    faults = list[str]()
    for actual in (case.actual, *case.further_sizes):
        size = f"with src {actual['src']}, " if case.further_sizes else ""
        faults += [size + fault for fault in _faults(pd, actual, case.in_place, fenced)]
    return "failed" if faults else "passed", tuple(faults)


def _faults(pd: PrimitiveDesc, actual: Mapping[str, MemoryDesc], in_place: str | None, fenced: bool) -> list[str]:
    fills = (False, True) if can_be_exact(problem_of(pd).with_descs(actual)) else (False,)
    fences: list[Fence | None] = ["start", "end"] if fenced else [None]
    try:
        return [
            fault
            for exact, fence in itertools.product(fills, fences)
            for fault in check(pd, actual=actual, in_place=in_place, exact=exact, fence=fence).faults
        ]
    except Exception as error:  # One broken kernel should not end the report on the others.
        return [f"{type(error).__name__}: {error}"]


def _kinds_of(family: type[Problem]) -> set[str]:
    """Return the kinds of a problem class and its subclasses, since an implementation of it serves them all."""
    return {getattr(family, "kind", ""), *(kind for each in family.__subclasses__() for kind in _kinds_of(each))}
