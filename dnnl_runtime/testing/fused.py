"""The expected results of a fused problem, as an interval for each element that is carried from term to term."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.problems import Fused, Term
from dnnl_runtime.problems.algorithms import COMPARISONS
from dnnl_runtime.problems.fused import COMBINING_OPS
from dnnl_runtime.problems.terms import POINTWISE_OPS
from dnnl_runtime.testing import reference, tolerances
from dnnl_runtime.testing.comparison import Comparison, Interval, compare_exactly, compare_within, of_term, stored
from dnnl_runtime.testing.data import Array


def comparisons(
    problem: Fused, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
) -> Iterator[tuple[str, Comparison]]:
    terms, is_exact = problem.terms_at({name: desc.dims for name, desc in problem.tensors.items()}), list[bool]()
    for term in terms:
        is_exact.append(all(is_exact[each] for each in term.operands) and _is_defined_to_the_bit(term, terms))
    # The reference computes the exact terms that are results, and those that an inexact term reads.
    read = (each for term, exact in zip(terms, is_exact, strict=True) if not exact for each in term.operands)
    known = sorted({number for number in (*problem.results, *read) if is_exact[number]})
    exact = dict(zip(known, _evaluated(terms, inputs, known), strict=True))
    last_readers = {operand: number for number, term in enumerate(terms) for operand in term.operands}
    values: dict[int, Interval] = {}
    for number, term in enumerate(terms):
        with np.errstate(all="ignore"):
            if number in exact:
                values[number] = Interval.at(exact[number].astype(np.float64).ravel())
            elif not is_exact[number]:
                right = _unrounded(term, [values[n] for n in term.operands], [terms[n] for n in term.operands])
                values[number] = stored(right, term.dtype) if term.op in (*POINTWISE_OPS, *COMBINING_OPS) else right
        values = {n: each for n, each in values.items() if last_readers.get(n, n) > number}
        for name in (f"dsts[{position}]" for position, result in enumerate(problem.results) if result == number):
            got = outputs[name]
            yield name, compare_exactly(got, exact[number]) if number in exact else compare_within(got, right)


def _is_defined_to_the_bit(term: Term, terms: Sequence[Term]) -> bool:
    """Whether the term has only one correct value if its operands are exact."""
    are_integers = not any(each.dtype.is_float for each in (term, *(terms[n] for n in term.operands)))
    match term.op:
        case "reduce":
            return term.parameter.algorithm in ("max", "min", *("sum", "mul") * are_integers)
        case "binary":
            return term.parameter in COMPARISONS or (are_integers and term.parameter not in ("div", "pow"))
        case "eltwise":
            return are_integers
    return term.op not in COMBINING_OPS


def _unrounded(term: Term, operands: Sequence[Interval], sources: Sequence[Term]) -> Interval:
    """Return a term's interval before it is rounded to its type. All intervals here are flat."""
    shaped = [Interval(*(a.reshape(_shape(of)) for a in each)) for each, of in zip(operands, sources, strict=True)]
    if term.op in POINTWISE_OPS:
        spread = [Interval(*(np.broadcast_to(a, _shape(term)).ravel() for a in each)) for each in shaped]
        return of_term(term, spread, [each.dtype for each in sources])
    result = _combined(term, shaped[0], sources[0].dtype) if term.op in COMBINING_OPS else _moved(term, shaped)
    return Interval(*(np.broadcast_to(array, _shape(term)).ravel() for array in result))


def _moved(term: Term, operands: Sequence[Interval]) -> Interval:
    if term.op == "gather":
        x, indices = operands
        low, exact, high, *flags = (_applied(term, array, indices.exact.astype(np.int64)) for array in x)
        is_unsure = np.expand_dims(indices.is_open | indices.is_wide, tuple(range(term.parameter + 1 - x.low.ndim, 0)))
        return Interval(low, exact, high, (flags[0] != 0) | is_unsure, flags[1] != 0)
    parts = list(zip(*operands, strict=True))
    unfilled = term._replace(parameter=term.parameter._replace(value=0)) if term.op == "pad" else term
    ends, marks = [_applied(term, *each) for each in parts[:3]], [_applied(unfilled, *each) != 0 for each in parts[3:]]
    return Interval(*ends, *marks)


def _combined(term: Term, x: Interval, dtype: DataType) -> Interval:
    """Return the interval of a reduction, softmax or norm.

    The operand's error is propagated to first order, and the term adds the error of its own primitive.
    """
    axes, algorithm = term.parameter.axes, getattr(term.parameter, "algorithm", "")
    count, share = math.prod(x.exact.shape[axis] for axis in axes), 1.0
    if DataType.f64 in (dtype, term.dtype):
        share = tolerances.F64_SHARE
    own = tolerances.of_line(term.op, count) * share
    radius = np.where(x.is_wide, np.maximum(x.high - x.exact, x.exact - x.low), 0)
    widest, exact = radius.max(axes, keepdims=True), _applied(term, x.exact)
    if term.op == "softmax":  # A probability depends on its own score and on all the others.
        distance = np.nan_to_num(x.exact.max(axes, keepdims=True) - x.exact, posinf=0)
        drift = 2 * widest + own + distance * tolerances.ONE_OPERATION.relative * share
        error = drift if algorithm == "log" else np.expm1(drift) * exact + tolerances.F32_TINY * share
    elif term.op == "normalize":
        squares = np.square(x.exact).mean(axes, keepdims=True)
        variance = squares if term.parameter.is_rms else x.exact.var(axes, keepdims=True)
        drift = (2 * widest + own * np.sqrt(squares)) / np.sqrt(variance + term.parameter.epsilon) + own
        error = np.where(drift < 0.5, drift * (1 + np.abs(exact)), np.inf)
    elif algorithm in ("max", "min"):
        error = widest
    elif algorithm in ("sum", "mean"):
        size = np.sqrt(np.square(x.exact).sum(axes, keepdims=True)) / (count if algorithm == "mean" else 1)
        error = _applied(term, radius) + own * (size + np.abs(exact))
    else:  # Products and norms grow with the size of each element.
        error = _applied(term, np.abs(x.exact) + radius) * (1 + own) - np.abs(exact) + tolerances.F32_TINY * share
    is_wrapped = getattr(term.parameter, "wrap", False)
    is_open = (x.is_open | ~np.isfinite(radius) | is_wrapped).any(axes, keepdims=True)
    is_open = is_open | (np.isfinite(exact) & ~np.isfinite(error))
    error = np.where(np.isfinite(exact), error, 0)
    return Interval(exact - error, exact, exact + error, is_open, np.asarray(x.has_jumped.any(axes, keepdims=True)))


def _applied(term: Term, *arrays: Array) -> Array:
    """Evaluate one term on these operands with the reference, in f64."""
    inputs = {
        f"srcs[{n}]": each if each.dtype in (np.int64, np.uint64) else each.astype(np.float64)
        for n, each in enumerate(arrays)
    }
    sources = [Term("input", (), DataType.of(each.dtype), n, each.shape) for n, each in enumerate(inputs.values())]
    parameter = term.parameter._replace(wrap=False) if term.op == "reduce" else term.parameter
    last = term._replace(operands=tuple(range(len(arrays))), dtype=DataType.f64, parameter=parameter)
    return _evaluated([*sources, last], inputs, [len(arrays)])[0]


def _evaluated(terms: Sequence[Term], inputs: Mapping[str, Array], results: Sequence[int]) -> list[Array]:
    srcs = tuple(MemoryDesc(inputs[f"srcs[{n}]"].shape, inputs[f"srcs[{n}]"].dtype) for n in range(_sources(terms)))
    dsts = tuple(MemoryDesc(_shape(terms[number]), terms[number].dtype) for number in results)
    problem = Fused(srcs=srcs, sizes=(), dsts=dsts, terms=tuple(terms), results=tuple(results))
    return list(reference.outputs(problem, inputs).values())


def _sources(terms: Sequence[Term]) -> int:
    return max((term.parameter + 1 for term in terms if term.op == "input"), default=0)


def _shape(term: Term) -> tuple[int, ...]:
    return tuple(extent for extent in term.dims if isinstance(extent, int))
