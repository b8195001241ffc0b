"""Rewrites for transposes that would cost a copy, or keep an op out of a product's post-ops."""

from __future__ import annotations

import math

from dnnl_runtime.graph.definition.expressions import POINTWISE_KINDS
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.base import inverse
from dnnl_runtime.graph.definition.schemas.structure import transposition
from dnnl_runtime.graph.rewriting.editor import Editor
from dnnl_runtime.graph.sizes.symbols import same

_MOST_POST_OPS = 6


def transpose_of_matrices(editor: Editor, root: Op) -> bool:
    """Turn reshape, transpose, reshape into one transpose of the last two axes.

    Exporters merge the batch axes around such a transpose, and merging strided axes may need a copy.
    """
    pattern = ("StaticReshape", ("StaticTranspose", ("StaticReshape", "x")))
    for match in editor.matches(pattern, root.outputs[0]):
        x, (join, swap, _) = match.tensors["x"], match.ops
        if len(x.shape) <= 3 or any(op.outputs[0].dtype != x.dtype for op in match.ops):
            continue
        *batch, rows, columns = x.shape
        is_joined = same(join.outputs[0].shape, (math.prod(batch), rows, columns))
        if (
            is_joined
            and transposition(swap.attrs, 3) == (0, 2, 1)
            and same(root.outputs[0].shape, (*batch, columns, rows))
        ):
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


def _ends_a_product(editor: Editor, tensor: LogicalTensor, depth: int = _MOST_POST_OPS) -> bool:
    if not depth or not (op := editor.sole_source(tensor)):
        return False
    sources = [each for each in op.inputs if same(each.shape, tensor.shape)] if op.kind in POINTWISE_KINDS else []
    return op.kind == "MatMul" or any(_ends_a_product(editor, each, depth - 1) for each in sources)
