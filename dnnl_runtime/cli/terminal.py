"""Printing. What users wrote stays text: it is never read as markup, and never steers the terminal."""

from __future__ import annotations

import json
import math
from typing import Any, TypeAlias

Part: TypeAlias = str | tuple[str, str]
"""Text, alone or with a rich style."""


def show(*parts: Part, stderr: bool = False) -> None:
    """One line, in colour on a terminal and plain in a pipe."""
    from rich.console import Console
    from rich.text import Text

    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    line = Text.assemble(*((_printable(text), style) for text, style in styled))
    Console(stderr=stderr, soft_wrap=True).print(line)


def complain(severity: str, message: str) -> None:
    first, *rest = message.split("\n")
    show((f"{severity}: ", "bold red" if severity == "error" else "bold yellow"), first, stderr=True)
    for line in rest:
        show(line, stderr=True)


def show_json(data: Any) -> None:
    print(json.dumps(_finite(data), indent=2, default=str))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _finite(data: Any) -> Any:
    """JSON has no NaN and no infinity, so they become null."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(item) for item in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
