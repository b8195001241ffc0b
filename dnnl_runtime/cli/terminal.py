"""Terminal output. Text from users is escaped, so it is never read as markup or as terminal control codes."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from dnnl_runtime.text import printable

if TYPE_CHECKING:
    from rich.console import Console

Part: TypeAlias = str | tuple[str, str]
"""Text, alone or with a rich style."""

_bar_consoles: list[Console] = []
"""While a progress bar is drawn, lines are printed through its console, which keeps the bar below them."""


def show(*parts: Part, stderr: bool = False) -> None:
    """Print one line, in colour on a terminal and plain in a pipe."""
    from rich.console import Console
    from rich.text import Text

    line = Text.assemble(*((printable(text), style) for text, style in map(_styled, parts)))
    shares_the_bar = _bar_consoles and (stderr or sys.stdout.isatty())
    (_bar_consoles[-1] if shares_the_bar else Console(stderr=stderr)).print(line, soft_wrap=True)


def show_table(header: Sequence[str], rows: Sequence[Sequence[Part]], *, numeric: int, indent: str = "") -> None:
    """Print a table whose first `numeric` columns are right-aligned. Nothing wraps, so put long text last."""
    from rich.cells import cell_len

    styled = [[(title, "bold") for title in header], *(map(_styled, row) for row in rows)]
    table = [[(printable(text), style) for text, style in row] for row in styled]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*table, strict=True)]
    for row in table:
        parts: list[Part] = [indent]
        for position, (cell, width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - cell_len(cell[0]))
            parts += [gap, cell, "  "] if position < numeric else [cell, gap, "  "]
        while parts and not _styled(parts[-1])[0].strip():
            parts.pop()
        show(*parts)


@contextmanager
def progress(total: float) -> Iterator[Callable[[float, str], None]]:
    """Draw a progress bar on standard error, if that is a terminal. Yield a function `advance(done, label)`."""
    if not sys.stderr.isatty():
        yield lambda done, label: None
        return
    from rich import progress as bars
    from rich.console import Console
    from rich.table import Column

    label = bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = bars.BarColumn(24), bars.TaskProgressColumn(), bars.TimeElapsedColumn(), label
    # A background thread that redraws the bar would disturb the timings.
    bar = bars.Progress(
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        expand=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    task = bar.add_task("", total=total)
    _bar_consoles.append(bar.console)
    try:
        with bar:
            yield lambda done, label: bar.update(task, completed=done, description=printable(label), refresh=True)
    finally:
        _bar_consoles.pop()


def complain(severity: str, message: str) -> None:
    first, *rest = message.split("\n")
    show((f"{severity}: ", "bold red" if severity == "error" else "bold yellow"), first, stderr=True)
    for line in rest:
        show(line, stderr=True)


def show_json(data: Any) -> None:
    print(as_json(data))


def as_json(data: Any) -> str:
    return json.dumps(_finite(data), indent=2, default=str)


def _styled(part: Part) -> tuple[str, str]:
    return (part, "") if isinstance(part, str) else part


def _finite(data: Any) -> Any:
    """Replace NaN and infinities with None, since JSON has neither."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(item) for item in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
