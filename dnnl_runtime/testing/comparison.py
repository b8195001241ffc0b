"""Comparing an output with the exact result, element by element and in norm.

Each element gets an interval of acceptable values, which is carried through the post-ops and then rounded. So a flipped
comparison or rounding tie, or a huge value near a pole, is accepted only where the exact result is that close to it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.layout.dtypes import WIDE_INTEGERS
from dnnl_runtime.problems import EltwiseOp, ExpressionOp, Term, problem_of_term
from dnnl_runtime.problems.algorithms import WHOLE_DIVISIONS
from dnnl_runtime.testing import reference
from dnnl_runtime.testing.data import Array
from dnnl_runtime.testing.tolerances import (
    F32_TINY,
    HEADROOM,
    ONE_OPERATION,
    STEP_FUNCTIONS,
    Tolerance,
    of_binary,
    of_function,
    share_of,
)

_CHUNK = 1 << 17  # Elements at a time, so that a huge tensor needs no huge temporaries.
_SHOWN = 3
_F64_WHOLE = 2**53  # Above this, an interval's f64 ends lose the last digits of an integer.
_SWISH_TROUGH = -1.2784645428
_TROUGHS = {"gelu_erf": -0.7517915247, "gelu_tanh": -0.7524614221, "mish": -1.1924312145}
_F32_MAX = float(np.finfo(np.float32).max)


class Comparison(NamedTuple):
    faults: list[str]
    error: float
    """The norm of the difference, divided by the norm of the expected result."""


class Interval(NamedTuple):
    """The acceptable values of each element, from `low` to `high`.

    Where `is_open` is set, the interval contains a pole or the edge of a function's domain, and any value is accepted.
    """

    low: Array
    exact: Array
    high: Array
    is_open: Array
    has_jumped: Array
    """Set where the interval contained a discontinuity. Such an error is all or nothing, so the norm test skips it."""

    @staticmethod
    def at(values: Array) -> Interval:
        return Interval(values, values, values, *np.zeros((2, *values.shape), bool))

    @property
    def is_wide(self) -> Array:
        return np.asarray(self.low < self.high)

    @property
    def may_be_zero_or_not(self) -> Array:
        return np.asarray(self.is_wide & (self.low <= 0) & (self.high >= 0))

    def widened(self, tolerance: Tolerance) -> Interval:
        return self._replace(low=self.low - tolerance.around(self.low), high=self.high + tolerance.around(self.high))

    def probes(self, turning_point: Array | float) -> Array:
        """Stack the exact value and the points where a function may have its extremes: the ends and `turning_point`."""
        return np.stack([self.exact, self.low, self.high, np.fmin(np.maximum(self.low, turning_point), self.high)])

    def spanning(self, images: Array) -> Interval:
        """Return the interval that contains `images`, which are a function's values at the `probes`."""
        is_open = self.is_open
        for holds in (np.isfinite(images), np.isnan(images)):
            is_open = is_open | (holds.any(axis=0) != holds.all(axis=0))
        return Interval(images.min(axis=0), images[0], images.max(axis=0), is_open, self.has_jumped)

    def stretched(self, where: Array, low: Array | float, high: Array | float) -> Interval:
        low, high = (
            np.where(where, np.minimum(self.low, low), self.low),
            np.where(where, np.maximum(self.high, high), self.high),
        )
        return self._replace(low=low, high=high)

    def jumping(self, where: Array) -> Interval:
        return self._replace(has_jumped=self.has_jumped | where)

    def within_f32(self) -> Interval:
        """Widen the interval for f32 overflow and flushed subnormals, since values between post-ops are f32."""
        low, high = np.where(self.low < -_F32_MAX, -np.inf, self.low), np.where(self.high > _F32_MAX, np.inf, self.high)
        low, high = np.where((low > 0) & (low < F32_TINY), 0, low), np.where((high < 0) & (high > -F32_TINY), 0, high)
        return self._replace(low=low, high=high)


class Link(NamedTuple):
    """One step applied to a result: an eltwise op, an expression, a binary algorithm, "select" or "sum"."""

    op: EltwiseOp | ExpressionOp | str
    operands: tuple[Array, ...] = ()
    share: float = 1.0
    """The fraction of f32's rounding error that this step may make. It is below 1 if the step is computed in f64."""


def compare(
    got: Array, exact: Array, tolerance: Tolerance, links: Sequence[Link] = (), seed: Array | None = None
) -> Comparison:
    """Compare `got` with `exact`, the result before the links. With a seed, the last rounding is stochastic."""
    tally = _Tally(got.shape, DataType.of(got.dtype), seed)
    with np.errstate(all="ignore"):
        chunks = _intervals(got, exact, tolerance, links)
        if seed is not None and got.size:  # The random bits depend on the position in the whole tensor.
            values, intervals = zip(*chunks, strict=True)
            chunks = iter([(np.concatenate(values), Interval(*map(np.concatenate, zip(*intervals, strict=True))))])
        for chunk in chunks:
            tally.add(*chunk)
    return tally.result()


def compare_within(got: Array, right: Interval) -> Comparison:
    """Compare `got` with a flat interval that is not yet rounded to the output's type."""
    tally = _Tally(got.shape, DataType.of(got.dtype), None)
    with np.errstate(all="ignore"):
        tally.add(got.astype(np.float64).ravel(), right)
    return tally.result()


def compare_exactly(got: Array, want: Array, flips: int = 0) -> Comparison:
    """Require all elements to be equal or both NaN, apart from up to `flips` of them."""
    kind = np.float64 if DataType.of(got.dtype).is_float else np.uint64 if got.dtype == np.uint64 else np.int64
    with np.errstate(invalid="ignore"):
        got, want = np.atleast_1d(got).astype(kind), np.atleast_1d(want).astype(kind)
    wrong = np.argwhere((got != want) & ((got == got) | (want == want)))
    if len(wrong) <= flips:
        return Comparison([], 0.0)
    examples = (f"{index.tolist()} is {got[*index]}, expected {want[*index]}" for index in wrong[:_SHOWN])
    error = float(np.linalg.norm(np.nan_to_num(got - want)) / (np.linalg.norm(np.nan_to_num(want)) or 1))
    return Comparison([f"{len(wrong)} of {got.size} elements are wrong: {'; '.join(examples)}"], error)


def _intervals(
    got: Array, exact: Array, tolerance: Tolerance, links: Sequence[Link]
) -> Iterator[tuple[Array, Interval]]:
    arrays = [got, exact, *(operand for link in links for operand in link.operands)]
    flags: Any = ["buffered", "external_loop", "zerosize_ok"]
    types = [np.float64] * len(arrays)
    for chunk in np.nditer(arrays, flags, op_dtypes=types, order="C", casting="unsafe", buffersize=_CHUNK):
        values, center, *operands = (each.copy() for each in chunk)
        right = Interval.at(center).widened(tolerance)
        for link in links:
            right = right.within_f32() if link.share == 1 else right
            right = _through(right, link.op, [operands.pop(0) for _ in link.operands], link.share)
        yield values, right


def _through(right: Interval, op: EltwiseOp | ExpressionOp | str, operands: Sequence[Array], share: float) -> Interval:
    if isinstance(op, ExpressionOp):
        inputs, values = [right, *map(Interval.at, operands)], list[Interval]()
        for term in op.terms:
            own, dtypes = [values[each] for each in term.operands], [op.terms[each].dtype for each in term.operands]
            values.append(
                stored(inputs[term.parameter] if term.op == "input" else of_term(term, own, dtypes), term.dtype)
            )
        return values[-1].widened(ONE_OPERATION.times(share * (op.terms[-1].dtype in (*WIDE_INTEGERS, "f64"))))
    if isinstance(op, EltwiseOp):
        return _through_function(right, op).widened(of_function(op).times(share))
    operand = operands[0]
    if op == "select":
        is_kept = operands[1] != 0
        low, exact, high = (np.where(is_kept, end, operand) for end in right[:3])
        return Interval(low, exact, high, right.is_open & is_kept, right.has_jumped & is_kept)
    if op == "sum":
        rounding = ONE_OPERATION.times(share)
        error = rounding.around(operand)
        moved = Interval(right.low + operand - error, right.exact + operand, right.high + operand + error, *right[3:])
        return moved.widened(rounding)
    return _through_binary(right, op, operand).widened(of_binary(op).times(share))


def _through_function(right: Interval, op: EltwiseOp) -> Interval:
    if op.algorithm in ("sin", "cos"):
        phase = math.pi / 2 * (op.algorithm == "sin")
        extremum = np.ceil((right.low - phase) / math.pi) * math.pi + phase
        wave = right.spanning(reference.eltwise(op, right.probes(extremum)))
        return wave.stretched(right.high - right.low > math.pi, -1, 1)
    probes = right.probes(0.0)
    if trough := _trough(op):
        probes = np.concatenate([probes, right.probes(trough)[-1:]])
    result = right.spanning(reference.eltwise(op, probes))
    if op.algorithm in STEP_FUNCTIONS:
        return result.jumping(result.low < result.high)
    return result


def _trough(op: EltwiseOp) -> float:
    """Return where GELU, swish, hardswish or mish has its minimum, or 0 for other functions.

    A wide interval may contain that point although neither of its ends is near it.
    """
    if op.algorithm in ("swish", "hardswish"):
        return op.alpha and (_SWISH_TROUGH if op.algorithm == "swish" else -op.beta / 2) / op.alpha
    return _TROUGHS.get(op.algorithm, 0.0)


def _through_binary(right: Interval, op: str, operand: Array) -> Interval:
    images = reference.binary(op, right.probes(0.0 if op in ("prelu", "pow") else operand), operand[np.newaxis])
    result = right.spanning(images)
    if op in ("fmod", "mod"):  # A remainder rises with its dividend, until it wraps around.
        wraps = (images[2] < images[1]) | (right.high - right.low >= np.abs(operand))
        is_negative, is_positive = (operand < 0, operand > 0) if op == "mod" else (right.low < 0, right.high > 0)
        return result.stretched(wraps, -np.abs(operand) * is_negative, np.abs(operand) * is_positive).jumping(wraps)
    if op == "trunc_div":
        return result.jumping(result.low < result.high)
    return result


def of_term(term: Term, operands: Sequence[Interval], dtypes: Sequence[DataType]) -> Interval:
    problem, (x, *others) = problem_of_term(term, dtypes), operands
    if term.op == "select":
        y, condition = others
        is_unsure = condition.may_be_zero_or_not
        chosen = Interval(*(np.where(condition.exact != 0, a, b) for a, b in zip(x, y, strict=True)))
        either = _hull(chosen, x, y).jumping(is_unsure)
        result = Interval(*(np.where(is_unsure, a, b) for a, b in zip(either, chosen, strict=True)))
        return result._replace(is_open=result.is_open | condition.is_open)
    if problem.attrs.wrap or not any(dtype.is_float for dtype in (term.dtype, *dtypes)):
        sources = {name: each.exact for name, each in zip(problem.tensors, operands, strict=False)}
        exact = reference.outputs(problem.map_descs(lambda desc: MemoryDesc(x.exact.shape, desc.dtype)), sources)["dst"]
        is_open = np.any(
            [each.is_open | each.is_wide | (np.abs(each.exact) >= _F64_WHOLE) for each in operands], axis=0
        )
        return Interval.at(exact.astype(np.float64))._replace(is_open=is_open)
    if term.op != "binary":
        return x if term.op == "convert" else _through(x, term.parameter, (), share_of(problem))
    (y,), share = others, share_of(problem)
    turning_point = 0.0 if term.parameter in ("div", "pow", *WHOLE_DIVISIONS) else x.exact
    result = _hull(*(_through(x, term.parameter, [each], share) for each in y.probes(turning_point)))
    is_open = result.is_open | y.is_open | (y.is_wide & (x.low <= 0) & (term.parameter == "pow"))
    if term.parameter in WHOLE_DIVISIONS:  # Between two divisors, a remainder may wrap around.
        quotients = np.trunc(x.probes(0.0)[:, np.newaxis] / y.probes(0.0))
        is_open |= y.is_wide & (quotients.min((0, 1)) < quotients.max((0, 1)))
        is_open |= (y.exact == 0) & (getattr(problem, "divides_integers", False))
    return result._replace(is_open=is_open).jumping(y.has_jumped)


def _hull(*intervals: Interval) -> Interval:
    """Return the smallest interval that contains all of these. Its exact value is that of the first."""
    first, ends = intervals[0], [end for each in intervals for end in (each.low, each.high)]
    joint = first._replace(is_open=np.any([each.is_open for each in intervals], axis=0))
    return joint.spanning(np.stack([first.exact, *ends])).jumping(
        np.any([each.has_jumped for each in intervals], axis=0)
    )


def stored(right: Interval, dtype: DataType) -> Interval:
    """Round an interval to `dtype`. Near a tie, a narrow type may round either way, which counts as a jump."""
    if dtype == "boolean":
        is_unsure = right.may_be_zero_or_not
        return right.spanning(1.0 * (right.exact != 0)[np.newaxis]).stretched(is_unsure, 0, 1).jumping(is_unsure)
    ends = right if dtype == "f64" else right.within_f32()
    result = right.spanning(np.stack([reference.rounded(end, dtype) for end in (right.exact, ends.low, ends.high)]))
    return result if dtype in ("f32", "f64") else result.jumping(result.is_wide)


class _Tally:
    """Accumulates the wrong elements and the error norms of one tensor, chunk by chunk."""

    def __init__(self, shape: tuple[int, ...], dtype: DataType, seed: Array | None) -> None:
        self._shape, self._dtype, self._seed = shape, dtype, seed
        self._seen = self._wrong = 0
        self._examples: list[str] = []
        self._error_squares = self._value_squares = self._share_squares = 0.0

    def add(self, got: Array, right: Interval) -> None:
        low, want, high = (reference.rounded(end, self._dtype, self._seed) for end in right[:3])
        if self._dtype == "boolean":  # Only 0 is false, so an interval may allow false although both ends are true.
            low, high = 1.0 - ((right.low <= 0) & (right.high >= 0)), np.maximum(low, high)
        # Types without infinity overflow into NaN, which then stands for one end of the interval.
        at_an_end = np.where(np.isnan(got), np.isnan(low) | np.isnan(high), (got == low) | (got == high))
        is_exact = got == want  # Between 0 / 0 and 1 / 0, both ends are NaN and the exact value need not be.
        wrong = np.flatnonzero(~((low <= got) & (got <= high) | at_an_end | is_exact | right.is_open))
        for at in wrong[: _SHOWN - len(self._examples)]:
            index = [int(i) for i in np.unravel_index(self._seen + at, self._shape)]
            self._examples.append(f"{index} is {got[at]:.9g}, expected {want[at]:.9g}")
        self._seen += got.size
        self._wrong += wrong.size

        counted = np.isfinite(got) & np.isfinite(want) & ~right.is_open
        self._error_squares += _sum_of_squares(got - want, counted)
        self._value_squares += _sum_of_squares(want, counted)
        # Measure the fraction of its interval that each element uses, beyond the unavoidable rounding to its type.
        excess = np.abs(got - right.exact) - np.abs(want - right.exact)
        reach = np.maximum(right.high - right.exact, right.exact - right.low)
        self._share_squares += _sum_of_squares(
            np.minimum(excess / reach, 1), counted & (excess > 0) & ~right.has_jumped
        )

    def result(self) -> Comparison:
        error = math.sqrt(self._error_squares / (self._value_squares or 1))
        if self._wrong:
            return Comparison([f"{self._wrong} of {self._seen} elements are wrong: {'; '.join(self._examples)}"], error)
        # The + 1 lets one element use its whole interval, which matters in a small tensor.
        excess = math.sqrt(self._share_squares) / (math.sqrt(self._seen) / HEADROOM + 1)
        if excess > 1:
            return Comparison([f"the error in norm, {error:.2g}, is {excess:.2g} times what rounding explains"], error)
        return Comparison([], error)


def _sum_of_squares(values: Array, where: Array) -> float:
    return float(np.sum(np.square(values), where=where))
