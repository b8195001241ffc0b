"""Seeded inputs for a stored graph, which holds no values."""

from __future__ import annotations

import math

import numpy as np

from dnnl_runtime.graph import LogicalTensor, Op
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.schemas import SCHEMAS
from dnnl_runtime.testing.data import Array, seeded

CONVERSIONS = ("Dequantize", "DynamicDequantize", "Quantize", "Reorder", "TypeCast")
_POSITIVE = {("Divide", "src_1"), ("Log", "src"), ("Pow", "src"), ("Reciprocal", "src"), ("Sqrt", "src")}


def role_of(dag: Dag, tensor: LogicalTensor) -> tuple[Op, str]:
    """Return the first op that reads an input, looking through conversions, and that op's name for the input."""
    while True:
        op = dag.consumers(tensor)[0]
        names, position = SCHEMAS[op.kind].inputs, [each.id for each in op.inputs].index(tensor.id)
        if position or op.kind not in CONVERSIONS or not dag.consumers(op.outputs[0]):
            return op, names[position] if names else "src"
        tensor = op.outputs[0]


def seeded_inputs(dag: Dag) -> dict[int, Array]:
    return {each.id: _values(dag, each).astype(each.desc.dtype.numpy) for each in dag.inputs}


def _values(dag: Dag, tensor: LogicalTensor) -> Array:
    """Return random values that lie in the domain of the op that reads them, and that keep sums near 1."""
    rng, dtype, dims = seeded(str(tensor.id)), tensor.desc.dtype, tensor.shape
    if dtype == "boolean":
        return np.asarray(rng.integers(0, 2, dims))
    if not dtype.is_float:
        # Stay near the zero point. Larger values would give sums too large for 16-bit floats to resolve.
        zero_points, (lowest, highest) = dag.consumers(tensor)[0].attrs.get("zps") or (0,), dtype.bounds
        centre = min(max(zero_points[0], lowest), highest)
        return np.asarray(rng.integers(max(centre - 4, lowest), min(centre + 4, highest) + 1, dims))
    op, role = role_of(dag, tensor)
    if role in ("variance", "scales", "probability") or (op.kind, role) in _POSITIVE:
        return np.asarray(rng.uniform(0.25, 1, dims))
    if (op.kind, role) == ("Subtract", "src_1") and any(each.kind == "Exp" for each in dag.successors(op)):
        # This input is a softmax's saved log-sum-exp. Without the log of the row length, the gradients overflow f16.
        return np.asarray(math.log(max((1, *op.outputs[0].shape[-1:]))) + rng.uniform(0, 1, dims))
    return np.asarray(rng.standard_normal(dims, np.float32) / math.sqrt(_terms(op, dims) if role == "weights" else 1))


def _terms(op: Op, dims: tuple[int, ...]) -> int:
    """Return the number of weights that contribute to one output element."""
    if op.kind == "MatMul":
        return dims[-1 if op.attrs["transpose_b"] or len(dims) == 1 else -2] or 1
    return math.prod(dims[1:] if op.attrs.get("weights_format", "").endswith("X") else dims[:-1]) or 1
