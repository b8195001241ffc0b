"""Grouping decides which ops share a kernel, and in which types the tensors between kernels are stored.

A product, or another op with a hand-written kernel, takes the elementwise ops after it into its `Chain`. The remaining
ops are inlined into formulas.
"""

from __future__ import annotations

from collections.abc import Collection

from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.grouping.chains import Chain, chains, constant_tensors
from dnnl_runtime.graph.grouping.formulas import FormulaGroup, is_small_op, with_formulas


def grouped(dag: Dag, outputs: Collection[int], unfolded: Collection[int]) -> list[Chain | FormulaGroup]:
    """Return the groups in execution order. `unfolded` holds the ids of batch norms that must not be folded."""
    constants = constant_tensors(dag)
    heads = [op for op in dag.ops if not is_small_op(op)]
    return with_formulas(
        dag, outputs, chains(dag, heads, outputs, constants, unfolded, with_expressions=True), constants
    )
