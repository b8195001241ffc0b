"""The primitive descriptor: a problem, and the implementation that took it.

A descriptor is opaque to users. The rest of the core looks inside through the functions at the end of this module.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from dnnl_runtime.api.engine import Engine
from dnnl_runtime.dispatch import Explanation, Implementation, Overrides, Plan, Selection
from dnnl_runtime.errors import InvalidArguments, suggest
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.locks import cached_property
from dnnl_runtime.problems import Problem


class PrimitiveDesc:
    """A validated operation and the implementation chosen for it. Pass it to `Primitive` to compile it.

    Descriptor functions such as `matmul` return one. It is immutable, hashable and picklable.
    """

    def __init__(
        self, selection: Selection, position: int, plan: Plan[Any], foreign: tuple[tuple[str, Engine], ...] = ()
    ) -> None:
        self._selection, self._position, self._plan = selection, position, plan
        self._engine = Engine.from_device(selection.device)
        self._foreign = foreign

    @property
    def engine(self) -> Engine:
        """The engine that computes, and whose streams the primitive runs on."""
        return self._engine

    @property
    def kind(self) -> str:
        return self._selection.problem.kind

    @property
    def impl(self) -> str:
        """The name of the chosen implementation, such as "cpu_numba:brgemm_matmul"."""
        return implementation_of(self).name

    @property
    def details(self) -> str:
        """The implementation's one-line summary of how it will run."""
        return self._plan.describe()

    @cached_property
    def arguments(self) -> Mapping[str, MemoryDesc]:
        """The descriptor of every tensor of an execution, by name. The operand of post-op 1 is "post_ops[1]"."""
        planned = self._plan.problem.arguments
        asked = self._selection.problem.arguments
        return MappingProxyType({name: planned[name] if desc.is_any else desc for name, desc in asked.items()})

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the arguments that an execution writes."""
        return self._selection.problem.output_names

    @property
    def scratchpad_size(self) -> int:
        """The bytes of temporary storage that an execution needs."""
        return self._plan.scratchpad

    @property
    def scratchpad_desc(self) -> MemoryDesc:
        """The descriptor of the memory to pass as `scratchpad=`, if the attribute `scratchpad` is "user"."""
        return MemoryDesc((self.scratchpad_size,), "u8")

    @property
    def flops(self) -> int:
        """The nominal number of arithmetic operations, which does not depend on the algorithm."""
        return self._selection.problem.flops

    @property
    def cache_blob_id(self) -> bytes:
        """The key under which to store `Primitive.cache_blob()`."""
        return self._plan.cache_blob_id()

    def desc(self, name: str) -> MemoryDesc | None:
        """Return an argument's descriptor with `any` resolved, or None if that optional argument is absent."""
        if name in self.arguments:
            return self.arguments[name]
        if name == "scratchpad":
            return self.scratchpad_desc
        if name == "workspace" or getattr(self._selection.problem, str(name), "") is None:
            return None
        names = ", ".join(self.arguments)
        raise InvalidArguments(
            f"{self.kind} has no argument {name!r}, only {names}{suggest(str(name), self.arguments)}"
        )

    def explain(self) -> Explanation:
        """List the implementations in dispatch order, and say for each whether it accepts the problem or why not."""
        return self._selection.explain(self._position)

    def next_impl(self) -> PrimitiveDesc | None:
        """Return a descriptor for the next implementation that accepts this problem, or None if there is none."""
        found = self._selection.first_accepting(self._position + 1)
        return found and PrimitiveDesc(self._selection, *found, self._foreign)

    def _key(self) -> tuple[object, ...]:
        return self._selection.problem, self._engine, self.impl, self._plan, self._foreign

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PrimitiveDesc) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        # A plan suits only one machine, so unpickling plans again, and tries the same implementation first.
        overrides = self._selection.overrides
        preferring = overrides._replace(order=(self.impl, *(overrides.order or ())))
        return select, (self._selection.problem, self._engine, preferring, self._foreign)

    def __repr__(self) -> str:
        return f"<{self.impl} on {self._engine}: {self._plan.problem}>"


def select(
    problem: Problem, engine: Engine, overrides: Overrides, foreign: tuple[tuple[str, Engine], ...] = ()
) -> PrimitiveDesc:
    """Choose the first implementation that accepts. `foreign` lists the arguments that are on other engines."""
    selection = Selection(problem, engine.device, overrides)
    if (found := selection.first_accepting()) is None:
        raise selection.unimplemented()
    return PrimitiveDesc(selection, *found, foreign)


def problem_of(pd: PrimitiveDesc) -> Problem:
    """Return the problem as the user stated it, before the implementation resolved its `any` layouts."""
    return pd._selection.problem


def plan_of(pd: PrimitiveDesc) -> Plan[Any]:
    return pd._plan


def implementation_of(pd: PrimitiveDesc) -> Implementation[Any]:
    return pd._selection.implementations[pd._position]


def overrides_of(pd: PrimitiveDesc) -> Overrides:
    return pd._selection.overrides


def foreign_engines(pd: PrimitiveDesc) -> tuple[tuple[str, Engine], ...]:
    """Return the name and engine of each argument that is not on the computing engine."""
    return pd._foreign
