"""Attention: MatMul [scale] [mask] SoftMax MatMul, whose scores then never lie in memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dnnl_runtime.graph.definition.functions import FUSED_TYPES
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.rewriting.editor import Editor
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same

_CAUSAL = [("GreaterEqual", "row", "column"), ("LessEqual", "column", "row")]
_SCALED = ("Multiply", "x", "factor")  # PyTorch's export gives query and key the root of the scale each.
_MOST_FACTOR = 1024  # A further one may be what keeps the product in range.
_WITHOUT_NAN = ("Select", ("NotEqual", "shares", "shares"), 0.0, "shares")  # PyTorch's export of `inf_as_zero`.


@dataclass
class _Scores:
    """How the input of the softmax comes about."""

    ops: list[Op] = field(default_factory=list)
    """From the product on."""
    scale: float = 1.0
    query_scale: float = 1.0
    """The constant factors of the query and the key."""
    scaling: Op | None = None
    """By a factor that is known only at execution."""
    mask: LogicalTensor | None = None
    is_inverted: bool = False
    """Whether a boolean mask marks the keys to hide."""
    is_causal: bool = False


def attention(editor: Editor, root: Op) -> bool:
    weighting = [op] if (op := editor.sole_source(root.inputs[0])) else []
    if op and op.kind == "TypeCast" and (op := editor.sole_source(op.inputs[0])):
        weighting.append(op)
    cleaning = next(editor.matches(_WITHOUT_NAN, op.outputs[0]), None) if op else None
    if cleaning and len(editor.dag.consumers(shares := cleaning.tensors["shares"])) == 3:
        op = editor.dag.producer(shares)
        weighting += [*cleaning.ops, *filter(None, [op])]
    if not op or op.kind != "SoftMax" or len(op.outputs) > 1 or len(root.inputs) > 2 or root.attrs["transpose_a"]:
        return False
    dims, scores = op.inputs[0].shape, _scores(editor, op.inputs[0])
    if not scores or not 2 <= len(dims) <= 5 or op.attrs["axis"] % len(dims) != len(dims) - 1:
        return False
    ops, product = [*scores.ops, *weighting, root], scores.ops[0]
    operands = (*product.inputs, root.inputs[1])
    is_real = all(
        t.dtype in FUSED_TYPES for t in (*operands, *(each.outputs[0] for each in ops if each.kind != "NotEqual"))
    )
    if not is_real or any(len(tensor.shape) != len(dims) or not all(tensor.shape) for tensor in operands):
        return False
    query, key, value = (tensor.shape[:-2] for tensor in operands)
    if not _heads_fit(dims[:-2], query, key, value, scores.mask):
        return False
    if is_symbolic(product.inputs[0].shape[-1 - product.attrs["transpose_a"]], root.outputs[0].shape[-1]):
        return False
    softmax = "nan_as_zero" if cleaning else "inf_as_zero" if op.attrs["mode"] == "inf_as_zero" else "plain"
    return _replace(editor, root, scores, ops, softmax)


def _scores(editor: Editor, tensor: LogicalTensor) -> _Scores | None:
    op = editor.sole_source(tensor)
    if op and op.kind == "MatMul" and len(op.inputs) == 2:
        return _Scores([op])
    if not op or op.kind not in ("Multiply", "Divide", "Add", "Select"):
        return None
    for position in {"Divide": (0,), "Select": (1, 2)}.get(op.kind, (0, 1)):
        source = editor.sole_source(op.inputs[position])
        # Stopping at other kinds, and at a second mask, keeps the search short.
        if source and source.kind != "Add" and same(source.outputs[0].dims, tensor.dims):
            scores = _scores(editor, op.inputs[position]) if _is_near_product(editor, source, 3) else None
            if scores and _takes(editor, scores, op, position):
                scores.ops.append(op)
                return scores
    return None


def _is_near_product(editor: Editor, op: Op | None, steps: int) -> bool:
    if op is None or op.kind == "MatMul":
        return op is not None
    return steps > 0 and any(_is_near_product(editor, editor.sole_source(t), steps - 1) for t in op.inputs)


def _takes(editor: Editor, scores: _Scores, op: Op, position: int) -> bool:
    """Add to the scores what an op does to them, as its input at `position`."""
    other = op.inputs[3 - position if op.kind == "Select" else 1 - position]
    if op.kind in ("Multiply", "Divide"):
        if scores.mask or scores.is_causal or scores.scaling or not same(math.prod(other.shape), 1):
            return False
        if (factor := editor.scalar(other)) is None:
            scores.scaling = op
            return other.dtype in FUSED_TYPES
        scores.scale *= factor if op.kind == "Multiply" or not factor else 1 / factor
        return 1e-30 < abs(scores.scale) < 1e30
    if scores.mask:
        return False
    if op.kind == "Add":
        scores.mask = other
        return other.dtype in FUSED_TYPES and not scores.is_causal
    if editor.scalar(other) != -math.inf or op.inputs[0].dtype != "boolean" or scores.is_causal:
        return False
    scores.is_causal = position == 1 and _is_causal(editor, op.inputs[0], op.outputs[0].shape)
    scores.mask, scores.is_inverted = None if scores.is_causal else op.inputs[0], position == 2
    return True


def _is_causal(editor: Editor, condition: LogicalTensor, dims: Dims) -> bool:
    def counts(tensor: LogicalTensor, axis: int) -> bool:
        op, rank = editor.dag.producer(tensor), len(tensor.shape)
        is_index = op and op.kind == "GenIndex" and op.attrs["axis"] % rank - rank == axis
        return bool(is_index) and tensor.dtype in ("s32", "s64") and same(tensor.shape[axis], dims[axis])

    return any(
        counts(m.tensors["row"], -2) and counts(m.tensors["column"], -1) for m in editor.matches(_CAUSAL, condition)
    )


def _unscaled(editor: Editor, scores: _Scores, ops: list[Op], operand: LogicalTensor) -> LogicalTensor:
    """A query or a key as it was before a constant factor, which the primitive takes in."""
    for match in editor.matches(_SCALED, operand) if editor.sole_source(operand) else ():
        x, factor = match.tensors["x"], editor.scalar(match.tensors["factor"])
        if factor and 1 / _MOST_FACTOR <= abs(factor) <= _MOST_FACTOR and match.keeps(x):
            scores.query_scale *= factor
            ops += match.ops
            return x
    return operand


def _heads_fit(scores: Dims, query: Dims, key: Dims, value: Dims, mask: LogicalTensor | None) -> bool:
    """Of the axes before the matrices: batch and heads, or batch, groups and the heads of a group."""
    if not (same(query, scores) and same(key, value)) or is_symbolic(*scores[1:]):
        return False
    if len(scores) < 3:
        return True
    masked = (1, 1, *(mask.shape if mask else ()))[-4:-2]
    return same(key[1], query[1]) and (set(masked) <= {1} or same(masked, query[1:]))


def _replace(editor: Editor, root: Op, scores: _Scores, ops: list[Op], softmax: str) -> bool:
    product, mask = scores.ops[0], scores.mask
    rank = len(product.outputs[0].shape)
    helper = partial(editor.add, scores.ops[-1:])

    def by_heads(tensor: LogicalTensor, transposed: bool = False) -> LogicalTensor:
        if transposed:
            tensor = helper("StaticTranspose", tensor, order=(*range(rank - 2), rank - 1, rank - 2))
        *outer, rows, columns = (1,) * (rank - len(tensor.shape)) + tensor.shape
        return helper("StaticReshape", tensor, shape=(math.prod(outer[:1]), math.prod(outer[1:]), rows, columns))

    query, key = (_unscaled(editor, scores, ops, tensor) for tensor in product.inputs)
    query, key = by_heads(query, product.attrs["transpose_a"]), by_heads(key, not product.attrs["transpose_b"])
    value = by_heads(root.inputs[1], root.attrs["transpose_b"])
    if scaling := scores.scaling:
        factor = next(tensor for tensor in scaling.inputs[::-1] if editor.dag.producer(tensor) not in scores.ops)
        query = editor.add([scaling], scaling.kind, query, helper("StaticReshape", factor, shape=()), dtype="f32")
    if mask:
        mask = by_heads(mask)
        if scores.is_inverted:
            mask = helper("Equal", mask, helper("NotEqual", mask, mask))
    causal, dtype = "top_left" if scores.is_causal else "none", root.outputs[0].dtype
    attrs: dict[str, Any] = {
        "scale": scores.scale,
        "query_scale": scores.query_scale,
        "causal": causal,
        "softmax": softmax,
    }
    result = editor.add(ops, "Attention", query, key, value, *filter(None, [mask]), dtype=dtype, **attrs)
    return editor.replace(root, [root], "StaticReshape", result, shape=root.outputs[0].shape)
