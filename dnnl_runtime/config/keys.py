"""`Key`: the definition of one config key, from which its parser, its manual entry and its JSON Schema come."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from dnnl_runtime.config.values import ConfigValue, Word
from dnnl_runtime.layout import MAX_RANK

_LARGEST = 2**31 - 1


class Need(NamedTuple):
    """A condition without which a key has no effect. For example, `bias_mask` needs a bias."""

    text: str
    is_met: Callable[[Mapping[str, Any]], object]
    """Tests the condition on the values of the problem's keys."""


@dataclass(frozen=True)
class Key:
    doc: str
    takes: str
    """A description of one value, in Markdown."""
    json: Mapping[str, Any]
    """The JSON Schema of one value."""
    read: Callable[[ConfigValue], Any]
    default: Any = None
    is_required: bool = False
    is_per_tensor: bool = False
    """Whether it also takes a table with a value for each tensor."""
    need: Need | None = None

    def get(self, value: ConfigValue) -> Any:
        """Parse the value, or the default if it is absent. An absent optional key without a default gives None."""
        value = value.default(self.default)
        return self.read(value) if value.is_given or self.is_required else None

    def required(self) -> Key:
        return replace(self, is_required=True)

    def per_tensor(self) -> Key:
        return replace(self, is_per_tensor=True)

    def needing(self, text: str, is_met: Callable[[Mapping[str, Any]], object]) -> Key:
        return replace(self, need=Need(text, is_met))


def flag(doc: str, default: bool | None = None) -> Key:
    return Key(doc, "`true`, `false`", {"type": "boolean"}, ConfigValue.boolean, default)


def whole(doc: str, low: int = 0, high: int = _LARGEST, default: int | None = None) -> Key:
    json = {"type": "integer", "minimum": low, "maximum": high}
    return Key(doc, "A whole number", json, partial(ConfigValue.integer, low=low, high=high), default)


def axis(doc: str, default: int) -> Key:
    return whole(f"{doc}; a negative one counts from the end", -MAX_RANK, MAX_RANK - 1, default)


def number(doc: str, default: float | None = None) -> Key:
    return Key(doc, "A number", {"type": "number"}, ConfigValue.number, default)


def choice(doc: str, options: Collection[str], default: str | None = None) -> Key:
    takes = ", ".join(f"`{option}`" for option in options)
    return Key(doc, takes, {"enum": list(options)}, partial(ConfigValue.choice, options=options), default)


def text(doc: str, example: str, parse: Callable[[str], Any] = str, *, may_be_empty: bool = False) -> Key:
    """Return a key that takes a string. `parse` converts it, and may raise `InvalidArguments`."""

    def read(value: ConfigValue) -> Any:
        with value.blamed():
            return parse("" if may_be_empty and value.raw == "" else value.text(f"a string such as {example!r}"))

    return Key(doc, f'As in `"{example}"`', {"type": "string", "examples": [example]}, read)


def numbers(doc: str, example: str, read_one: Callable[[ConfigValue], Any], default: str | None = None) -> Key:
    """Return a key that takes numbers separated by colons. A TOML list would mean a sweep instead."""

    def read(value: ConfigValue) -> list[Any]:
        parts = value.text(f"numbers between colons, as in {example!r}").split(":")
        return [read_one(value.holding(Word(part))) for part in parts]

    return replace(text(doc, example), read=read, default=default)


def free(doc: str, takes: str, **json: Any) -> Key:
    """Return a key whose value, usually a table or a list, is left for the code that uses it to parse."""
    return Key(doc, takes, json, lambda value: value)


def read_axis(value: ConfigValue) -> int:
    return value.integer(-MAX_RANK, MAX_RANK - 1)


def read_signed(value: ConfigValue) -> int:
    return value.integer(-_LARGEST)
