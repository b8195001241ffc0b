"""Values that remember where the user wrote them, so that an error can name the file and the key."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dnnl_runtime.errors import ConfigError, DeviceError, InvalidArguments, suggest

MAX_ELEMENTS = 2**31
NUMBER = r"[-+]?(?:inf|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?)"
_QUOTED_CHARACTERS = 80


class Word(str):
    """Text from a command line or a log, which has no type until a key reads it."""

    def typed(self) -> bool | int | float | str:
        text = self.strip().lower()
        if text in ("true", "false"):
            return text == "true"
        if re.fullmatch(r"[-+]?[0-9]{1,20}", text):
            return int(text)
        return float(text) if re.fullmatch(NUMBER, text) else self


@dataclass(frozen=True)
class ConfigValue:
    """A value from a config, a batch file or a flag. An absent key is represented too, with `raw` set to None."""

    raw: Any
    key: str = ""
    """The value's location, such as "problem[2].dtype", "line 7" or "--mb"."""
    file: Path | None = None

    @property
    def is_given(self) -> bool:
        return self.raw is not None

    @property
    def place(self) -> str:
        return ": ".join(str(part) for part in (self.file, self.key) if part)

    def over(self, lower: ConfigValue) -> ConfigValue:
        return self if self.is_given else lower

    def holding(self, raw: Any) -> ConfigValue:
        """Return another value with the same location."""
        return replace(self, raw=raw)

    def default(self, raw: Any) -> ConfigValue:
        return self.over(self.holding(raw))

    # Reporting

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self.place}: {message}")

    def expected(self, what: str, hint: str = "") -> ConfigError:
        return self.error(f"expected {what}, got {_describe(self.raw)}{hint}" if self.is_given else f"missing: {what}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Report `InvalidArguments` and `DeviceError` from the block as a `ConfigError` at this value."""
        try:
            yield
        except (InvalidArguments, DeviceError) as error:
            raise self.error(str(error)) from None

    # Scalars

    @property
    def typed(self) -> Any:
        return self.raw.typed() if isinstance(self.raw, Word) else self.raw

    def text(self, what: str = "a string") -> str:
        if not isinstance(self.raw, str) or not self.raw.strip():
            raise self.expected(what)
        return self.raw.strip()

    def integer(self, low: int = 0, high: int = 2**31 - 1) -> int:
        if type(raw := self.typed) is not int or not low <= raw <= high:
            raise self.expected(f"a whole number from {low} to {high}", self._quotes_hint())
        return raw

    def number(self) -> float:
        is_whole = type(raw := self.typed) is int and raw.bit_length() <= 64
        if not is_whole and (type(raw) is not float or math.isnan(raw)):
            raise self.expected("a number", self._quotes_hint())
        return float(raw)

    def boolean(self) -> bool:
        if not isinstance(raw := self.typed, bool):
            raise self.expected("true or false", self._quotes_hint())
        return raw

    def choice(self, options: Collection[str]) -> str:
        """Return the option that the value names, ignoring case."""
        name = self.raw.strip().lower() if isinstance(self.raw, str) else None
        if name is None or name not in options:
            raise self.expected(f"one of {', '.join(options)}", suggest(name or "", options))
        return name

    def path(self) -> Path:
        """Return the value as a path. A relative one starts at the folder of the file that it was written in."""
        text = self.text("a file name")
        if "\0" in text:
            raise self.expected("a file name")
        path = Path(text).expanduser() if text.startswith("~/") else Path(text)
        return self.file.parent / path if self.file else path

    def _quotes_hint(self) -> str:
        return "; write it without quotes" if type(self.raw) is str else ""

    # Containers

    def items(self) -> list[ConfigValue]:
        """Return the items of a list. A single value counts as a list of one, and an absent value as an empty list."""
        if not isinstance(self.raw, list):
            return [self] if self.is_given else []
        return [self._inner(raw, f"{self.key}[{number}]") for number, raw in enumerate(self.raw, start=1)]

    def table(self, keys: Collection[str] | None = None) -> dict[str, ConfigValue]:
        """Return the entries of a table, or none if it is absent. If `keys` is given, refuse any other key."""
        if not isinstance(self.raw, dict | None):
            raise self.expected("a table")
        entries = {key: self[key] for key in self.raw or {}}
        for key, value in entries.items():
            if keys is not None and key not in keys:
                known = f"expected one of {', '.join(keys)}" if keys else "expected none"
                raise value.error(f"unknown key, {known}{suggest(key, keys)}")
        return entries

    def __getitem__(self, key: str) -> ConfigValue:
        if not isinstance(self.raw, dict | None):
            raise self.expected("a table")
        return self._inner((self.raw or {}).get(key), f"{self.key}.{key}" if self.key else key)

    def _inner(self, raw: Any, key: str) -> ConfigValue:
        # A container assembled from several sources holds ConfigValues, which keep their own locations.
        return raw if isinstance(raw, ConfigValue) else ConfigValue(raw, key, self.file)


ABSENT = ConfigValue(None)


def flags(**given: Any) -> ConfigValue:
    """Build a table of command-line flags, each located at its own `--name`. An empty list counts as absent."""
    return ConfigValue({name: ConfigValue(None if raw == [] else raw, f"--{name}") for name, raw in given.items()})


def check_size(value: ConfigValue, what: str, dims: Sequence[int]) -> None:
    """Refuse a huge tensor, which is probably a typo, before it is allocated."""
    if math.prod(dims) > MAX_ELEMENTS:
        raise value.error(f"{what} has dims {tuple(dims)}, over the limit of {MAX_ELEMENTS:,} elements")


def _describe(raw: Any) -> str:
    if isinstance(raw, dict | list):
        return "a table" if isinstance(raw, dict) else f"a list of {len(raw)}"
    if isinstance(raw, int) and raw.bit_length() > 64:
        return "a number beyond 64 bits"
    text = repr(raw) if isinstance(raw, str) else str(raw).lower()
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}..."
