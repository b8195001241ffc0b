"""Checking a graph: the wider graph that the reference runs, and the tolerance for comparing their outputs."""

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
    """Return the graph for the reference, in which 8-bit float outputs and 16-bit results of arithmetic are f32.

    A reference that rounded after each op would often be less accurate than a fused kernel. Conversions between ops
    keep their types, since rounding is their purpose.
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
        # Allow quantized outputs to differ by 1. Scales such as 0.1 put many values on a rounding tie.
        found, want[name] = got[name].astype(float), want[name].astype(float)
        got[name] = np.where(np.abs(found - want[name]) <= 1, want[name], found)
    for name in (output_name(tensor.id) for tensor in _f8_outputs(dag)):
        want[name] = np.clip(wide[name], *limits(DataType.of(got[name].dtype)))  # A conversion saturates.
        got[name] = _before_rounding(got[name], want[name])
    return testing.check_outputs(got, want, _norm(dag, fpmath))


def _before_rounding(rounded: Array, truth: Array) -> Array:
    """Replace each element by the number nearest to `truth` that would round to it.

    One step of an 8-bit float is far larger than the tolerance, and near a tie a tiny error can change the rounding.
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
    """Return the tolerance. A fused kernel may skip an intermediate rounding, and a quantized value may be 1 off."""
    written = {tensor.desc.dtype for op in dag.ops for tensor in op.outputs}
    epsilons = [FPMATH_EPSILON.get(dtype, 0.0) for dtype in written]
    is_quantized = any(_is_read(dag, tensor) for tensor in _quantized(dag))
    return max(NETWORK_NORM, 2 * max(FPMATH_EPSILON[fpmath], _QUANTIZED_EPSILON * is_quantized, *epsilons))
