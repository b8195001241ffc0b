"""The user's control over which implementation runs: order, skip and strict."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeAlias

from dnnl_runtime.device import get_num_threads
from dnnl_runtime.dispatch.discovery import registry
from dnnl_runtime.dispatch.environment import default_fpmath
from dnnl_runtime.dispatch.kernel_cache import primitive_cache
from dnnl_runtime.dispatch.tuning import tuning
from dnnl_runtime.dispatch.verbose import verbose
from dnnl_runtime.errors import InvalidArguments, check, suggest

Patterns: TypeAlias = str | Sequence[str]


class Overrides(NamedTuple):
    """Glob patterns over implementation names. A field that is None is inherited from the enclosing level."""

    order: tuple[str, ...] | None = None
    skip: tuple[str, ...] | None = None
    strict: bool | None = None

    @staticmethod
    def of(order: Patterns | None = None, skip: Patterns | None = None, strict: bool | None = None) -> Overrides:
        """Make validated overrides. A string may hold several patterns, separated by commas or spaces."""
        return Overrides(_patterns("order", order), _patterns("skip", skip), strict)

    def over(self, lower: Overrides) -> Overrides:
        return Overrides(
            lower.order if self.order is None else self.order,
            lower.skip if self.skip is None else self.skip,
            lower.strict if self.strict is None else self.strict,
        )

    def in_effect(self) -> Overrides:
        """Fill in unset fields from the enclosing `implementations` blocks, and then from the environment."""
        environment = Overrides(_from_environment("DNNL_IMPL_ORDER"), _from_environment("DNNL_IMPL_SKIP"))
        merged = self.over(_context.get()).over(environment)
        check(merged.order or not merged.strict, "strict allows only what order matches, but order is empty")
        return merged

    def as_defaults(self) -> AbstractContextManager[None]:
        """Return a context in which these overrides apply, unless an enclosing `implementations` block sets others."""
        return implementations(*_context.get().over(self))

    def position(self, name: str) -> int:
        """Return the index of the first pattern of `order` that matches the name, or `len(order)` if none does."""
        order = self.order or ()
        return next((i for i, pattern in enumerate(order) if fnmatchcase(name, pattern)), len(order))

    def engine_advice(self, kind: str) -> list[str]:
        """Return a hint to use another kind of engine, if `order` matches implementations only for other kinds."""
        count = len(self.order or ())
        kinds = sorted({impl.device_kind for impl in registry.implementations() if self.position(impl.name) < count})
        if not kinds or kind in kinds:
            return []
        summary = f"{', '.join(self.order or ())} matches only implementations for {' and '.join(kinds)}"
        return [f"{summary}, and the engine is {kind}; pass --engine {kinds[0]}, or in Python engine={kinds[0]!r}"]

    def exclusion(self, name: str) -> str | None:
        """Return the reason why an implementation is excluded, or None if it is not."""
        for pattern in self.skip or ():
            if fnmatchcase(name, pattern):
                return f"skipped by {pattern!r}"
        if self.strict and self.position(name) == len(self.order or ()):
            return f"strict, and not in the order {list(self.order or ())}"
        return None


_NO_OVERRIDES = Overrides()
_context: ContextVar[Overrides] = ContextVar("dnnl_implementations", default=_NO_OVERRIDES)


@contextmanager
def implementations(
    order: Patterns | None = None, skip: Patterns | None = None, strict: bool | None = None
) -> Iterator[None]:
    """Control which implementations are chosen for the primitive descriptors created in a `with` block.

    Patterns are globs over implementation names, such as "reference:*". `order` moves its matches to the front of the
    list, `skip` removes its matches, and `strict=True` allows only what `order` matches. An argument that is left out
    keeps its value from the enclosing block.
    """
    token = _context.set(Overrides.of(order, skip, strict).over(_context.get()))
    try:
        yield
    finally:
        _context.reset(token)


def dispatch_state() -> Hashable:
    """Return a cheap cache key that covers all global state which affects the choice of an implementation."""
    variables = os.environ.get("DNNL_IMPL_ORDER"), os.environ.get("DNNL_IMPL_SKIP")
    return _context.get(), variables, registry.revision, primitive_cache.revision, tuning.revision, get_num_threads()


def read_environment() -> Hashable:
    """Read oneDNN's variables now rather than at first use, so that a bad value is not blamed on a kernel."""
    return verbose.events, primitive_cache.info().capacity, default_fpmath()


def _from_environment(variable: str) -> tuple[str, ...] | None:
    return _patterns(variable, os.environ.get(variable) or None)


def _patterns(what: str, value: Patterns | None) -> tuple[str, ...] | None:
    if value is None:
        return None
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    items = list(value) if isinstance(value, Iterable) else [value]
    valid = all(isinstance(item, str) for item in items)
    check(valid, f"{what} is {value!r}, expected a list of patterns such as 'cpu_numba:*'")
    patterns = tuple(item.strip() for item in items)
    names = [impl.name for impl in registry.implementations()] if patterns else []
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            plugins = sorted({name.partition(":")[0] + ":*" for name in names})
            summary = (
                f"{what} has {pattern!r}, which matches no installed implementation"
                f" (installed: {', '.join(plugins) or 'none'}){suggest(pattern, names + plugins)}"
            )
            raise InvalidArguments("\n  ".join([summary, *registry.failures("dnnl_implementations")]))
    return patterns
