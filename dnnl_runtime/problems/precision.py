"""In which numbers a problem is computed, and how much of its parameters those keep. See "Types" in the manual."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar

from dnnl_runtime.layout import DataType
from dnnl_runtime.problems.algorithms import COMPARISONS, as_f32, as_f64, eltwise_parameters
from dnnl_runtime.problems.post_ops import BinaryOp, EltwiseOp, ExpressionOp, SumOp

if TYPE_CHECKING:
    from dnnl_runtime.problems.base import Problem

P = TypeVar("P", bound="Problem")

_NOT_NUMBERS = ("indices", "workspace", "src2", "[rows]", "[columns]", "[pointers]")
_ALWAYS_REAL = ("attention", "rnn")  # Their integers stand for small real numbers.


def keeps_integers(problem: Problem) -> bool:
    attrs, result = problem.attrs, problem.result.dtype
    if result.is_float or attrs.scales or problem.kind in _ALWAYS_REAL:
        return False
    inputs = _input_types(problem)
    sources = [dtype for name, dtype in inputs.items() if name in problem.tensors and name != "bias"]
    if any(dtype.is_float for dtype in sources) and not any(map(_is_wide, sources)):
        return False
    if _is_wide(result) or attrs.wrap:
        return True
    if any(dtype.is_float for dtype in inputs.values()):
        return False
    # What f32 rounds is far beyond a narrow result, unless a wide number or a remainder brings it back.
    return any(map(_is_wide, inputs.values())) or any(map(_reads_last_digits, attrs.post_ops))


def real_type(problem: Problem) -> DataType:
    if problem.keeps_integers or any(desc.dtype == "f64" for desc in problem.arguments.values()):
        return DataType.f64
    # These depend on the differences between their inputs, which f32 would lose of large integers.
    compares = problem.kind == "binary" and getattr(problem, "algorithm", "") in COMPARISONS
    centres = problem.kind == "softmax" or problem.kind.endswith("normalization")
    types = [dtype for name, dtype in _input_types(problem).items() if name in problem.tensors]
    needs_digits = centres or (compares and any(dtype.is_float for dtype in types))
    return DataType.f64 if needs_digits and any(map(_is_wide, types)) and not problem.attrs.scales else DataType.f32


def with_rounded_parameters(problem: P, dtype: DataType) -> P:
    """With alpha, epsilon and the like in f32 or f64. A pad's value has the type of its data already."""
    convert = as_f32 if dtype == "f32" else as_f64

    def rounded(name: str, value: Any) -> Any:
        match value:
            case EltwiseOp():
                alpha, beta = convert("alpha", value.alpha), convert("beta", value.beta)
                return EltwiseOp(*eltwise_parameters(value.algorithm, alpha, beta))
            case SumOp():
                return dataclasses.replace(value, scale=convert("scale", value.scale))
            case tuple() if type(value) is tuple:
                return tuple(rounded(name, each) for each in value)
        return convert(name, value) if isinstance(value, float) and name != "value" else value

    fields = {field.name: getattr(problem, field.name) for field in dataclasses.fields(problem)}
    changes = {name: new for name, old in fields.items() if (new := rounded(name, old)) is not old and new != old}
    if (post_ops := rounded("post_ops", problem.attrs.post_ops)) != problem.attrs.post_ops:
        changes["attrs"] = dataclasses.replace(problem.attrs, post_ops=post_ops)
    return problem.replace(**changes) if changes else problem


def _input_types(problem: Problem) -> dict[str, DataType]:
    """Of the inputs whose values reach the result."""
    return {
        name: desc.dtype
        for name, desc in problem.arguments.items()
        if name not in problem.output_names and not name.endswith(_NOT_NUMBERS)
        if not name.startswith(("dropout", "precomputed_reductions"))
    }


def _is_wide(dtype: DataType) -> bool:
    return dtype in ("s32", "s64")


def _reads_last_digits(op: object) -> bool:
    if isinstance(op, ExpressionOp):
        return any(term.dtype in ("s32", "s64", "f64") or term.op.startswith("wrapping_") for term in op.terms)
    if isinstance(op, EltwiseOp):
        return op.algorithm in ("sin", "cos") or (op.algorithm == "linear" and abs(op.beta) > 2**16)
    return isinstance(op, BinaryOp) and op.algorithm in ("fmod", "mod")
