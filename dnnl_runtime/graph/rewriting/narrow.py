"""Rewrites that let a MatMul or a Gather read narrow weights as stored, instead of dequantizing them first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from dnnl_runtime.graph.definition.functions import DEQUANTIZE, FUSED_TYPES, NARROW_MATMUL, REARRANGEMENTS
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor, known_dtype
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.base import permuted
from dnnl_runtime.graph.definition.schemas.quantization import parameter_dims
from dnnl_runtime.graph.definition.schemas.structure import transposition
from dnnl_runtime.graph.rewriting.editor import Editor
from dnnl_runtime.graph.sizes.layouts import Dims, replaced
from dnnl_runtime.graph.sizes.symbols import is_symbolic
from dnnl_runtime.layout import DataType

_INTEGERS, _HALVES = ("s4", "u4", "s8", "u8"), ("f16", "bf16")
# Kernels for narrow weights work on multiples of these group sizes. Other weights are better widened once.
_INTEGER_GROUP, _HALF_GROUP = 8, 16


class _Stored(NamedTuple):
    """Narrow weights, with the reshapes and transposes that followed their widening applied to them instead."""

    weights: LogicalTensor
    parameters: Sequence[LogicalTensor]
    """Any scales, and then any zero points, at the rank of the weights."""
    origins: Sequence[Op]


def narrow_product(editor: Editor, product: Op) -> bool:
    src, real, *bias = product.inputs
    is_real = all(tensor.dtype in FUSED_TYPES for tensor in (src, real, *product.outputs))
    if not is_real or len(real.shape) != 2 or not (stored := _stored(editor, real)):
        return False
    depth, columns = (1, 0) if product.attrs["transpose_b"] else (0, 1)
    dims, origins = real.shape, [*stored.origins, product]
    if not stored.parameters:
        fits = not dims[depth] % _HALF_GROUP
        return fits and editor.replace(product, origins, "MatMul", src, stored.weights, *bias, **product.attrs)
    for counts in (each.shape for each in stored.parameters):
        if dims[depth] // counts[depth] % _INTEGER_GROUP or counts[columns] not in (1, dims[columns]):
            return False
    if _is_dequantized(editor, src) and stored.weights.dtype in ("s8", "u8") and stored.parameters[0].shape[depth] == 1:
        return False  # A product of integers is faster still.
    names = ("scales", "zero_points")[: len(stored.parameters)]
    inputs = [src, stored.weights, *bias, *stored.parameters]
    return editor.replace_unchecked(product, origins, NARROW_MATMUL, inputs, {**product.attrs, "parameters": names})


def narrow_lookup(editor: Editor, gather: Op) -> bool:
    """Gather from the narrow table first, so that only the selected rows are widened."""
    (table, indices), result = gather.inputs, gather.outputs[0]
    if table.dtype != result.dtype or not (stored := _stored(editor, table)):
        return False
    axis, origins = gather.attrs["axis"] % len(table.shape), [*stored.origins, gather]
    if not stored.parameters:
        return editor.replace(gather, origins, "Gather", stored.weights, indices, axis=axis)
    counts, add = stored.parameters[0].shape, partial(editor.add, origins)
    if counts[axis] not in (1, table.shape[axis]) or any(
        set(z.shape) != {1} and z.shape != counts for z in stored.parameters[1:]
    ):
        return False

    def rows(x: LogicalTensor) -> LogicalTensor:
        """Gather the rows in f32, and split each grouped axis into [groups, group size]."""
        if x.shape[axis] != table.shape[axis]:
            x = add("Expand", x, shape=replaced(x.shape, axis, table.shape[axis]))
        shape: list[int] = []
        for number, (own, count, whole) in enumerate(zip(x.shape, counts, table.shape, strict=True)):
            shape += indices.shape if number == axis else (count, own // count) if 1 < count < whole else (own,)
        return add("StaticReshape", add("Gather", x, indices, axis=axis, dtype=DataType.f32), shape=tuple(shape))

    values, (scales, *zero_points) = rows(stored.weights), stored.parameters
    for each in zero_points:
        is_one = set(each.shape) == {1}
        one = add("StaticReshape", add("TypeCast", each, dtype=DataType.f32), shape=()) if is_one else None
        values = add("Subtract", values, one or rows(each))
    values = add("Multiply", values, rows(scales), dtype=result.dtype)
    return editor.replace(gather, origins, "StaticReshape", values, shape=result.shape)


def _stored(editor: Editor, real: LogicalTensor) -> _Stored | None:
    views: list[Op] = []
    while (op := editor.dag.producer(real)) and op.kind in REARRANGEMENTS and op.inputs[0].dtype == real.dtype:
        views.insert(0, op)
        real = op.inputs[0]
    if not op or not op.inputs or real.dtype not in FUSED_TYPES or is_symbolic(*real.shape) or not all(real.shape):
        return None
    weights, *given = op.inputs
    is_cast = op.kind == "TypeCast" and weights.dtype in _HALVES and real.dtype == "f32"
    if is_cast and not _is_constant(editor, weights):
        return None
    if not (is_cast or (op.kind == "DynamicDequantize" and weights.dtype in _INTEGERS)):
        return None
    if any(each.dtype not in (*FUSED_TYPES, *_INTEGERS, "s32") for each in given):
        return None
    origins, add = [op, *views], partial(editor.add, [op])
    shapes = [parameter_dims(op.attrs, weights.shape, "", each.shape) for each in given]
    parameters = [
        add("StaticReshape", _before_widening(editor, each), shape=dims)
        for each, dims in zip(given, shapes, strict=True)
    ]
    for view in views:
        before, after = view.inputs[0].shape, view.outputs[0].shape
        if view.kind == "StaticTranspose":
            order = transposition(view.attrs, len(before))
            if not _has_whole_bytes(weights, permuted(before, order)):
                return None
            weights, *parameters = (add(view.kind, each, order=order) for each in (weights, *parameters))
            continue
        counts = [_reshaped_counts(before, each.shape, after) for each in parameters]
        if None in counts or not _has_whole_bytes(weights, after):
            return None
        weights = add(view.kind, weights, shape=after)
        parameters = [add(view.kind, each, shape=dims) for each, dims in zip(parameters, counts, strict=True)]
    return _Stored(weights, parameters, origins)


def _has_whole_bytes(weights: LogicalTensor, dims: Dims) -> bool:
    return known_dtype(weights).bits >= 8 or not (dims[-1] % 2 and math.prod(dims[:-1]) > 1)


def _reshaped_counts(before: Dims, counts: Dims, after: Dims) -> Dims | None:
    """Return the dims of scales or zero points after a reshape, or None if their groups are no longer blocks."""
    runs: list[tuple[int, bool]] = []  # In row-major order: an extent, and whether the parameter varies along it.
    for dim, count in zip(before, counts, strict=True):
        for extent, varies in ((count, True), (dim // count, False)):
            if extent > 1:
                runs.append((runs.pop()[0] * extent if runs and runs[-1][1] == varies else extent, varies))
    result = []
    for left in after:
        count, is_in_block = 1, False
        while left > 1:
            extent, varies = runs.pop(0)
            taken = min(extent, left)
            if max(extent, left) % taken or (varies and is_in_block):
                return None
            runs[:0] = [(extent // taken, varies)] * (extent > taken)
            count, left, is_in_block = count * (taken if varies else 1), left // taken, not varies
        result.append(count)
    return tuple(result)


def _before_widening(editor: Editor, parameter: LogicalTensor) -> LogicalTensor:
    op = editor.dag.producer(parameter)
    is_widened = op and op.kind == "TypeCast" and op.inputs[0].dtype in _HALVES and parameter.dtype == "f32"
    return op.inputs[0] if op and is_widened else parameter


def _is_constant(editor: Editor, tensor: LogicalTensor) -> bool:
    op = editor.dag.producer(tensor)
    return _is_constant(editor, op.inputs[0]) if op and op.kind in REARRANGEMENTS else not op and tensor.is_constant


def _is_dequantized(editor: Editor, src: LogicalTensor) -> bool:
    op = editor.dag.producer(src)
    return bool(op and op.kind in DEQUANTIZE and op.inputs[0].dtype in ("s8", "u8"))
