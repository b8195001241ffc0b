"""Tables that map elementwise and reduction op kinds to the algorithms of primitives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dnnl_runtime import post
from dnnl_runtime.graph.definition.logical_tensor import known_dtype
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.base import Attrs
from dnnl_runtime.problems import EltwiseOp

_NAMED_ALIKE = (
    *("Abs", "Ceil", "Cos", "Erf", "Exp", "Expm1", "Floor", "HardSwish", "Log", "Log1p", "Mish", "ReLU", "Round"),
    *("Sign", "Sin", "Sqrt", "Square", "Tanh", "Trunc"),
)


def _plain(algorithm: str) -> Callable[[Attrs], EltwiseOp]:
    return lambda attrs: post.eltwise(algorithm)


UNARY: dict[str, Callable[[Attrs], EltwiseOp]] = {
    **{kind: _plain(kind.lower()) for kind in _NAMED_ALIKE},
    "Clamp": lambda attrs: post.eltwise("clip", attrs["min"], attrs["max"]),
    "Elu": lambda attrs: post.eltwise("elu", attrs["alpha"]),
    "GELU": lambda attrs: post.eltwise(attrs["mode"]),
    "HardSigmoid": lambda attrs: post.eltwise("hardsigmoid", attrs["alpha"], attrs["beta"]),
    "LeakyReLU": lambda attrs: post.eltwise("relu", attrs["alpha"]),
    "Pow": lambda attrs: post.eltwise("pow", 1, attrs["beta"]),
    "Reciprocal": lambda attrs: post.eltwise("pow", 1, -1),
    "Sigmoid": _plain("logistic"),
    "SoftPlus": lambda attrs: post.eltwise("soft_relu", attrs["beta"]),
    "Swish": lambda attrs: post.eltwise("swish", attrs["alpha"]),
}

BITWISE = {
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "ShiftLeft": "shift_left",
    "ShiftRight": "shift_right",
}

BINARY = {
    **BITWISE,
    "Add": "add",
    "BiasAdd": "add",
    "Divide": "div",
    "Equal": "eq",
    "FMod": "fmod",
    "Greater": "gt",
    "GreaterEqual": "ge",
    "Less": "lt",
    "LessEqual": "le",
    "Maximum": "max",
    "Minimum": "min",
    "Mod": "mod",
    "Multiply": "mul",
    "NotEqual": "ne",
    "Power": "pow",
    "SquaredDifference": "sub",  # The difference is squared afterwards.
    "Subtract": "sub",
    "TruncDivide": "trunc_div",
}

REDUCTIONS: dict[str, dict[str, Any]] = {
    "ReduceL1": {"algorithm": "norm_lp_sum", "p": 1},
    "ReduceL2": {"algorithm": "norm_lp_sum", "p": 2},
    "ReduceProd": {"algorithm": "mul"},
    **{f"Reduce{name}": {"algorithm": name.lower()} for name in ("Max", "Mean", "Min", "Sum")},
}

REARRANGEMENTS = "StaticReshape", "StaticTranspose"
"""The views that hold each element of their source exactly once."""
COMMUTATIVE = ("Add", "Maximum", "Minimum", "Multiply", "SquaredDifference")
QUANTIZE = ("Quantize", "DynamicQuantize")
DEQUANTIZE = ("Dequantize", "DynamicDequantize")
NARROW_MATMUL = "NarrowMatMul"
"""A MatMul with integer weights, which only rewriting creates. Its `parameters` attribute names its last inputs."""
FUSED_TYPES = ("f32", "f16", "bf16")  # Post-ops compute in f32, so fusing an integer op would skip its rounding.


def wrapping(op: Op) -> dict[str, bool]:
    """Return `{"wrap": True}` for the op's primitive if the op wraps and has an integer result, and `{}` otherwise."""
    dtype = known_dtype(op.outputs[0])
    return {"wrap": True} if op.attrs.get("wrap") and not dtype.is_float and dtype != "boolean" else {}
