"""Functions of one element."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from dnnl_runtime.torch.aten.arithmetic import negate
from dnnl_runtime.torch.aten.builder import Builder, Tensor
from dnnl_runtime.torch.aten.numbers import cast, combine, unfused
from dnnl_runtime.torch.aten.table import converts, require

_LINEAR_SOFTPLUS = 20  # From here on, softplus is its argument in f32.
_OF_FLOATS: dict[str, str] = {
    **{kind.lower(): kind for kind in ("Erf", "Exp", "Expm1", "Log", "Log1p", "Mish", "Sigmoid")},
    **{kind.lower(): kind for kind in ("HardSwish", "Reciprocal", "Sqrt", "Tanh")},
    "silu": "Swish",
}
_ROUNDINGS = {"ceil": "Ceil", "floor": "Floor", "round.default": "Round", "trunc": "Trunc"}


def _function(kind: str, b: Builder, x: Tensor, **attrs: Any) -> Tensor:
    require(b.dtype.is_float, f"its result is {b.dtype}")
    return b.op(kind, cast(b, x, b.dtype), **attrs)


def _round(kind: str, b: Builder, x: Tensor) -> Tensor:
    return unfused(kind, b, x) if b.dtype.is_float else x


@converts("relu")
def _relu(b: Builder, x: Tensor) -> Tensor:
    return b.op("ReLU", x) if b.dtype.is_float else combine(b, "Maximum", x, 0, b.dtype)


@converts("abs")
def _abs(b: Builder, x: Tensor) -> Tensor:
    if b.dtype.is_float:
        return b.op("Abs", x)
    return x if b.bounds(x)[0] >= 0 else b.op("Maximum", x, negate(b, x))


@converts("sign", "sgn")
def _sign(b: Builder, x: Tensor) -> Tensor:
    """Not the graph's `Sign`, since PyTorch gives 0 for NaN."""
    zero = b.constant(0, b.dtype)
    return combine(b, "Subtract", b.op("Greater", x, zero), b.op("Less", x, zero), b.dtype)


@converts("rsqrt")
def _rsqrt(b: Builder, x: Tensor) -> Tensor:
    return b.op("Reciprocal", _function("Sqrt", b, x))


@converts("gelu")
def _gelu(b: Builder, x: Tensor, approximate: str) -> Tensor:
    return _function("GELU", b, x, mode="gelu_tanh" if approximate == "tanh" else "gelu_erf")


@converts("leaky_relu")
def _leaky_relu(b: Builder, x: Tensor, slope: float) -> Tensor:
    if slope == 0:  # The graph would take it for ReLU, but PyTorch's product of -inf and 0 is NaN.
        return b.op("Select", b.op("Greater", x, b.constant(0, b.dtype)), x, combine(b, "Multiply", x, 0, b.dtype))
    return _function("LeakyReLU", b, x, alpha=slope)


@converts("elu")
def _elu(b: Builder, x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    require(input_scale == 1, "it scales its input")
    require(math.isfinite(alpha), f"alpha is {alpha}")
    y = _function("Elu", b, x, alpha=alpha)
    return y if scale == 1 else combine(b, "Multiply", y, scale, b.dtype)


@converts("softplus")
def _softplus(b: Builder, x: Tensor, beta: float, threshold: float) -> Tensor:
    require(threshold >= _LINEAR_SOFTPLUS and beta, f"beta is {beta} and the threshold {threshold}")
    return _function("SoftPlus", b, x, beta=beta)


@converts("_prelu_kernel")
def _prelu(b: Builder, x: Tensor, slopes: Tensor) -> Tensor:
    return b.op("PReLU", x, slopes, per_channel_broadcast=False, data_format="NCX")


@converts("glu")
def _glu(b: Builder, x: Tensor, axis: int) -> Tensor:
    half = b.dims[axis]
    return b.op("Multiply", b.narrow(x, axis, 0, half), b.op("Sigmoid", b.narrow(x, axis, half, half)))


for name, kind in _OF_FLOATS.items():
    converts(name)(partial(_function, kind))
for name, kind in _ROUNDINGS.items():
    converts(name)(partial(_round, kind))
for kind in ("Cos", "Sin"):  # The rounding of a large angle changes them wholly.
    converts(kind.lower())(partial(unfused, kind))
converts("hardsigmoid")(partial(_function, "HardSigmoid", alpha=1 / 6, beta=1 / 2))
