"""What the reference computes for a graph, and how near to that the graph's outputs must be."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dnnl_runtime import testing
from dnnl_runtime.benchdnn.graph_data import CONVERSIONS
from dnnl_runtime.formula.conversions import limits
from dnnl_runtime.graph import LogicalTensor
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.layout import DataType
from dnnl_runtime.testing.checking import NETWORK_NORM
from dnnl_runtime.testing.data import Array
from dnnl_runtime.testing.tolerances import FPMATH_EPSILON

_QUANTIZED_EPSILON = 2.0**-8


def output_name(id: int) -> str:
    return f"tensor {id}"


def widened(dag: Dag) -> Dag:
    """The graph for the reference, with f32 for 8-bit float outputs and for the 16-bit results of arithmetic.

    A reference that rounded after each op would often be further from the truth than a fused kernel is. Conversions
    between ops keep their types, since rounding is their purpose.
    """
    results = (tensor for op in dag.ops if op.kind not in CONVERSIONS for tensor in op.outputs)
    narrow = [*(tensor for tensor in results if tensor.dtype in ("f16", "bf16")), *_f8_outputs(dag)]
    wide = {tensor.id: tensor.replace(dtype="f32") for tensor in narrow}
    return Dag(op.with_tensors(wide) for op in dag.ops)


def judge(dag: Dag, fpmath: str, outputs: Mapping[str, Array], wide: Mapping[str, Array]) -> testing.Verdict:
    """Compare the graph's outputs with those of the `widened` graph."""
    with np.errstate(over="ignore"):
        got, want = dict(outputs), {name: values.astype(outputs[name].dtype) for name, values in wide.items()}
    for name in got.keys() & {output_name(tensor.id) for tensor in _quantized(dag) if not tensor.desc.dtype.is_float}:
        # They stand for real numbers. Scales such as 0.1 put many on a tie, where the last bit decides.
        found, want[name] = got[name].astype(float), want[name].astype(float)
        got[name] = np.where(np.abs(found - want[name]) <= 1, want[name], found)
    for name in (output_name(tensor.id) for tensor in _f8_outputs(dag)):
        want[name] = np.clip(wide[name], *limits(DataType.of(got[name].dtype)))  # A conversion saturates.
        got[name] = _before_rounding(got[name], want[name])
    return testing.check_outputs(got, want, _norm(dag, fpmath))


def _before_rounding(rounded: Array, truth: Array) -> Array:
    """For each element, the number nearest to the truth among those that round to it.

    A step of an 8-bit float is far larger than the allowed error, and near a tie a tiny error decides the step.
    """
    found, ends = rounded.astype(truth.dtype), np.array(limits(DataType.of(rounded.dtype)), rounded.dtype)
    below, above = ((found + np.nextafter(rounded, end).astype(truth.dtype)) / 2 for end in ends)
    return np.where(np.isnan(truth), found, np.clip(truth, below, above))


def _f8_outputs(dag: Dag) -> list[LogicalTensor]:
    written = (tensor for op in dag.ops for tensor in op.outputs if tensor.dtype in ("f8_e4m3", "f8_e5m2"))
    return [tensor for tensor in written if not _is_read(dag, tensor)]


def _quantized(dag: Dag) -> list[LogicalTensor]:
    return [op.outputs[0] for op in dag.ops if op.kind in ("Quantize", "DynamicQuantize")]


def _is_read(dag: Dag, tensor: LogicalTensor) -> bool:
    return any(op.kind != "End" for op in dag.consumers(tensor))


def _norm(dag: Dag, fpmath: str) -> float:
    """What passes between ops may be rounded or not, and a last bit may decide an integer."""
    written = {tensor.desc.dtype for op in dag.ops for tensor in op.outputs}
    epsilons = [FPMATH_EPSILON.get(dtype, 0.0) for dtype in written]
    is_quantized = any(_is_read(dag, tensor) for tensor in _quantized(dag))
    return max(NETWORK_NORM, 2 * max(FPMATH_EPSILON[fpmath], _QUANTIZED_EPSILON * is_quantized, *epsilons))
