"""Translation of elementwise ops into the terms of a fused expression."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dnnl_runtime import post
from dnnl_runtime.graph.definition.functions import BINARY, FUSED_TYPES, UNARY, wrapping
from dnnl_runtime.graph.definition.logical_tensor import known_dtype
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import Term
from dnnl_runtime.problems.algorithms import INTEGER_ALGORITHMS

POINTWISE_KINDS = frozenset((*UNARY, *BINARY, "Select", "TypeCast"))
"""The inputs of these ops broadcast as in NumPy, except that the bias of a `BiasAdd` lies along the channels."""


def append_terms(terms: list[Term], op: Op, operands: Sequence[int], dtype: DataType | None = None) -> int:
    """Append the terms that compute an op of the `POINTWISE_KINDS`, and return the index of the result's term.

    `operands` has the index of a term for each input of the op. `dtype` overrides the type of the op's output.
    """

    def append(name: str, sources: Sequence[int], own: DataType, parameter: Any = None) -> int:
        terms.append(Term(name, tuple(sources), own, parameter))
        return len(terms) - 1

    dtype = dtype or known_dtype(op.outputs[0])
    dtypes, prefix = [terms[each].dtype for each in operands], "wrapping_" * bool(wrapping(op))
    if op.kind == "TypeCast":
        return append(f"{prefix}convert", operands, dtype)
    if op.kind == "Select":
        return append("select", (*operands[1:], operands[0]), dtype)
    if op.kind == "SquaredDifference":
        if not any(each.is_float for each in (dtype, *dtypes)):
            return append("binary", [append("binary", operands, DataType.s64, "sub")] * 2, dtype, "mul")
        gap = append("binary", operands, DataType.f64 if "f64" in (dtype, *dtypes) else DataType.f32, "sub")
        return append("eltwise", [gap], dtype, post.eltwise("square"))
    if op.kind in BINARY:
        return append(f"{prefix}binary", operands, dtype, BINARY[op.kind])
    function = UNARY[op.kind](op.attrs)
    if not dtypes[0].is_float and (dtype.is_float or function.algorithm not in INTEGER_ALGORITHMS):
        fits_f32 = dtype in FUSED_TYPES or max(dtypes[0].bits, dtype.bits) <= 8
        operands = [append("convert", operands, DataType.f32 if fits_f32 else DataType.f64)]
    return append("eltwise", operands, dtype, function)
