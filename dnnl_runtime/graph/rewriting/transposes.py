"""Rewrites for transposes that would cost a copy, or keep an op out of a product's post-ops."""

from __future__ import annotations

import math
from collections.abc import Collection

from dnnl_runtime.graph.definition.expressions import POINTWISE_KINDS
from dnnl_runtime.graph.definition.functions import FUSED_TYPES, REARRANGEMENTS
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.base import inverse
from dnnl_runtime.graph.definition.schemas.structure import transposition
from dnnl_runtime.graph.rewriting.editor import Editor
from dnnl_runtime.graph.sizes.symbols import same

_MOST_POST_OPS = 6


def views_before(editor: Editor, tensor: LogicalTensor) -> list[Op]:
    """Return the reshapes and transposes that lead to the tensor and serve nothing else, in execution order."""
    views = []
    while (view := editor.sole_source(tensor)) and view.kind in REARRANGEMENTS:
        views.append(view)
        tensor = view.inputs[0]
    return views[::-1]


def transpose_of_matrices(editor: Editor, root: Op) -> bool:
    """Turn reshape, transpose, reshape into one transpose of the last two axes.

    Exporters merge the batch axes around such a transpose, and merging strided axes may need a copy.
    """
    pattern = ("StaticReshape", ("StaticTranspose", ("StaticReshape", "x")))
    for match in editor.matches(pattern, root.outputs[0]):
        x, (join, swap, _) = match.tensors["x"], match.ops
        if len(root.outputs[0].shape) <= 3 or any(op.outputs[0].dtype != x.dtype for op in match.ops):
            continue
        *batch, columns, rows = root.outputs[0].shape
        if same(join.outputs[0].shape, (math.prod(batch), rows, columns)) and transposition(swap.attrs, 3) == (0, 2, 1):
            if not same(x.shape, (*batch, rows, columns)):
                x = editor.add([join], "StaticReshape", x, shape=(*batch, rows, columns))
            order = (*range(len(batch)), len(batch) + 1, len(batch))
            return editor.replace(root, match.ops, "StaticTranspose", x, order=order)
    return False


def sum_before_transpose(editor: Editor, root: Op) -> bool:
    """Rewrite transpose(product) + residual as transpose(product + transposed residual), so the add is a post-op."""
    result = root.outputs[0]
    if not all(same(each.shape, result.shape) and each.dtype == result.dtype for each in root.inputs):
        return False
    for own, other in (root.inputs, root.inputs[::-1]):
        turn = editor.sole_source(own)
        if turn and turn.kind == "StaticTranspose" and own.id != other.id and _ends_a_product(editor, turn.inputs[0]):
            order = transposition(turn.attrs, len(result.shape))
            residual = editor.add([turn], "StaticTranspose", other, order=inverse(order))
            total = editor.add([root], "Add", turn.inputs[0], residual, **root.attrs)
            return editor.replace(root, [turn], "StaticTranspose", total, order=order)
    return False


def activation_before_views(editor: Editor, root: Op) -> bool:
    """Rewrite f(views(product)) as views(f(product)), so that f is a post-op. The views are reshapes and transposes."""
    if not (views := views_before(editor, root.inputs[0])):
        return False
    source = views[0].inputs[0]
    keeps_type = source.dtype in FUSED_TYPES and all(op.outputs[0].dtype == source.dtype for op in (*views, root))
    if not (keeps_type and _ends_a_product(editor, source, ("MatMul", "Convolution"))):
        return False
    result = editor.add([root], root.kind, source, **root.attrs)
    for view in views[:-1]:
        result = editor.add([view], view.kind, result, **view.attrs)
    return editor.replace(root, views[-1:], views[-1].kind, result, **views[-1].attrs)


def _ends_a_product(
    editor: Editor, tensor: LogicalTensor, kinds: Collection[str] = ("MatMul",), depth: int = _MOST_POST_OPS
) -> bool:
    if not depth or not (op := editor.sole_source(tensor)):
        return False
    sources = [each for each in op.inputs if same(each.shape, tensor.shape)] if op.kind in POINTWISE_KINDS else []
    return op.kind in kinds or any(_ends_a_product(editor, each, kinds, depth - 1) for each in sources)
