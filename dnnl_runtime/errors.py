"""The exceptions that the library raises, and the wording they share."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping


class Error(Exception):
    """The base class of all exceptions that dnnl_runtime raises on purpose."""


class InvalidArguments(Error, ValueError):
    """The arguments of a call are invalid, for example because their shapes do not match."""


class Unimplemented(Error):
    """A request is valid, but no installed implementation supports it."""


class ConfigError(Error):
    """A configuration or batch file has a mistake."""


class DeviceError(Error):
    """A device is missing, or failed to allocate, compile or run."""


def check(condition: object, message: str) -> None:
    """Raise `InvalidArguments` unless the condition holds."""
    if not condition:
        raise InvalidArguments(message)


def suggest(word: str, options: Iterable[str]) -> str:
    """Return "; did you mean ...?" with the option closest to `word`, or "" if none is close."""
    by_folded = {option.casefold(): option for option in options}
    nearest = difflib.get_close_matches(word[:100].casefold(), by_folded, n=1)
    return f"; did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def choose(what: str, value: object, options: Collection[str], prefix: str = "") -> str:
    """Return the option that `value` names, ignoring case and an optional `prefix`, or raise `InvalidArguments`."""
    if isinstance(value, str):
        name = value.strip().lower()
        for candidate in (name, name.removeprefix(prefix)):
            if candidate in options:
                return candidate
    raise InvalidArguments(f"{what} is {value!r}, expected one of {', '.join(options)}{suggest(str(value), options)}")


def check_names(kind: str, expected: Mapping[str, object], given: Mapping[str, object]) -> None:
    if expected.keys() == given.keys():
        return
    takes = f"this {kind} takes {', '.join(expected)}"
    for name in given.keys() - expected.keys():
        raise InvalidArguments(f"unknown argument {name!r}: {takes}{suggest(name, expected)}")
    raise InvalidArguments(f"missing argument {', '.join(name for name in expected if name not in given)}: {takes}")
