"""benchdnn's notation for shapes: "mb1ic64ih56oc64kh3ph1" and "128x768:768x3072"."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple, TypeAlias

from dnnl_runtime.config.values import NUMBER
from dnnl_runtime.errors import InvalidArguments, check, suggest
from dnnl_runtime.problems import WindowAxis

Dims: TypeAlias = tuple[int, ...]

DEFAULT_MB = 2
SIZE_KEYS = tuple(f"i{axis}" for axis in "dhw")
WINDOW_KEYS = tuple(f"{what}{axis}" for axis in "dhw" for what in "iokspd")

_NAME = re.compile(r'(?<=[0-9_])n(?:"(?P<quoted>.*)"|(?P<bare>.*))$', re.DOTALL | re.IGNORECASE)
_PAIR = re.compile(r"([a-z]+)(-?[0-9]{1,12}(?:\.[0-9]+)?(?:e[-+]?[0-9]{1,2})?)(?![0-9])_*")
DIMS = re.compile(r"[0-9]{1,12}(?:x[0-9]{1,12})*")
SCALAR = "scalar"


class Shape(NamedTuple):
    """A shape string, split into its sizes and its optional name, which is only a label."""

    text: str
    name: str

    @staticmethod
    def parse(text: str) -> Shape:
        named = _NAME.search(text)
        sizes, name = (text[: named.start()], named["quoted"] or named["bare"] or "") if named else (text, "")
        return Shape(sizes.lower().strip("_"), name)


class ShapePairs:
    """The key-number pairs of a shape such as "mb1ic64ih56", which may come in any order."""

    def __init__(self, text: str, keys: Collection[str], example: str) -> None:
        self._example = example
        self._numbers: dict[str, str] = {}
        at = 0
        while at < len(text):
            pair = _PAIR.match(text, at)
            if not pair:
                raise InvalidArguments(f"cannot read {text[at:][:40]!r}: expected keys and numbers, as in {example!r}")
            key, number = pair.groups()
            if key not in keys:  # Not `check`, which would compute the slow suggestion for valid keys too.
                expected = f"expected {', '.join(keys)}{suggest(key, keys)}"
                raise InvalidArguments(f"unknown key {key!r} in the shape, {expected}")
            earlier = self._numbers.get(key, number)
            check(earlier == number, f"the shape gives {key} twice, as {earlier} and as {number}")
            self._numbers[key], at = number, pair.end()

    def __contains__(self, key: str) -> bool:
        return key in self._numbers

    def count(self, key: str, default: int | None = None) -> int:
        if key not in self:
            if default is None:
                raise InvalidArguments(f"the shape lacks {key}; a whole one is {self._example!r}")
            return default
        check(self._numbers[key].isdigit(), f"{key} is {self._numbers[key]}, expected a whole number, 0 or more")
        return int(self._numbers[key])

    def number(self, key: str, default: float) -> float:
        return float(self._numbers.get(key, default))

    def spatial(self, side: str = "i") -> Dims:
        return tuple(self.count(f"{side}{axis}") for axis in self._axes())

    def window(self, *, transposed: bool = False) -> tuple[WindowAxis, ...]:
        """Return each spatial axis's window. With `transposed` (a deconvolution), it slides over the output."""
        axes = self._axes()
        check(axes, f"the shape has no spatial axis; a whole one is {self._example!r}")
        return tuple(self._window_axis(axis, transposed) for axis in axes)

    def _axes(self) -> str:
        """Return the key letter of each spatial axis. "h" alone means a square ("hh"), and "d" alone a cube."""
        given = "".join(axis for axis in "dhw" if any(f"{what}{axis}" in self for what in "iokspd"))
        check(given not in ("dh", "dw"), "a shape with a depth needs both height and width, or neither")
        return {"h": "hh", "d": "ddd"}.get(given, given)

    def _window_axis(self, axis: str, transposed: bool) -> WindowAxis:
        size, kernel, stride = self.count(f"i{axis}"), self.count(f"k{axis}"), self.count(f"s{axis}", 1)
        check(kernel and stride, f"k{axis} and s{axis} must be 1 or more")
        before = self.count(f"p{axis}", 0)
        window = WindowAxis(size, kernel, stride, self.count(f"d{axis}", 0) + 1, before, before)
        spread = (size - 1) * stride + window.reach - 2 * before
        output = self.count(f"o{axis}", spread if transposed else window.output)
        check(output > 0, f"axis {axis} has no output: its input is {size}, and the kernel spans {window.reach}")
        image, positions = (output, size) if transposed else (size, output)
        padding = (positions - 1) * stride + window.reach - image
        if f"o{axis}" in self and f"p{axis}" not in self:
            before = int(padding / 2)
        # Up to stride - 1 more end padding gives the same output size. Use that freedom to crop less than a stride.
        after = min(max(padding - before, 1 - stride), padding - before + stride - 1)
        return window._replace(input=image, before=before, after=after)


class Pairs(NamedTuple):
    """The notation of key-number pairs, as in "mb1ic64ih56"."""

    example: str
    keys: tuple[str, ...]

    def parse(self, text: str) -> ShapePairs:
        return ShapePairs(text, self.keys, self.example)

    def with_batch(self, text: str, mb: int) -> str:
        return with_size(text, "mb", mb)


class DimsNotation(NamedTuple):
    """The notation that lists the dims of one tensor or of several: "2x3:3x4"."""

    example: str
    counts: Collection[int] = (1,)
    batched_rank: int = 2
    """From this rank on, the first axis is a batch."""

    def parse(self, text: str) -> list[Dims]:
        parts = text.split(":")
        if len(parts) not in self.counts or not all(part == SCALAR or DIMS.fullmatch(part) for part in parts):
            raise InvalidArguments(f"cannot read {text[:80]!r}: expected dims as in {self.example!r}")
        return list(map(parse_dims, parts))

    def with_batch(self, text: str, mb: int) -> str | None:
        """Return the shape with batch size `mb`, or None if it has no batch. A broadcast batch of 1 stays 1."""
        tensors = self.parse(text)
        if any(len(dims) < self.batched_rank for dims in tensors):
            return None
        leading = {dims[0] for dims in tensors}
        if len(leading - {1}) > 1:
            return None  # The batches disagree, which an override must not hide.
        broadcasts = len(leading) > 1
        return ":".join(spell_dims(dims if broadcasts and dims[0] == 1 else (mb, *dims[1:])) for dims in tensors)


def with_size(text: str, key: str, size: int) -> str:
    """Set one key of a shape of pairs: with_size("mb2ic64", "mb", 8) is "mb8ic64"."""
    changed, count = re.subn(rf"(?<![a-z]){key}[0-9]+", f"{key}{size}", text)
    return changed if count else f"{key}{size}{text}"


def parse_dims(text: str) -> Dims:
    check(text == SCALAR or DIMS.fullmatch(text), f"cannot read {text[:80]!r}: expected numbers as in '2x3x4'")
    return () if text == SCALAR else tuple(map(int, text.split("x")))


def spell_dims(dims: Dims) -> str:
    return "x".join(map(str, dims)) or SCALAR


def split_chain(text: str) -> list[str]:
    """Split a chain such as "sum+relu" at plus signs, except those of exponents (1e+3). Spaces are ignored."""
    joined = "".join(text.split())
    return re.split(r"(?<![0-9.][eE])\+", joined) if joined else []


def parse_number(text: str) -> float:
    check(re.fullmatch(NUMBER, text.lower()), f"a parameter is {text[:40]!r}, expected a number such as 0.5")
    return float(text)
