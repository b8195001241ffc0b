"""Pattern rewriting: activations, norms and attention that are spelled out in small ops become single ops."""

from __future__ import annotations

from collections.abc import Mapping

from dnnl_runtime.graph.backends.backend import Subgraph
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.functions import UNARY
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.rewriting.activations import activation
from dnnl_runtime.graph.rewriting.attention import attention, shared_heads
from dnnl_runtime.graph.rewriting.bytes import pooling_before_dequantizing, tabulate
from dnnl_runtime.graph.rewriting.editor import Editor
from dnnl_runtime.graph.rewriting.narrow import narrow_lookup, narrow_product
from dnnl_runtime.graph.rewriting.norms import norm
from dnnl_runtime.graph.rewriting.shuffles import one_shuffle
from dnnl_runtime.graph.rewriting.siblings import join_siblings
from dnnl_runtime.graph.rewriting.transposes import activation_before_views, sum_before_transpose, transpose_of_matrices

_RULES = {
    "Add": (sum_before_transpose,),
    "StaticReshape": (transpose_of_matrices, one_shuffle),
    "StaticTranspose": (one_shuffle,),
    "Multiply": (activation, norm),
    "Divide": (activation, norm),
    "MatMul": (attention, narrow_product),
    "Gather": (narrow_lookup,),
    "MaxPool": (pooling_before_dequantizing,),
    "Attention": (shared_heads,),
}
_LATER_RULES = dict.fromkeys(UNARY, (activation_before_views,))
"""These see the activations that the first rules have put together."""


def rewritten(subgraph: Subgraph) -> tuple[Dag, Mapping[Op, tuple[Op, ...]]]:
    """Return the rewritten graph, and for each new op the original ops that it replaces."""
    editor = Editor(subgraph)
    for rules in (_RULES, _LATER_RULES):
        for op in editor.dag.ops:
            if not any(rule(editor, op) for rule in rules.get(op.kind, ())):
                editor.keep(op)
        editor.start_over()
    tabulate(editor)
    join_siblings(editor, subgraph)
    return editor.result(), editor.origins
