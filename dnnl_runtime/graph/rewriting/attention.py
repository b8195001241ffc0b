"""Rewrites a MatMul, any elementwise ops, a SoftMax and a MatMul into one Attention, which stores no scores."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

from dnnl_runtime.graph.definition.functions import FUSED_TYPES
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.rewriting.editor import Editor
from dnnl_runtime.graph.rewriting.scores import Scores, readings, regroups
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same

# PyTorch's exporter multiplies both query and key by the square root of the scale.
_SCALED = ("Multiply", "x", "factor")
_MOST_FACTOR = 1024  # A more extreme factor may be there to keep the product in range.
_WITHOUT_NAN = ("Select", ("NotEqual", "shares", "shares"), 0.0, "shares")  # PyTorch's export of `inf_as_zero`.


class _Matrices(NamedTuple):
    """The query, key or value operand, seen as a batch of matrices."""

    tensor: LogicalTensor
    is_transposed: bool
    """Whether the last two axes are [depth, length] rather than [length, depth]."""
    outer: Dims
    """The dims before the last two, as they broadcast to the scores."""

    @property
    def batch_and_heads(self) -> tuple[int, int]:
        return math.prod(self.outer[:1]), math.prod(self.outer[1:])


def attention(editor: Editor, root: Op) -> bool:
    weighting, shares = list[Op](), root.inputs[0]
    while (op := editor.sole_source(shares)) and (op.kind == "TypeCast" or regroups(op)):
        weighting.append(op)
        shares = op.inputs[0]
    cleaning = next(editor.matches(_WITHOUT_NAN, shares), None) if op else None
    if cleaning and len(editor.dag.consumers(shares := cleaning.tensors["shares"])) == 3:
        op = editor.dag.producer(shares)
        weighting += cleaning.ops
    if not op or op.kind != "SoftMax" or len(op.outputs) > 1 or len(root.inputs) > 2 or root.attrs["transpose_a"]:
        return False
    rank, weighting = len(op.inputs[0].shape), [op, *weighting, root]
    if rank < 2 or op.attrs["axis"] % rank != rank - 1:
        return False
    if any(each.outputs[0].dtype not in FUSED_TYPES for each in weighting if each.kind != "NotEqual"):
        return False
    softmax = "nan_as_zero" if cleaning else "inf_as_zero" if op.attrs["mode"] == "inf_as_zero" else "plain"
    return any(_replace(editor, scores, weighting, softmax) for scores in readings(editor, op.inputs[0]))


def shared_heads(editor: Editor, op: Op) -> bool:
    """Let an `Attention` op read its key and value as they were before their heads were repeated."""
    query, key, value, *mask = op.inputs
    shared = _unrepeated(editor, *(_Matrices(each, False, each.shape[:2]) for each in (key, value)))
    if shared[0].tensor is key or len(op.outputs) > 1:
        return False
    pair = [_by_heads(editor, op, each) for each in shared]
    return editor.replace(op, [op], "Attention", query, *pair, *mask, **op.attrs)


def _replace(editor: Editor, scores: Scores, weighting: list[Op], softmax: str) -> bool:
    product, root = scores.product, weighting[-1]
    ops, query_scale, factors = [product, *scores.ops, *weighting], 1.0, list[LogicalTensor]()
    for tensor in product.inputs:
        tensor, factor = _unscaled(editor, ops, tensor)
        factors.append(tensor)
        query_scale *= factor
    query = _matrices(factors[0], product.attrs["transpose_a"], product, scores.dims)
    key = _matrices(factors[1], not product.attrs["transpose_b"], product, scores.dims)
    value = _matrices(root.inputs[1], root.attrs["transpose_b"], root, scores.dims)
    outer = scores.dims[:-2]
    if not (query and key and value) or not same(root.inputs[0].shape[:-2], root.outputs[0].shape[:-2]):
        return False
    others = [
        _Matrices(each, False, (*(1,) * len(scores.dims), *each.shape)[-len(scores.dims) : -2])
        for each in (*scores.operands, *filter(None, [scores.mask]))
    ]
    if not _heads_fit(outer, query.outer, key.outer, value.outer, [each.outer for each in others]):
        return False
    inputs = [_by_heads(editor, product, each) for each in (query, *_unrepeated(editor, key, value), *others)]
    attrs: dict[str, Any] = {"scale": scores.scale, "query_scale": query_scale, "softmax": softmax}
    attrs |= {"causal": scores.causal, "window": scores.window, "score_terms": tuple(scores.terms)}
    dims = (*query.batch_and_heads, *root.outputs[0].shape[-2:])
    result = editor.add_unchecked(ops, "Attention", inputs, dims, root.outputs[0].layout.dtype, attrs)
    return editor.replace(root, [root], "StaticReshape", result, shape=root.outputs[0].shape)


def _unscaled(editor: Editor, ops: list[Op], operand: LogicalTensor) -> tuple[LogicalTensor, float]:
    """Split a constant factor off a query or a key, for the primitive to apply. Return the rest and the factor."""
    for match in editor.matches(_SCALED, operand) if editor.sole_source(operand) else ():
        x, factor = match.tensors["x"], editor.scalar(match.tensors["factor"])
        if factor and 1 / _MOST_FACTOR <= abs(factor) <= _MOST_FACTOR and match.keeps(x):
            ops += match.ops
            return x, factor
    return operand, 1.0


def _matrices(tensor: LogicalTensor, is_transposed: bool, product: Op, scores: Dims) -> _Matrices | None:
    """Describe an input of one of the two products, or return None if the primitive cannot take it."""
    own, result = tensor.shape, product.outputs[0].shape
    if tensor.dtype not in FUSED_TYPES or not 2 <= len(own) == len(result) or not all(own):
        return None
    if any(len(each.shape) < 2 for each in product.inputs) or is_symbolic(own[-1 - is_transposed]):
        return None
    if same(result[:-2], scores[:-2]):
        return _Matrices(tensor, is_transposed, own[:-2])
    return _Matrices(tensor, is_transposed, scores[:-2]) if same(own[:-2], result[:-2]) else None


def _heads_fit(scores: Dims, query: Dims, key: Dims, value: Dims, others: list[Dims]) -> bool:
    """Whether the primitive supports these leading dims: [batch, heads], or [batch, groups, heads per group]."""
    if not (same(query, scores) and same(key, value)) or len(scores) > 3 or is_symbolic(*scores[1:]):
        return False
    if len(scores) < 3:
        return True
    return same(key[1], query[1]) and all(same(each[1:], (1, 1)) or same(each[1:], query[1:]) for each in others)


def _unrepeated(editor: Editor, key: _Matrices, value: _Matrices) -> tuple[_Matrices, _Matrices]:
    """Return key and value from before an `Expand` repeated their heads, if both were repeated in the same way."""
    first, second = (_before_repeating(editor, each) for each in (key, value))
    return (first, second) if first and second and same(first.outer, second.outer) else (key, value)


def _before_repeating(editor: Editor, matrices: _Matrices) -> _Matrices | None:
    tensor, is_transposed, _ = matrices
    while (op := editor.dag.producer(tensor)) and op.inputs and op.inputs[0].dtype == tensor.dtype:
        rank, source = len(tensor.shape), op.inputs[0]
        swaps = op.kind == "StaticTranspose" and tuple(n % rank for n in op.attrs["order"]) == _swapping(rank)
        if swaps or regroups(op):
            tensor, is_transposed = source, is_transposed != swaps
            continue
        if op.kind != "Expand" or rank < 3 or not same(source.shape, (*tensor.shape[:-3], 1, *tensor.shape[-2:])):
            return None
        (batch, heads), repeats = matrices.batch_and_heads, tensor.shape[-3]
        if is_symbolic(heads, repeats) or not repeats or heads % repeats:
            return None
        return _Matrices(source, is_transposed, (batch, heads // repeats))
    return None


def _by_heads(editor: Editor, origin: Op, matrices: _Matrices) -> LogicalTensor:
    """Add the views that give the operand the primitive's axes: [batch, heads, length, depth]."""
    tensor, add = matrices.tensor, partial(editor.add, [origin])
    if matrices.is_transposed:
        tensor = add("StaticTranspose", tensor, order=_swapping(len(tensor.shape)))
    return add("StaticReshape", tensor, shape=(*matrices.batch_and_heads, *(1, 1, *tensor.shape)[-2:]))


def _swapping(rank: int) -> Dims:
    return (*range(rank - 2), rank - 1, rank - 2)
