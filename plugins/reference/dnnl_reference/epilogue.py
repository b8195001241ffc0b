"""The last steps of every primitive: dropout, the post-ops, dst's scale and zero point, and then one rounding."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from dnnl_reference import exact, quantization, randomness
from dnnl_reference.boxes import Array, Box, part, widen
from dnnl_reference.functions import binary, eltwise
from dnnl_reference.rounding import convert, highest, lowest, store, wrap
from dnnl_reference.terms import evaluate
from dnnl_runtime.plugin import (
    DROPOUT_MASK,
    DROPOUT_OFFSET,
    DROPOUT_PROBABILITY,
    DROPOUT_SEED,
    ROUNDING_SEED,
    BinaryOp,
    EltwiseOp,
    ExpressionOp,
    Problem,
    SelectOp,
    SumOp,
    operands_of,
    scales_argument,
)


def finish(problem: Problem, tensors: Mapping[str, Array], results: Iterable[tuple[Box, Array]]) -> None:
    """Apply the attributes to the result, which arrives box by box, and store it."""
    name, dtype = problem.result_name, problem.result.dtype
    dst, quant = tensors[name], problem.attrs.scale(name)
    apply = _after_exact_post_ops if problem.keeps_integers else _after_post_ops
    results = ((box, apply(problem, tensors, box, values)) for box, values in results)
    if quant and quant.is_dynamic:
        whole, scales = np.empty(dst.shape), tensors[scales_argument(name)]
        for box, values in results:
            part(whole, box)[...] = values
        scales[...] = quantization.dynamic_scales(whole, quant, scales.shape, dtype)
        results = [((slice(None),) * dst.ndim, whole)]
    scales, zero_points = quantization.parameters(tensors, name)
    for box, values in results:
        if problem.is_quantized(name) and problem.keeps_integers:
            values = exact.binary("add", values, part(zero_points, box))
        elif problem.is_quantized(name):
            values = widen(values) / part(scales, box) + part(zero_points, box)
        if quant and quant.is_dynamic:
            values = np.clip(values, lowest(dtype), highest(dtype))
        if problem.attrs.rounding == "stochastic":
            words = randomness.philox(randomness.positions(dst.shape, box), int(tensors[ROUNDING_SEED][0]))
            values = randomness.rounded_stochastically(np.broadcast_to(widen(values), words.shape), words, dtype)
        part(dst, box)[...] = (wrap if problem.attrs.wrap else convert)(values, dtype)


def _after_post_ops(problem: Problem, tensors: Mapping[str, Array], box: Box, values: Array) -> Array:
    dst = tensors[problem.result_name]
    if problem.attrs.dropout:
        kept, share = _dropout(tensors, randomness.positions(dst.shape, box), box)
        values = np.where(kept, widen(values) / share, 0)
    for position, op in enumerate(problem.attrs.post_ops):
        operands = [part(tensors[name], box) for name in operands_of(op, position)]
        match op:
            case EltwiseOp():
                values = eltwise(op, widen(values))
            case SumOp() if op.scale:
                old = part(dst, box).view(op.dtype.numpy if op.dtype else dst.dtype)
                values = widen(widen(values) + op.scale * (widen(old) - op.zero_point))
            case BinaryOp():
                values = binary(op.algorithm, widen(values), widen(operands[0]))
            case SelectOp():
                values = np.where(widen(operands[1]) != 0, widen(values), widen(operands[0]))
            case ExpressionOp():
                values = widen(evaluate(op.terms, [values, *operands]))
    return values


def _after_exact_post_ops(problem: Problem, tensors: Mapping[str, Array], box: Box, values: Array) -> Array:
    dst = tensors[problem.result_name]
    if problem.attrs.dropout:
        kept, share = _dropout(tensors, randomness.positions(dst.shape, box), box)
        values = np.where(kept, exact.binary("mul", values, 1 / share), 0)
    for position, op in enumerate(problem.attrs.post_ops):
        operands = [part(tensors[name], box) for name in operands_of(op, position)]
        match op:
            case EltwiseOp():
                values = exact.eltwise(op, values)
            case SumOp() if op.scale:
                old = exact.binary("sub", part(dst, box).view(op.dtype.numpy if op.dtype else dst.dtype), op.zero_point)
                values = exact.binary("add", values, exact.binary("mul", old, op.scale))
            case BinaryOp():
                values = exact.binary(op.algorithm, values, *operands, of_integers=not op.operand.dtype.is_float)
            case SelectOp():
                values = np.where(widen(operands[1]) != 0, exact.numbers(values), exact.numbers(operands[0]))
            case ExpressionOp():
                values = exact.numbers(evaluate(op.terms, [values, *operands]))
    return values


def _dropout(tensors: Mapping[str, Array], positions: Array, box: Box) -> tuple[Array, np.float64]:
    """Return the mask of kept elements and the probability of keeping one. Store the mask if it is an output."""
    probability, offset = max(float(tensors[DROPOUT_PROBABILITY][0]), 0), int(tensors.get(DROPOUT_OFFSET, [0])[0])
    kept = randomness.is_kept(randomness.philox(positions, int(tensors[DROPOUT_SEED][0]), offset), probability)
    if DROPOUT_MASK in tensors:
        store(part(tensors[DROPOUT_MASK], box), kept)
    return kept, np.float64(1 - probability)
