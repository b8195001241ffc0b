"""Shortens the formula that takes an int8 product's sums to an 8-bit dst. In a shallow layer it outweighs the products.

Both scales and the bias become one FMA. The division in round(x / d) becomes a product with 1 / d, which is kept as the
sum of two floats. That sum has 46 correct bits, so a quotient that is exactly a tie stays one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dnnl_runtime.plugin import formula

_LEAST_DIVISOR = 2.0**-99
"""Between this and its inverse, both parts of 1 / d are normal numbers."""
_INTO_RANGE = 2.0**50


def shortened(root: formula.Node, sums: formula.Value, is_fixed: Callable[[formula.Node], bool]) -> formula.Node:
    """Rewrite a formula that begins by multiplying `sums` by two scales. The target must have FMA instructions.

    `is_fixed` tells which nodes are the same for all results, and so are computed outside the loops.
    """

    def is_scaling(node: formula.Node) -> bool:
        return node.op == "mul" and node.args[0] is sums

    def times(x: formula.Value, power_of_two: formula.Value) -> formula.Value:
        """Multiply, if possible by changing only the scale and the bias."""
        if x.op == "fma" and x.args[0] is sums:
            return _fma(sums, x.args[1] * power_of_two, x.args[2] * power_of_two)
        if x.op == "function" and x.data.algorithm == "relu":
            return times(x.args[0], power_of_two).function(x.data)
        return sums * (x.args[1] * power_of_two) if is_scaling(x) else x * power_of_two

    def change(old: formula.Node, new: Any) -> Any:
        if new.op == "mul" and is_scaling(new.args[0]) and new.args[0].args[1].op == new.args[1].op == "leaf":
            return sums * (new.args[0].args[1] * new.args[1])
        if new.op == "add" and is_scaling(new.args[0]) and new.args[1].op == "leaf":
            return _fma(sums, new.args[0].args[1], new.args[1])
        if _rounds(new) and new.kind == "f32" and new.args[0].op == "div" and is_fixed(new.args[0].args[1]):
            dividend, divisor = new.args[0].args
            factor = _range_factor(divisor)
            x, (head, tail) = times(dividend, factor), _inverse(divisor * factor)
            return _fma(x, head, x * tail).function(new.data)
        return new

    result: formula.Node = formula.rewrite(root, change)
    return result.args[0] if _rounds(result) else result  # The store rounds in the same way.


def _rounds(node: formula.Node) -> bool:
    return node.op == "function" and node.data.algorithm == "round"


def _fma(a: formula.Value, b: formula.Value, c: formula.Value) -> formula.Value:
    return formula.Value.make("fma", a, b, c, kind="f32")


def _range_factor(divisor: formula.Value) -> formula.Value:
    """Return a power of two that brings the divisor into range. It is 1 for all usual scales."""
    size = abs(divisor)
    return formula.where(
        size < _LEAST_DIVISOR, _INTO_RANGE, formula.where(size > 1 / _LEAST_DIVISOR, 1 / _INTO_RANGE, 1)
    )


def _inverse(divisor: formula.Value) -> tuple[formula.Value, formula.Value]:
    """Split 1 / divisor into two floats. They have the same sign, so that an infinite dividend gives no NaN."""
    exact = 1 / divisor.to("f64")
    head = (exact * (1 - 2.0**-23)).to("f32")
    return head, formula.where(divisor.equals(0), head, (exact - head.to("f64")).to("f32"))
