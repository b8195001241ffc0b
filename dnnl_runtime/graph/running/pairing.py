"""Pairs each state output of a model with the input that it feeds, and finds the batch and token axes of both."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from dnnl_runtime.errors import InvalidArguments, check, suggest
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.variants import Pattern, fits, is_open
from dnnl_runtime.layout import DataType
from dnnl_runtime.locks import cached_property

_PAST_WORDS = ("past_key_values", "past")


class StatePair(NamedTuple):
    """An output of a model, and the input that it becomes in the next call."""

    output: str
    input: str
    dtype: DataType
    pattern: tuple[int | str | None, ...]
    sources: tuple[tuple[str, int] | None, ...]
    """For each open axis, the (input, axis) that gives its initial size. With None, it starts at size 0."""
    may_grow: tuple[int, ...]
    """The open axes that may grow, because their names differ between the input and the output or are missing."""
    token_axis: int | None
    """The axis that is assumed to grow with the tokens."""
    is_settled: bool = False
    """Whether a call has already corrected `token_axis`."""

    @property
    def order(self) -> Dims:
        """The order of the axes in memory. With the tokens outermost, a longer tensor begins with the shorter one."""
        axes = range(len(self.pattern))
        return tuple(sorted(axes, key=lambda axis: axis != self.token_axis))

    def check_result(self, dims: Dims, dtype: DataType | None) -> None:
        if dtype != self.dtype or not fits(dims, self.pattern):
            raise InvalidArguments(
                f"output {self.output!r} has dims {dims} and type {dtype}, "
                f"so it cannot become input {self.input!r}, which takes {self.pattern} and {self.dtype}"
            )

    def corrected(self, old: Dims, new: Dims) -> StatePair:
        """Correct the token axis from a call's old and new dims. Growth from a nonzero size overrules the names."""
        sides = enumerate(zip(old, new, strict=True))
        grown = [axis for axis, (a, b) in sides if 0 < a < b or (a != b and axis in self.may_grow)]
        if self.is_settled or len(grown) != 1 or grown == [self.token_axis]:
            return self
        sources = tuple(None if axis in grown else each for axis, each in enumerate(self.sources))
        return self._replace(sources=sources, token_axis=grown[0], is_settled=True)


@dataclass(frozen=True)
class StateForm:
    """The description of a state that a compilation depends on.

    Tensors with equal dims form a family, so that a call computes their sizes once rather than for each layer.
    """

    pairs: tuple[StatePair, ...]
    families: tuple[int, ...]
    """The family of each pair. Families are numbered in order of first appearance."""

    @cached_property
    def leaders(self) -> list[StatePair]:
        """The first pair of each family."""
        return [self.pairs[self.families.index(family)] for family in range(max(self.families) + 1)]

    @cached_property
    def patterns(self) -> dict[str, Pattern]:
        return {pair.input: pair.pattern for pair in self.leaders}

    def dims_of_all(self, dims: Mapping[str, Dims]) -> dict[str, Dims]:
        """Return the dims of every state input, given those of the leaders."""
        pairs = zip(self.pairs, self.families, strict=True)
        return {pair.input: dims[self.leaders[family].input] for pair, family in pairs}


def families_of(pairs: tuple[StatePair, ...], keys: list[object]) -> tuple[int, ...]:
    """Return the family of each pair. Pairs share a family if they are declared alike and have equal keys."""
    numbers: dict[object, int] = {}
    return tuple(numbers.setdefault((*pair[2:], key), len(numbers)) for pair, key in zip(pairs, keys, strict=True))


def named_pairs(inputs: Collection[str], outputs: Collection[str]) -> dict[str, str]:
    """Pair each output that is named like a cache, such as "present.0.key", with its input."""
    guesses = ((name, name.replace("present", word, 1)) for name in outputs for word in _PAST_WORDS)
    return {name: guess for name, guess in guesses if guess in inputs and "present" in name}


def state_pairs(
    asked: Mapping[str, str] | None,
    inputs: Mapping[str, tuple[DataType, Pattern | None]],
    outputs: Mapping[str, Pattern | None],
) -> tuple[StatePair, ...]:
    """Check and describe the pairs. `asked` maps outputs to inputs; by default they are matched by name."""
    if asked is None:
        asked = named_pairs(inputs, outputs)
        check(
            asked, 'no output is named like "present.0.key" for an input "past_key_values.0.key"; pass {output: input}'
        )
    check(isinstance(asked, Mapping) and asked, f"pairs is {asked!r}, expected a dict with an input for each output")
    for output, name in asked.items():
        if output not in outputs:
            raise InvalidArguments(f"{output!r} is not an output{suggest(str(output), outputs)}")
        if not isinstance(name, str) or name not in inputs:
            raise InvalidArguments(f"{name!r} is not an input{suggest(str(name), inputs)}")
        check(list(asked.values()).count(name) == 1, f"the input {name!r} is paired with several outputs")
    others = {name: pattern for name, (_, pattern) in inputs.items() if pattern and name not in asked.values()}
    return tuple(_pair(output, name, *inputs[name], outputs[output], others) for output, name in asked.items())


def _pair(
    output: str,
    name: str,
    dtype: DataType,
    pattern: Pattern | None,
    result: Pattern | None,
    others: Mapping[str, Pattern],
) -> StatePair:
    if pattern is None or dtype.bits < 8:
        raise InvalidArguments(f"the input {name!r} cannot be state, which needs a known rank and whole bytes")
    named = {dim: (other, axis) for other in reversed(list(others)) for axis, dim in enumerate(others[other])}
    result = result if result and len(result) == len(pattern) else [None] * len(pattern)
    sources = [
        named.get(dim) if isinstance(dim, str) and dim == (result[axis] or dim) else None
        for axis, dim in enumerate(pattern)
    ]
    may_grow = [axis for axis, dim in enumerate(pattern) if is_open(dim) and (dim is None or dim != result[axis])]
    # Without names to go by, assume that the first open axis is the batch, until a call shows that it grows.
    first, batch = next(((other, dims[0]) for other, dims in others.items()), ("", 1))
    if may_grow and not any(sources) and is_open(batch) and None in (batch, pattern[may_grow[0]]):
        sources[may_grow[0]] = first, 0
    token_axis = next((axis for axis in may_grow if not sources[axis]), None)
    return StatePair(output, name, dtype, tuple(pattern), tuple(sources), tuple(may_grow), token_axis)
