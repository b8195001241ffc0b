"""benchdnn's notation for shapes: "mb1ic64ih56oc64kh3ph1" and "128x768:768x3072"."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

from dnnl_runtime.errors import InvalidArguments, check, suggest
from dnnl_runtime.problems import WindowAxis

Dims: TypeAlias = tuple[int, ...]

DEFAULT_MB = 2
SIZE_KEYS = tuple(f"i{axis}" for axis in "dhw")
WINDOW_KEYS = tuple(f"{what}{axis}" for axis in "dhw" for what in "iokspd")

_NAME = re.compile(r'(?<=[0-9_])n(?:"(?P<quoted>.*)"|(?P<bare>.*))$', re.DOTALL | re.IGNORECASE)
_PAIR = re.compile(r"([a-z]+)(-?[0-9]{1,12}(?:\.[0-9]+)?(?:e-?[0-9]{1,2})?)(?![0-9])_*")
_DIMS = re.compile(r"[0-9]{1,12}(?:x[0-9]{1,12})*")


class Shape(NamedTuple):
    """A shape without its name, which is only a label."""

    text: str
    name: str

    @staticmethod
    def parse(text: str) -> Shape:
        named = _NAME.search(text)
        sizes, name = (text[: named.start()], named["quoted"] or named["bare"] or "") if named else (text, "")
        return Shape(sizes.lower().strip("_"), name)


class Sizes:
    """The pairs of a shape such as "mb1ic64ih56", in any order."""

    def __init__(self, text: str, keys: Collection[str], example: str) -> None:
        self._example = example
        self._numbers: dict[str, str] = {}
        at = 0
        while at < len(text):
            pair = _PAIR.match(text, at)
            if not pair:
                raise InvalidArguments(f"cannot read {text[at:][:40]!r}: expected keys and numbers, as in {example!r}")
            key, number = pair.groups()
            check(key in keys, f"unknown key {key!r} in the shape, expected {', '.join(keys)}{suggest(key, keys)}")
            check(key not in self._numbers, f"the shape gives {key} twice")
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

    def spatial(self) -> Dims:
        return tuple(self.count(f"i{axis}") for axis in self._axes())

    def window(self) -> tuple[WindowAxis, ...]:
        axes = self._axes()
        check(axes, f"the shape has no spatial axis; a whole one is {self._example!r}")
        return tuple(map(self._window_axis, axes))

    def _axes(self) -> str:
        """Whose keys give each spatial axis: "h" alone stands for a square, and "d" alone for a cube."""
        given = "".join(axis for axis in "dhw" if any(f"{what}{axis}" in self for what in "iokspd"))
        check(given not in ("dh", "dw"), "a shape with a depth needs both height and width, or neither")
        return {"h": "hh", "d": "ddd"}.get(given, given)

    def _window_axis(self, axis: str) -> WindowAxis:
        size, kernel, stride = self.count(f"i{axis}"), self.count(f"k{axis}"), self.count(f"s{axis}", 1)
        check(kernel and stride, f"k{axis} and s{axis} must be 1 or more")
        before = self.count(f"p{axis}", 0)
        window = WindowAxis(size, kernel, stride, self.count(f"d{axis}", 0) + 1, before, before)
        output = self.count(f"o{axis}", window.output)
        check(output > 0, f"axis {axis} has no output: its input is {size}, and the kernel spans {window.reach}")
        padding = (output - 1) * stride + window.reach - size
        if f"o{axis}" in self and f"p{axis}" not in self:
            before = int(padding / 2)
        return window._replace(before=before, after=padding - before)


def with_batch(text: str, mb: int) -> str:
    """A shape of pairs with another batch."""
    changed, count = re.subn(r"(?<![a-z])mb[0-9]+", f"mb{mb}", text)
    return changed if count else f"mb{mb}{text}"


def parse_dims(text: str, counts: Collection[int], example: str) -> list[Dims]:
    """The tensors of a shape such as "2x3:3x4"."""
    parts = text.split(":")
    if len(parts) not in counts or not all(map(_DIMS.fullmatch, parts)):
        raise InvalidArguments(f"cannot read {text[:80]!r}: expected dims as in {example!r}")
    return [tuple(map(int, part.split("x"))) for part in parts]


def with_leading(text: str, mb: int, min_rank: int) -> str:
    """A shape of dims with another first axis, where that is a batch. An axis that broadcasts stays 1."""
    tensors = [part.split("x") for part in text.split(":")]
    if any(len(dims) < min_rank for dims in tensors):
        return text
    leading = {dims[0] for dims in tensors}
    if len(leading - {"1"}) > 1:
        return text  # The batches disagree, which an override must not hide.
    broadcasts = len(leading) > 1
    return ":".join("x".join(dims if broadcasts and dims[0] == "1" else [str(mb), *dims[1:]]) for dims in tensors)


def window_keywords(axes: tuple[WindowAxis, ...]) -> Mapping[str, object]:
    return {
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
        "padding": [(axis.before, axis.after) for axis in axes],
    }
