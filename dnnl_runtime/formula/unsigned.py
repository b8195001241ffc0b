"""Rewrites "u64" values as "s64" values with the same bits, so that compilers need only signed integers."""

from __future__ import annotations

from typing import Any

from dnnl_runtime.formula.node import Node, rewrite, walk
from dnnl_runtime.formula.stage import Stage
from dnnl_runtime.formula.value import Value, constant, reduce, where

_TOP_BIT = 1 << 63


def without_unsigned(stage: Stage) -> Stage:
    return rewrite(stage, _restated) if any(node.kind == "u64" for node in walk(stage)) else stage


def _restated(old: Node, new: Any) -> Any:
    """Rewrite one node. The arguments of `new` are already rewritten; those of `old` show which were unsigned."""
    reads_unsigned = any(getattr(arg, "kind", "") == "u64" for arg in old.args)
    if not isinstance(old, Value) or not (reads_unsigned or old.kind == "u64"):
        return new
    match old.op:
        case "constant":
            return constant(old.data, "s64")
        case "convert" if old.is_float:
            return _as_float(new.args[0], old.kind)
        case "convert" if new.args[0].is_float:
            return _from_float(new.args[0])
        case "convert":
            return new.args[0].to("s64" if old.kind == "u64" else old.kind)
        case "lt" | "le":
            return _flipped(new.args[0]).apply(old.op, _flipped(new.args[1]), "mask")
        case "min" | "max":
            return _flipped(_flipped(new.args[0]).apply(old.op, _flipped(new.args[1])))
        case "reduce" if old.data in ("min", "max"):
            return _flipped(reduce(old.data, new.bound, _flipped(new.args[0])))
        case "div":
            return _quotient(*new.args)
        case "fmod":
            return new.args[0] - _quotient(*new.args) * new.args[1]
    return Value.make(new.op, *new.args, data=new.data, kind=new.kind.replace("u64", "s64"), bound=new.bound)


def _flipped(x: Value) -> Value:
    """Invert the top bit, so that a signed comparison gives the unsigned order."""
    return x ^ _TOP_BIT


def _as_float(x: Value, kind: str) -> Value:
    """Convert u64 to a float. A large number is halved, with the dropped bit ORed in so that it rounds correctly."""
    return where(x < 0, ((x >> 1) | (x & 1)).to(kind) * 2, x.to(kind))


def _from_float(x: Value) -> Value:
    is_large = x >= _TOP_BIT
    return where(is_large, x - _TOP_BIT, x).to("s64") ^ where(is_large, constant(_TOP_BIT, "s64"), 0)


def _quotient(x: Value, y: Value) -> Value:
    """Divide unsigned numbers with signed division, by correcting an estimate that is at most 1 too small.

    The estimate is twice the quotient of half the dividend, or 0 if the divisor has its top bit set.
    """
    estimate = where(y < 0, 0, ((x >> 1) / where(y < 0, 1, y)) << 1)
    return estimate + (_flipped(x - estimate * y) >= _flipped(y)).to("s64")
