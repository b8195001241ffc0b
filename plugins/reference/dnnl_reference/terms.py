"""Pointwise primitives on arrays that broadcast, alone or as the terms of an expression."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dnnl_reference import exact
from dnnl_reference.boxes import Array, widen
from dnnl_reference.functions import binary, eltwise
from dnnl_reference.rounding import convert, wrap
from dnnl_runtime import DataType
from dnnl_runtime.plugin import BITWISE_ALGORITHMS, Binary, Eltwise, Problem, Select, Term, problem_of_term


def evaluate(terms: Sequence[Term], inputs: Sequence[Array], positions: Sequence[Array] = ()) -> Array:
    """Evaluate pointwise terms, and return the last in its type. `positions` holds the "index" values of each axis."""
    values: list[Array] = []
    for term in terms:
        if term.op in ("input", "index"):
            values.append(
                convert(np.asarray((inputs if term.op == "input" else positions)[term.parameter]), term.dtype)
            )
        else:
            values.append(pointwise(term, [values[each] for each in term.operands]))
    return values[-1]


def pointwise(term: Term, operands: Sequence[Array]) -> Array:
    """Evaluate one term, and round the result to its type. The operands are arrays of their own terms' types."""
    problem = problem_of_term(term, [DataType.of(each.dtype) for each in operands])
    return np.asarray((wrap if problem.attrs.wrap else convert)(unrounded(problem, *operands), term.dtype))


def unrounded(problem: Problem, x: Array, *others: Array) -> Array:
    """The result of an eltwise, binary, select or reorder, before its attributes."""
    match problem:
        case Eltwise(function=op):
            x = exact.eltwise(op, x) if problem.keeps_integers else eltwise(op, widen(x))
        case Binary(algorithm=algorithm) if algorithm in BITWISE_ALGORITHMS:
            x = wrap(exact.bitwise(algorithm, x, others[0], problem.dst.dtype.bits), problem.dst.dtype)
        case Binary(algorithm=algorithm):
            is_long = any(desc.dtype in ("s64", "u32", "u64") for desc in problem.tensors.values())
            if problem.keeps_integers or problem.divides_integers or (is_long and problem.has_integer_sources):
                x = exact.binary(algorithm, x, others[0], of_integers=problem.divides_integers)
            else:
                x = binary(algorithm, widen(x), widen(others[0]))
        case Select():
            dtype = problem.dst.dtype  # Each side is converted separately, so that no third type rounds it.
            load = exact.numbers if problem.keeps_integers else widen
            sides = [load(side) if problem.attrs.changes_values else convert(side, dtype) for side in (x, others[0])]
            x = np.where(widen(others[1]) != 0, *sides)
    return np.asarray(x)  # A reorder's source is not widened, so that s64 values and NaN payloads survive.
