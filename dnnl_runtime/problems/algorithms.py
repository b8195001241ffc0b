"""The eltwise and binary algorithms, which serve as primitives and as post-ops."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from dnnl_runtime.errors import InvalidArguments, check, choose

# The default alpha and beta of each algorithm, which give its usual form. None marks a required parameter.
_DEFAULTS: dict[str, tuple[float | None, float | None]] = {
    "abs": (0, 0),
    "ceil": (0, 0),
    "clip": (None, None),
    "clip_v2": (None, None),
    "cos": (0, 0),
    "elu": (1, 0),
    "erf": (0, 0),
    "exp": (0, 0),
    "expm1": (0, 0),
    "floor": (0, 0),
    "gelu_erf": (0, 0),
    "gelu_tanh": (0, 0),
    "hardsigmoid": (1 / 6, 1 / 2),
    "hardswish": (1 / 6, 1 / 2),
    "linear": (1, 0),
    "log": (0, 0),
    "log1p": (0, 0),
    "logistic": (0, 0),
    "mish": (0, 0),
    "pow": (1, None),
    "relu": (0, 0),
    "round": (0, 0),
    "sign": (0, 0),
    "sin": (0, 0),
    "soft_relu": (1, 0),
    "sqrt": (0, 0),
    "square": (0, 0),
    "swish": (1, 0),
    "tanh": (0, 0),
    "trunc": (0, 0),
}
ELTWISE_ALGORITHMS = tuple(_DEFAULTS)
USE_DST = "_use_dst_for_bwd"
USE_DST_ALGORITHMS = ("clip_v2", "elu", "exp", "logistic", "relu", "sqrt", "tanh")
INTEGER_ALGORITHMS = (
    *("abs", "ceil", "clip", "clip_v2", "floor", "linear", "pow", "relu", "round", "sign", "square", "trunc"),
)
"""The eltwise algorithms that accept integers. They are exact if alpha and beta are whole numbers."""
WHOLE_DIVISIONS = ("fmod", "mod", "trunc_div")
"""On integers these algorithms are exact, and give 0 if the divisor is 0."""
COMPARISONS = ("ge", "gt", "le", "lt", "eq", "ne")
BINARY_ALGORITHMS = ("add", "sub", "mul", "div", "min", "max", *COMPARISONS, "pow", *WHOLE_DIVISIONS)
BITWISE_ALGORITHMS = ("and", "or", "xor", "shift_left", "shift_right")
"""Further algorithms of the binary primitive, for tensors of one integer type. They cannot be post-ops."""


def as_f64(what: str, value: Any) -> float:
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    check(not math.isnan(number), f"{what} is {value!r}, expected a number")
    return number + 0.0  # Turn -0.0 into 0.0. The two are equal as cache keys, so they must behave alike.


def as_f32(what: str, value: Any) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(as_f64(what, value))) + 0.0


def as_exact(what: str, value: Any) -> float:
    """As `as_f64`, but a value of s64 or u64 that f64 cannot hold stays an int."""
    number = as_f64(what, value)
    is_whole = isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**64
    return int(value) if is_whole and int(value) != number else number


def uses_dst(algorithm: object) -> bool:
    """Whether the algorithm's name ends in "_use_dst_for_bwd", so that its backward pass reads dst and not src."""
    return isinstance(algorithm, str) and algorithm.strip().lower().endswith(USE_DST)


def eltwise_parameters(algorithm: str, alpha: float | None, beta: float | None) -> tuple[str, float, float]:
    name = algorithm.strip().lower().removesuffix(USE_DST) if uses_dst(algorithm) else algorithm
    algorithm = choose("eltwise algorithm", name, ELTWISE_ALGORITHMS, "eltwise_")
    usual_alpha, usual_beta = _DEFAULTS[algorithm]
    alpha, beta = usual_alpha if alpha is None else alpha, usual_beta if beta is None else beta
    if alpha is None or beta is None:
        raise InvalidArguments(f"eltwise {algorithm} needs {'alpha' if alpha is None else 'beta'}")
    alpha, beta = as_exact("alpha", alpha), as_exact("beta", beta)
    if algorithm.startswith("clip"):
        check(alpha <= beta, f"{algorithm} needs alpha <= beta, got alpha {alpha} and beta {beta}")
    check(alpha or algorithm != "soft_relu", "soft_relu divides by alpha, which is 0; the usual softplus has alpha 1")
    return algorithm, alpha, beta


def binary_algorithm(algorithm: str, *, or_bitwise: bool = False) -> str:
    return choose("binary algorithm", algorithm, BINARY_ALGORITHMS + BITWISE_ALGORITHMS * or_bitwise, "binary_")
