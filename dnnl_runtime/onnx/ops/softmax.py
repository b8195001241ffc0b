"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnl_runtime.graph.building.algebra import axis_of, positions, reduce, where
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.ops.reductions import position_of

_LARGEST_F16 = 65504


@converts("Softmax")
def _softmax(call: Call, x: Traced) -> Traced:
    rows, axis = _rows(call, x)
    if x.kind == "TypeCast" and x.dtype == "f16" and rows.shape[axis] < _LARGEST_F16:
        # The model casts to f16 explicitly, as Attention's definition does, so each step of the softmax rounds to f16.
        powers = (rows - reduce("Max", rows, [axis], keep=True)).apply("TypeCast", dtype=x.dtype).apply("Exp")
        return (powers / reduce("Sum", powers, [axis], keep=True)).reshape(x.shape)
    return op("SoftMax", rows, axis=axis).reshape(x.shape)


@converts("LogSoftmax")
def _log_softmax(call: Call, x: Traced) -> Traced:
    rows, axis = _rows(call, x.widened())
    shifted = rows - reduce("Max", rows, [axis], keep=True)
    return (shifted - _log_sum_exp(shifted, [axis])).to(x.dtype).reshape(x.shape)


@converts("Hardmax")
def _hardmax(call: Call, x: Traced) -> Traced:
    rows, axis = _rows(call, x)
    return positions(rows.shape, axis).equals(position_of("Max", rows, axis)).to(x.dtype).reshape(x.shape)


@converts("Log")
def _log(call: Call, x: Traced) -> Traced:
    """Convert Log. If it is part of a decomposed LogSoftmax, compute it as accurately as that op does."""
    match x:
        case Traced(kind="ReduceSum", inputs=[Traced(kind="Exp", inputs=[Traced(kind="Subtract") as shifted])]):
            source, peak = shifted.inputs
            is_its_peak = peak.kind == "ReduceMax" and peak.inputs[0] is source and peak.attrs["keep_dims"]
            if is_its_peak and peak.attrs["axes"] == x.attrs["axes"] and x.attrs["keep_dims"]:
                return _log_sum_exp(shifted.widened(), x.attrs["axes"]).to(x.dtype)
    return x.apply("Log")


def _log_sum_exp(shifted: Traced, axes: Sequence[int]) -> Traced:
    """Compute log(sum(exp(shifted))) for numbers whose maximum is 0.

    The maximum's term, 1, is kept out of the sum, where it would swallow a small remainder. The log-softmax primitive
    gives 0 for a log-probability of -1e-8, but ONNX expects its digits.
    """
    is_peak = shifted.equals(0)
    others = reduce("Sum", where(is_peak, shifted.like(0), shifted.apply("Exp")), axes, keep=True)
    return (others + (reduce("Sum", is_peak.to(shifted.dtype), axes, keep=True) - 1)).apply("Log1p")


def _rows(call: Call, x: Traced) -> tuple[Traced, int]:
    """Return the input and the softmax axis. Before opset 13, that axis is merged with all later ones."""
    axis = axis_of(call["axis"], x.rank)
    return x if call.node.version >= 13 else x.reshape((*x.shape[:axis], math.prod(x.shape[axis:]))), axis
