"""Evaluates PyTorch's symbolic sizes, with ints or a graph's symbols as the values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, TypeAlias

import torch

from dnnl_runtime.graph.building.ratios import ON_RATIOS, Inexact, Ratio, whole
from dnnl_runtime.graph.sizes.symbols import is_symbolic

Bindings: TypeAlias = Mapping[Any, int]
"""The value of each SymPy symbol."""

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": max,
    "Min": min,
}
_ROUNDINGS = {"TruncToInt": "Trunc", "FloorToInt": "Floor", "CeilToInt": "Ceil"}
_IN_FLOATS = {"Add": "Add", "Mul": "Multiply", "IntTrueDiv": "Divide", "FloatTrueDiv": "Divide", **_ROUNDINGS}


def expression(number: Any) -> Any:
    """A SymPy expression, or a plain number. Unlike a `SymInt`, it can be compared without adding a guard."""
    if not isinstance(number, _SYMBOLIC):
        return number
    expr = number.node.expr
    return int(expr) if expr.is_Integer else expr


def symbols_in(value: Any) -> set[Any]:
    """Return the symbols in a number, or in a tensor's sizes and strides."""
    numbers = (*value.shape, *value.stride()) if isinstance(value, torch.Tensor) else (value,)
    return {symbol for each in numbers if isinstance(each, _SYMBOLIC) for symbol in each.node.expr.free_symbols}


def evaluate(number: Any, bindings: Bindings) -> Any:
    return _evaluate(number.node.expr, bindings) if isinstance(number, _SYMBOLIC) else number


def evaluate_expression(expr: Any, bindings: Bindings) -> Any:
    """Like `evaluate`, for a result of `expression`."""
    return expr if isinstance(expr, int) else _evaluate(expr, bindings)


def _is_open(expr: Any, bindings: Bindings) -> bool:
    return is_symbolic(*(bindings[symbol] for symbol in expr.free_symbols))


def _ratio(expr: Any, bindings: Bindings) -> Ratio:
    name = type(expr).__name__
    if expr.is_Float:
        return Ratio.of(float(expr))
    if name == "ToFloat":
        return _ratio(expr.args[0], bindings)
    if expr.is_integer and name not in _ROUNDINGS:
        return Ratio(_evaluate(expr, bindings))
    if name not in _IN_FLOATS:
        raise Inexact
    function, operands = ON_RATIOS[_IN_FLOATS[name]], [_ratio(each, bindings) for each in expr.args]
    return function(*operands) if name in _ROUNDINGS else reduce(function, operands)


def _evaluate(expr: Any, bindings: Bindings) -> Any:
    if expr.is_Symbol:
        return bindings[expr]
    if expr.is_Integer:
        return int(expr)
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return math.prod([_evaluate(expr.base, bindings)] * int(expr.exp))
    if (function := _FUNCTIONS.get(type(expr).__name__)) and all(each.is_integer for each in expr.args):
        return function(*(_evaluate(each, bindings) for each in expr.args))
    if type(expr).__name__ in _ROUNDINGS and _is_open(expr, bindings):
        with suppress(Inexact):
            return whole(_ratio(expr, bindings))
    # SymPy needs real ints, and asking for them specializes the graph to these sizes.
    value = expr.subs({symbol: operator.index(bindings[symbol]) for symbol in expr.free_symbols})
    return bool(value) if value.is_Boolean else int(value) if value.is_Integer else float(value)
