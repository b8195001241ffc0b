"""Seeded inputs for a stored graph, which holds no values."""

from __future__ import annotations

import math

import numpy as np

from dnnl_runtime.graph import LogicalTensor, Op
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.schemas import SCHEMAS
from dnnl_runtime.testing.data import Array, seeded

_CONVERSIONS = ("Dequantize", "DynamicDequantize", "Quantize", "Reorder", "TypeCast")
_POSITIVE = {("Divide", "src_1"), ("Log", "src"), ("Pow", "src"), ("Reciprocal", "src"), ("Sqrt", "src")}


def role_of(dag: Dag, tensor: LogicalTensor) -> tuple[Op, str]:
    """The first op that does more to an input than convert it, and its name for that input."""
    while True:
        op = dag.consumers(tensor)[0]
        names, position = SCHEMAS[op.kind].inputs, [each.id for each in op.inputs].index(tensor.id)
        if position or op.kind not in _CONVERSIONS or not dag.consumers(op.outputs[0]):
            return op, names[position] if names else "src"
        tensor = op.outputs[0]


def seeded_inputs(dag: Dag) -> dict[int, Array]:
    return {each.id: _values(each, *role_of(dag, each)).astype(each.desc.dtype.numpy) for each in dag.inputs}


def _values(tensor: LogicalTensor, op: Op, role: str) -> Array:
    """They stay where ops are defined, and keep sums near 1."""
    rng, dtype, dims = seeded(str(tensor.id)), tensor.desc.dtype, tensor.shape
    if not dtype.is_float:
        return np.asarray(rng.integers(-4 * dtype.startswith("s"), 2 if dtype == "boolean" else 5, dims))
    if role in ("variance", "scales", "probability") or (op.kind, role) in _POSITIVE:
        return np.asarray(rng.uniform(0.25, 1, dims))
    return np.asarray(rng.standard_normal(dims, np.float32) / math.sqrt(_terms(op, dims) if role == "weights" else 1))


def _terms(op: Op, dims: tuple[int, ...]) -> int:
    """How many of the weights meet in one sum."""
    if op.kind == "MatMul":
        return dims[-1 if op.attrs["transpose_b"] or len(dims) == 1 else -2] or 1
    return math.prod(dims[1:] if op.attrs.get("weights_format", "").endswith("X") else dims[:-1]) or 1
