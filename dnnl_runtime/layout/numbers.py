"""Validation of integer arguments, which are converted to plain ints."""

from __future__ import annotations

import operator
from typing import Any

from dnnl_runtime.errors import InvalidArguments


def integer(what: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidArguments(f"{what} is {value!r}, expected an integer") from None


def integers(what: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise InvalidArguments(f"{what} is {values!r}, expected a sequence of integers") from None
