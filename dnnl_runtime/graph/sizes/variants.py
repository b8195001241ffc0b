"""A cache of compilations. Each serves all sizes that pass its guards, and any other call compiles a new one."""

from __future__ import annotations

import contextvars
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import Restart, Scope, Sizes, specialized
from dnnl_runtime.locks import new_lock

Key = TypeVar("Key", bound=Hashable)
T = TypeVar("T")

Pattern: TypeAlias = Sequence[int | str | None]
"""Dims in which an unknown one is None or a name. Dims with the same name are expected to be equal."""

MOST_VARIANTS = 64
_TYPICAL_EXTENT = 19
REPEATS_BEFORE_A_WARNING = 4


class ValuesOf(NamedTuple):
    """A key whose pattern describes the values of an input's elements rather than its dims."""

    name: str


class Variant(NamedTuple, Generic[T]):
    scope: Scope
    compiled: T


class Variants(Generic[Key, T]):
    """The compilations of one graph or partition for different sizes. Threads may share it."""

    def __init__(
        self,
        patterns: Mapping[Key, Pattern],
        compile: Callable[[Mapping[Key, Dims]], T],
        restored: Sequence[Variant[T]] = (),
        *,
        waits: bool = False,
    ) -> None:
        """Compile at once for typical sizes, unless variants are `restored` or it `waits` for a call to give dims."""
        self._patterns, self._lock = patterns, new_lock()
        self._unknown = [(key, axis) for key, dims in patterns.items() for axis, n in enumerate(dims) if is_open(n)]
        self._compile: Callable[[Mapping[Key, Dims]], T] | None = compile
        self._context = contextvars.copy_context()  # Later compilations must see the same order of implementations.
        self.known = list(restored)
        """The variants, newest first."""
        self._has_warned = False
        self.latest = next(iter(restored), None)
        if restored or (waits and self._unknown):
            return
        if not self._unknown:
            self._add((), may_fix=True)
            self._compile = None  # This frees the original constants, which the function holds.
            return
        try:
            self._add([_TYPICAL_EXTENT] * len(self._unknown), may_fix=False)
        except (Restart, InvalidArguments):
            return  # Compiling needs the real dims, so wait for a call.

    def serving(self, dims: Mapping[Key, Dims]) -> tuple[T, Sizes]:
        """Find or compile the variant for these dims, which must fit the patterns. Return it with the sizes."""
        sizes = Sizes([dims[key][axis] for key, axis in self._unknown])
        if not (variant := self._find(sizes)):
            with self._lock:
                variant = self._find(sizes) or self._add(sizes.values, may_fix=True)
        self.latest = variant
        return variant.compiled, sizes

    def renewed(self, variant: Variant[T]) -> Variant[T]:
        """Compile a restored variant again, and put the result in its place."""
        with self._lock:
            self.known = [each for each in self.known if each is not variant]
            self.latest = fresh = self._find(variant.scope.sizes) or self._add(variant.scope.sizes.values, may_fix=True)
            return fresh

    def _find(self, sizes: Sizes) -> Variant[T] | None:
        return next((variant for variant in self.known if variant.scope.admits(sizes)), None)

    def _add(self, values: Sequence[int], *, may_fix: bool) -> Variant[T]:
        def work(scope: Scope) -> T:
            assert self._compile
            extents = iter(scope.extents)
            dims = {key: tuple(_filled(dim, extents) for dim in pattern) for key, pattern in self._patterns.items()}
            return self._context.copy().run(self._compile, dims)

        names = [name if isinstance(name := self._patterns[key][axis], str) else None for key, axis in self._unknown]
        self.latest = variant = Variant(*specialized(work, values, names, may_fix=may_fix))
        self.known = [variant, *self.known[: MOST_VARIANTS - 1]]
        self._warn_of_repeats(variant.scope)
        return variant

    def _warn_of_repeats(self, scope: Scope) -> None:
        """Warn, only once, when a dim has caused several compilations that each serve a single value of it."""
        for number, cause in scope.causes.items():
            values = {each.scope.sizes.values[number] for each in self.known if number in each.scope.causes}
            if len(values) >= REPEATS_BEFORE_A_WARNING and not self._has_warned:
                self._has_warned, (key, axis) = True, self._unknown[number]
                name = f" ({label})" if (label := self._patterns[key][axis]) else ""
                message = (
                    f"the model compiles again for each size of axis {axis}{name} of input {key!r}, because "
                    f"{cause or 'one of its ops'} needs a known size; pad the inputs to a few sizes to avoid that"
                )
                if isinstance(key, ValuesOf):
                    message = repeats_for_values(key.name, cause)
                warnings.warn(message, RuntimeWarning, stacklevel=1)


def repeats_for_values(name: str, cause: str) -> str:
    return (
        f"the model compiles again for each value of {name!r}, because {cause or 'one of its ops'} must know it "
        "beforehand; keep to a few values to avoid that"
    )


def is_open(dim: int | str | None) -> bool:
    return dim is None or isinstance(dim, str)


def fits(dims: Dims, pattern: Pattern) -> bool:
    if len(dims) != len(pattern):
        return False
    for n, want in zip(dims, pattern):  # noqa: B905, SIM110  A plain loop is quickest, and each new size takes it.
        if n != want and isinstance(want, int):
            return False
    return True


def _filled(dim: int | str | None, extents: Iterator[int]) -> int:
    return next(extents) if dim is None or isinstance(dim, str) else dim
