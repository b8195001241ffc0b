"""Parses the value of `ONEDNN_VERBOSE`."""

from __future__ import annotations

import re
from typing import NamedTuple

from dnnl_runtime.errors import InvalidArguments, choose

_PROFILE = ("profile_create", "profile_exec")
_EVENTS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in ("check", "dispatch", *_PROFILE)},
    "profile": _PROFILE,
    "all": ("check", "dispatch", *_PROFILE),
    "1": ("profile_exec",),
    "2": _PROFILE,
    # These are accepted but log nothing. Errors are exceptions here and warnings are Python's; the other names are
    # meant for a oneDNN library in the same process.
    **dict.fromkeys(("none", "0", "error", "warn", "profile_externals", "debuginfo"), ()),
}


class VerboseSettings(NamedTuple):
    events: frozenset[str]
    filter: re.Pattern[str]
    """A pattern that is searched for in the primitive's kind, or in "graph"."""

    @staticmethod
    def parse(what: str, text: str) -> VerboseSettings:
        events, pattern = set[str](), ""
        for item in filter(None, map(str.strip, text.split(","))):
            key, _, value = item.partition("=")
            if key.lower() == "filter":
                pattern = value
            elif (name := choose(f"an item of {what}", key, [*_EVENTS, "filter=REGEX"])) in ("none", "0"):
                events.clear()
            else:
                events.update(_EVENTS[name])
        try:
            return VerboseSettings(frozenset(events), re.compile(pattern))
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise InvalidArguments(f"the filter of {what} is {pattern!r}, no regular expression: {error}") from None
