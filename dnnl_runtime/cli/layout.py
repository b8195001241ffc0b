"""`dnnl layout`: where a tag puts the elements of a tensor."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from dnnl_runtime.cli.terminal import Part, show, show_json, show_table
from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc, Tag

MAX_DRAWN = 256
_MAX_COLUMNS, _WIDEST_TENSOR = 8, 24
_COLOURS = ("cyan", "magenta", "green", "yellow", "blue")


def show_layout(dims: str, tag: str, dtype: str, index: str | None, *, as_json: bool) -> None:
    desc = MemoryDesc(_numbers("dims", dims, "2x17x5x4"), dtype, tag)
    check(not desc.is_any, "the tag 'any' leaves the layout to a primitive; `dnnl explain` shows what it becomes")
    facts: dict[str, Any] = {
        "dims": desc.dims,
        "dtype": desc.dtype,
        "tag": desc.tag,
        "padded_dims": desc.padded_dims,
        "strides": desc.strides,
        "inner_blocks": desc.inner_blocks,
        "nbytes": desc.nbytes,
    }
    if index is not None:
        facts["offset"] = desc.offset(_numbers("--index", index, "1,10,2,3"))
    if as_json:
        show_json(facts)
        return
    facts["inner_blocks"] = str(Tag((), desc.inner_blocks)) or "none"
    for key, value in facts.items():
        show((f"{key:14}", "bold"), ", ".join(map(str, value)) if isinstance(value, tuple) else str(value))
    if math.prod(desc.padded_dims) > MAX_DRAWN:
        show((f"up to {MAX_DRAWN} elements are drawn; smaller dims show the pattern", "dim"))
    elif desc.size:
        if desc.dims[-1] <= _WIDEST_TENSOR:
            _draw_tensor(desc)
        _draw_memory(desc)


def _draw_tensor(desc: MemoryDesc) -> None:
    """Draw the offset of each element, with the last axis across. Neighbours in memory share a colour."""
    run, columns = _run_length(desc), range(desc.dims[-1])
    rows: list[list[Part]] = []
    for outer in np.ndindex(desc.dims[:-1]):
        offsets = (desc.offset((*outer, column)) for column in columns)
        cells = [(str(offset), _COLOURS[offset // run % len(_COLOURS)]) for offset in offsets]
        rows.append([(",".join([*map(str, outer), ":"]), "dim"), *cells])
    show()
    show_table(["offset of", *map(str, columns)], rows, numeric=len(columns) + 1)


def _draw_memory(desc: MemoryDesc) -> None:
    """Draw the index of each element in memory order, with a row for each run of the innermost axis or block."""
    cells = [
        ",".join(map(str, index)) if all(i < extent for i, extent in zip(index, desc.dims, strict=True)) else "."
        for index in sorted(np.ndindex(desc.padded_dims), key=desc.offset)
    ]
    run = _run_length(desc)
    columns, width = min(run, _MAX_COLUMNS), max(map(len, cells))
    show()
    show(("offset  indices" + (" (. is padding)" if desc.is_padded else ""), "bold"))
    for start in range(0, len(cells), columns):
        row = "  ".join(cell.ljust(width) for cell in cells[start : start + columns]).rstrip()
        show((f"{start:6}  ", "dim"), (row, _COLOURS[start // run % len(_COLOURS)]))


def _run_length(desc: MemoryDesc) -> int:
    return next((digit.extent for digit in desc.sub_axes if digit.stride == 1 and digit.extent > 1), 1)


def _numbers(what: str, text: str, example: str) -> list[int]:
    parts = [part.strip() for part in re.split("[x,]", text.lower())]
    check(all(re.fullmatch("[0-9]{1,18}", part) for part in parts), f"{what} is {text!r}, expected the form {example}")
    return list(map(int, parts))
