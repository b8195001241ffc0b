"""Random numbers. Each op is a pure function of its node's key, which the model renews for every call."""

from __future__ import annotations

import math

import numpy as np

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import full, narrow, positions, reduce, where
from dnnl_runtime.graph.building.traced import Traced, constant, op
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import is_symbolic
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Results, converts
from dnnl_runtime.problems.randomness import RANDOM_TYPES

_SEARCH_ROUNDS = 12  # The least number of rounds for an open class count, so one compilation serves up to 4,096.


def _drawn(call: Call, shape: Dims, dtype: DataType, algorithm: str = "uniform") -> Traced:
    """Draw random numbers, in f64 if `dtype` is f64 and otherwise in f32."""
    wide = DataType.f64 if dtype == "f64" else DataType.f32
    return op("Random", call.random_key(), dtype=wide, shape=shape, algorithm=algorithm)


def _result_form(call: Call, example: Traced | None) -> tuple[Dims, DataType]:
    dtype = call["dtype"] or (example.dtype if example else DataType.f32)
    check(dtype in RANDOM_TYPES, f"the result would be {dtype}; set dtype to one of {', '.join(RANDOM_TYPES)}")
    return example.shape if example else tuple(call["shape"]), dtype


def _affine(x: Traced, factor: float, addend: float) -> Traced:
    x = x if factor == 1 else x * factor
    return x + addend if addend else x


@converts("RandomNormal", "RandomNormalLike")
def _random_normal(call: Call, example: Traced | None = None) -> Traced:
    shape, dtype = _result_form(call, example)
    return _affine(_drawn(call, shape, dtype, "normal"), call["scale"], call["mean"]).to(dtype)


@converts("RandomUniform", "RandomUniformLike")
def _random_uniform(call: Call, example: Traced | None = None) -> Traced:
    (shape, dtype), low, high = _result_form(call, example), call["low"], call["high"]
    check(math.isfinite(low + high) and low <= high, f"low is {low} and high {high}, expected a finite range")
    x = _drawn(call, shape, dtype)
    if (low, high, dtype) == (0, 1, x.dtype):
        return x
    is_too_wide = high - low > float(np.finfo(np.float32).max)
    x = x * high + (1 - x) * low if is_too_wide else _affine(x, high - low, low)
    ends = constant([low, high], dtype).on_host()  # The range excludes `high`, so rounding must not reach it.
    return x.apply("Clamp", min=float(ends[0]), max=float(np.nextafter(ends[1], ends[0]))).to(dtype)


@converts("Bernoulli")
def _bernoulli(call: Call, probabilities: Traced) -> Traced:
    is_hit = _drawn(call, probabilities.shape, probabilities.dtype) < probabilities.widened()
    return is_hit.to(call["dtype"] or probabilities.dtype)


@converts("Multinomial")
def _multinomial(call: Call, logits: Traced) -> Traced:
    """Sample by binary search in the cumulative sums. Those are f64, or rare classes would be rounded away."""
    check(logits.rank == 2 and logits.shape[1] > 0, f"the input has dims {logits.shape}, expected a batch and classes")
    check(call["sample_size"] >= 0, f"sample_size is {call['sample_size']}, which must not be negative")
    check(call["dtype"] in ("s32", "s64"), f"dtype is {call['dtype']}, expected s32 or s64")
    (batch, classes), shape = logits.shape, (logits.shape[0], call["sample_size"])
    x = logits.widened()
    x = where(x.apply("Abs") < math.inf, x, -math.inf)  # As in ONNX Runtime, only finite logits can be drawn.
    peak = reduce("Max", x, [1], keep=True)
    call.checks.require(peak > -math.inf, "a row of the input has no finite number")
    sums = op("CumSum", (x - peak).apply("Exp"), dtype=DataType.f64, axis=1)
    targets = _drawn(call, shape, DataType.f64) * narrow(sums, 1, classes - 1, 1)

    rounds = _SEARCH_ROUNDS if is_symbolic(classes) else 0
    while classes > 2**rounds:  # If the class count is open, the last comparison becomes the guard.
        rounds += 1
    flat, firsts = sums.reshape((batch * classes,)), positions(shape, 0, DataType.s64) * classes
    passed = full(shape, 0, DataType.s64)
    for step in (2**power for power in reversed(range(rounds))):
        probe = op("Gather", flat, firsts + (passed + (step - 1)).apply("Minimum", classes - 1))
        passed = where(probe <= targets, passed + step, passed)
    return passed.to(call["dtype"])


@converts("Dropout")
def _dropout(call: Call, x: Traced, ratio: Traced | None = None, is_training: Traced | None = None) -> Results:
    if not is_training or not is_training.number() or (ratio and ratio.is_always(0)):
        return x, full(x.shape, 1, DataType.boolean if call.node.version >= 10 else x.dtype)
    wide = x.widened()
    share = ratio.reshape(()).to(wide.dtype) if ratio else wide.like(0.5)
    call.checks.require((share >= 0) & (share < 1), "the ratio must lie from 0 up to 1")
    is_kept = _drawn(call, x.shape, wide.dtype) >= share
    return (wide * is_kept.to(wide.dtype) * (1 - share).apply("Reciprocal")).to(x.dtype), is_kept
