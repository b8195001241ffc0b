"""Comparing an output with the exact result, element by element and in norm.

Each element gets an interval of right values, which is carried through the post-ops and then rounded. So a
comparison, a pole or a tie is forgiven where the result really is that close to it, and nowhere else.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import BinaryOp, EltwiseOp, PostOp, SumOp, post_op_argument
from dnnl_runtime.testing import reference
from dnnl_runtime.testing.data import Array
from dnnl_runtime.testing.tolerances import HEADROOM, ONE_OPERATION, Tolerance, of_function

_CHUNK = 1 << 17  # Elements at a time, so that a huge tensor needs no huge temporaries.
_SHOWN = 3


class Comparison(NamedTuple):
    faults: list[str]
    error: float
    """The norm of the difference over the norm of the right result."""


class Interval(NamedTuple):
    """Right values. Where `is_open`, they surround a pole or the edge of a domain, and anything is right."""

    low: Array
    exact: Array
    high: Array
    is_open: Array

    def widened(self, tolerance: Tolerance) -> Interval:
        return self._replace(low=self.low - tolerance.around(self.low), high=self.high + tolerance.around(self.high))

    def probes(self, turning_point: Array | float) -> Array:
        """The exact value, then the points at which a function has its extremes over the interval."""
        return np.stack([self.exact, self.low, self.high, np.fmin(np.maximum(self.low, turning_point), self.high)])

    def spanning(self, images: Array) -> Interval:
        """The interval that holds a function's values at the `probes`."""
        finite = np.isfinite(images)
        is_open = self.is_open | (finite.any(axis=0) != finite.all(axis=0))
        return Interval(images.min(axis=0), images[0], images.max(axis=0), is_open)


def compare(
    got: Array, exact: Array, tolerance: Tolerance, post_ops: Sequence[PostOp], inputs: Mapping[str, Array]
) -> Comparison:
    """`exact` is the result before the post-ops, whose operands and old dst are among the `inputs`."""
    names = [name for name in ("dst", *map(post_op_argument, range(len(post_ops)))) if name in inputs]
    arrays = [got, exact, *(inputs[name] for name in names)]
    chunks = np.nditer(
        arrays,
        ["buffered", "external_loop", "zerosize_ok"],
        op_dtypes=[np.float64] * len(arrays),
        order="C",
        casting="unsafe",
        buffersize=_CHUNK,
    )
    tally = _Tally(got.shape, DataType.of(got.dtype))
    with np.errstate(all="ignore"):
        for values, center, *operands in chunks:
            right = Interval(center, center, center, np.zeros(center.shape, bool)).widened(tolerance)
            for position, op in enumerate(post_ops):
                right = _through(right, op, position, dict(zip(names, operands, strict=True)))
            tally.add(values, right)
    return tally.result()


def _through(right: Interval, op: PostOp, position: int, operands: Mapping[str, Array]) -> Interval:
    match op:
        case EltwiseOp():
            return right.spanning(reference.eltwise(op, right.probes(0.0))).widened(of_function(op))
        case BinaryOp():
            operand = operands[post_op_argument(position)]
            images = reference.binary(op.algorithm, right.probes(operand), operand[np.newaxis])
            return right.spanning(images).widened(ONE_OPERATION)
        case SumOp():
            if not op.scale:
                return right
            term = op.scale * operands["dst"]
            error = ONE_OPERATION.around(term)
            moved = Interval(right.low + term - error, right.exact + term, right.high + term + error, right.is_open)
            return moved.widened(ONE_OPERATION)
        case _:
            raise NotImplementedError(op)


class _Tally:
    """What the chunks of one tensor add up to."""

    def __init__(self, shape: tuple[int, ...], dtype: DataType) -> None:
        self._shape, self._dtype = shape, dtype
        self._seen = self._wrong = 0
        self._examples: list[str] = []
        self._error_squares = self._value_squares = self._share_squares = 0.0

    def add(self, got: Array, right: Interval) -> None:
        low, want, high = reference.rounded(np.stack([right.low, right.exact, right.high]), self._dtype)
        # Types without infinity overflow into NaN, which then stands for one end of the interval.
        at_an_end = np.where(np.isnan(got), np.isnan(low) | np.isnan(high), (got == low) | (got == high))
        wrong = np.flatnonzero(~((low <= got) & (got <= high) | at_an_end | right.is_open))
        for at in wrong[: _SHOWN - len(self._examples)]:
            index = [int(i) for i in np.unravel_index(self._seen + at, self._shape)]
            self._examples.append(f"{index} is {got[at]:.9g}, expected {want[at]:.9g}")
        self._seen += got.size
        self._wrong += wrong.size

        counted = np.isfinite(got) & np.isfinite(want) & ~right.is_open
        self._error_squares += _sum_of_squares(got - want, counted)
        self._value_squares += _sum_of_squares(want, counted)
        # The share of its interval that an element uses up, beyond what rounding to its type must cost.
        excess = np.abs(got - right.exact) - np.abs(want - right.exact)
        reach = np.maximum(right.high - right.exact, right.exact - right.low)
        self._share_squares += _sum_of_squares(np.minimum(excess / reach, 1), counted & (excess > 0))

    def result(self) -> Comparison:
        error = math.sqrt(self._error_squares / (self._value_squares or 1))
        if self._wrong:
            return Comparison([f"{self._wrong} of {self._seen} elements are wrong: {'; '.join(self._examples)}"], error)
        # One element may use its whole interval, which matters when there are few.
        excess = math.sqrt(self._share_squares) / (math.sqrt(self._seen) / HEADROOM + 1)
        if excess > 1:
            return Comparison([f"the error in norm, {error:.2g}, is {excess:.2g} times what rounding explains"], error)
        return Comparison([], error)


def _sum_of_squares(values: Array, where: Array) -> float:
    return float(np.sum(np.square(values), where=where))
