"""Elementwise ops in the terms of primitives, for use alone or as post-ops."""

from __future__ import annotations

from collections.abc import Callable

from dnnl_runtime import post
from dnnl_runtime.graph.schemas.base import Attrs
from dnnl_runtime.problems import EltwiseOp

UNARY: dict[str, Callable[[Attrs], EltwiseOp]] = {
    "Abs": lambda attrs: post.eltwise("abs"),
    "Clamp": lambda attrs: post.eltwise("clip", attrs["min"], attrs["max"]),
    "Elu": lambda attrs: post.eltwise("elu", attrs["alpha"]),
    "Exp": lambda attrs: post.eltwise("exp"),
    "GELU": lambda attrs: post.eltwise(attrs["mode"]),
    "HardSigmoid": lambda attrs: post.eltwise("hardsigmoid", attrs["alpha"], attrs["beta"]),
    "HardSwish": lambda attrs: post.eltwise("hardswish"),
    "LeakyReLU": lambda attrs: post.eltwise("relu", attrs["alpha"]),
    "Log": lambda attrs: post.eltwise("log"),
    "Mish": lambda attrs: post.eltwise("mish"),
    "Pow": lambda attrs: post.eltwise("pow", 1, attrs["beta"]),
    "Reciprocal": lambda attrs: post.eltwise("pow", 1, -1),
    "ReLU": lambda attrs: post.eltwise("relu"),
    "Round": lambda attrs: post.eltwise("round"),
    "Sigmoid": lambda attrs: post.eltwise("logistic"),
    "SoftPlus": lambda attrs: post.eltwise("soft_relu", attrs["beta"]),
    "Sqrt": lambda attrs: post.eltwise("sqrt"),
    "Square": lambda attrs: post.eltwise("square"),
    "Tanh": lambda attrs: post.eltwise("tanh"),
}

BINARY = {
    "Add": "add",
    "BiasAdd": "add",
    "Divide": "div",
    "GreaterEqual": "ge",
    "Maximum": "max",
    "Minimum": "min",
    "Multiply": "mul",
    "SquaredDifference": "sub",  # Then squared.
    "Subtract": "sub",
}

COMMUTATIVE = ("Add", "Maximum", "Minimum", "Multiply", "SquaredDifference")
