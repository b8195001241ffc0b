"""Rounding a problem's parameters to the type in which it is computed."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar

from dnnl_runtime.layout import DataType
from dnnl_runtime.problems.algorithms import as_f32, as_f64, eltwise_parameters
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.post_ops import EltwiseOp, SumOp
from dnnl_runtime.problems.rnn import CellActivation

P = TypeVar("P", bound=Problem)


def with_rounded_parameters(problem: P, dtype: DataType) -> P:
    """Round alpha, epsilon and the like to f32 or f64. A pad's `value` is left alone, as it has the data's type."""
    convert = as_f32 if dtype == "f32" else as_f64

    def rounded(name: str, value: Any) -> Any:
        match value:
            case EltwiseOp():
                alpha, beta = convert("alpha", value.alpha), convert("beta", value.beta)
                return EltwiseOp(*eltwise_parameters(value.algorithm, alpha, beta))
            case SumOp():
                return dataclasses.replace(value, scale=convert("scale", value.scale))
            case CellActivation():
                return value._replace(alpha=convert("alpha", value.alpha), beta=convert("beta", value.beta))
            case tuple() if type(value) is tuple:
                return tuple(rounded(name, each) for each in value)
        return convert(name, value) if isinstance(value, float) and name != "value" else value

    fields = {field.name: getattr(problem, field.name) for field in dataclasses.fields(problem)}
    changes = {name: new for name, old in fields.items() if (new := rounded(name, old)) is not old and new != old}
    if (post_ops := rounded("post_ops", problem.attrs.post_ops)) != problem.attrs.post_ops:
        changes["attrs"] = dataclasses.replace(problem.attrs, post_ops=post_ops)
    return problem.replace(**changes) if changes else problem
