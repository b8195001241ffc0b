"""Activations and other elementwise functions."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from dnnl_runtime.graph.building.algebra import absolute, relu, where
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.torch.aten.numbers import cast, combine, on_rounded
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

_LINEAR_SOFTPLUS = 20  # Above this, softplus(x) equals x in f32.
_OF_FLOATS: dict[str, str] = {
    **{kind.lower(): kind for kind in ("Erf", "Exp", "Expm1", "Log", "Log1p", "Mish", "Sigmoid")},
    **{kind.lower(): kind for kind in ("HardSwish", "Reciprocal", "Sqrt", "Tanh")},
    "silu": "Swish",
}
_ROUNDINGS = {"ceil": "Ceil", "floor": "Floor", "round.default": "Round", "trunc": "Trunc"}
# These must see rounded operands: rounding a large angle changes the result completely.
_WAVES = {"cos": "Cos", "sin": "Sin"}


def _function(kind: str, call: AtenCall, x: Traced, **attrs: Any) -> Traced:
    require(call.dtype.is_float, f"its result is {call.dtype}")
    return op(kind, cast(x, call.dtype), **attrs)


def _of_rounded(kind: str, call: AtenCall, x: Traced) -> Traced:
    return on_rounded(kind, call.dtype, x) if call.dtype.is_float else x


@converts("sign", "sgn")
def _sign(call: AtenCall, x: Traced) -> Traced:
    """Compute the sign by comparisons. PyTorch gives 0 for NaN, and the graph's `Sign` does not."""
    return combine("Subtract", x > 0, x < 0, call.dtype)


@converts("rsqrt")
def _rsqrt(call: AtenCall, x: Traced) -> Traced:
    return op("Reciprocal", _function("Sqrt", call, x))


@converts("gelu")
def _gelu(call: AtenCall, x: Traced, approximate: str) -> Traced:
    return _function("GELU", call, x, mode="gelu_tanh" if approximate == "tanh" else "gelu_erf")


@converts("leaky_relu")
def _leaky_relu(call: AtenCall, x: Traced, slope: float) -> Traced:
    if slope == 0:  # The graph would treat this as ReLU, but PyTorch gives NaN for -inf * 0.
        return where(x > 0, x, x * 0)
    return _function("LeakyReLU", call, x, alpha=slope)


@converts("elu")
def _elu(call: AtenCall, x: Traced, alpha: float, scale: float, input_scale: float) -> Traced:
    require(input_scale == 1, "it scales its input")
    require(math.isfinite(alpha), f"alpha is {alpha}")
    y = _function("Elu", call, x, alpha=alpha)
    return y if scale == 1 else combine("Multiply", y, scale, call.dtype)


@converts("softplus")
def _softplus(call: AtenCall, x: Traced, beta: float, threshold: float) -> Traced:
    require(threshold >= _LINEAR_SOFTPLUS and beta, f"beta is {beta} and the threshold {threshold}")
    return _function("SoftPlus", call, x, beta=beta)


@converts("log_sigmoid_forward")
def _log_sigmoid(call: AtenCall, x: Traced) -> list[Traced]:
    """Return the result and exp(-|x|), which PyTorch keeps for its backward pass."""
    require(x.dtype.is_float, f"it takes {x.dtype}")
    return call.as_results([log_sigmoid(x.widened()), (-absolute(x)).apply("Exp")])


def log_sigmoid(x: Traced) -> Traced:
    return x.apply("Minimum", 0) - (-absolute(x)).apply("Exp").apply("Log1p")


for name, kind in _OF_FLOATS.items():
    converts(name)(partial(_function, kind))
for name, kind in (_ROUNDINGS | _WAVES).items():
    converts(name)(partial(_of_rounded, kind))
converts("relu")(lambda call, x: relu(x))
converts("abs")(lambda call, x: absolute(x))
converts("neg")(lambda call, x: -x)
converts("isnan")(lambda call, x: x.differs(x))
converts("hardsigmoid")(partial(_function, "HardSigmoid", alpha=1 / 6, beta=1 / 2))
