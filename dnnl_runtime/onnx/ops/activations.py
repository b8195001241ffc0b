"""Activations and other elementwise functions."""

from __future__ import annotations

import math

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.building.algebra import relu, where
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.integers import widest

_KINDS = {
    **{kind: kind for kind in ("Ceil", "Cos", "Erf", "Exp", "Expm1", "Floor", "Log1p", "Reciprocal", "Round")},
    **{kind: kind for kind in ("Sin", "Sqrt", "Elu", "HardSigmoid", "HardSwish", "Mish", "Sigmoid", "Swish", "Tanh")},
    "LeakyRelu": "LeakyReLU",
    "Softplus": "SoftPlus",
}


@converts(*_KINDS)
def _with_a_graph_op(call: Call, x: Traced) -> Traced:
    """Convert an op that maps to one graph op, whose attributes have the same names."""
    if not x.dtype.is_float:
        raise Unimplemented(f"it is not supported for {x.dtype}")
    return x.apply(_KINDS[call.node.op_type], **call.node.attrs)


@converts("Relu")
def _relu(call: Call, x: Traced) -> Traced:
    return relu(x)


@converts("PRelu")
def _prelu(call: Call, x: Traced, slope: Traced) -> Traced:
    if not x.dtype.is_float or not x.rank:
        return where(x < 0, x * slope, x)
    return x.apply("PReLU", slope, per_channel_broadcast=False)


@converts("Gelu")
def _gelu(call: Call, x: Traced) -> Traced:
    return x.apply("GELU", mode="gelu_tanh" if call.choice("approximate", "none", "tanh") == "tanh" else "gelu_erf")


@converts("Selu")
def _selu(call: Call, x: Traced) -> Traced:
    return (x.widened().apply("Elu", alpha=call["alpha"]) * float(call["gamma"])).to(x.dtype)


@converts("Celu")
def _celu(call: Call, x: Traced) -> Traced:
    wide = x.widened()
    return where(wide > 0, wide, (wide / call["alpha"]).apply("Expm1") * call["alpha"]).to(x.dtype)


@converts("ThresholdedRelu")
def _thresholded_relu(call: Call, x: Traced) -> Traced:
    return where(x.widened() > call["alpha"], x, 0)


@converts("Shrink")
def _shrink(call: Call, x: Traced) -> Traced:
    threshold, bias = call["lambd"], call["bias"]
    if x.dtype.is_float:
        wide = x.widened()
        return where(wide < -threshold, wide + bias, where(wide > threshold, wide - bias, 0)).to(x.dtype)
    check(math.isfinite(threshold + bias), f"lambd is {threshold} and bias {bias}, expected finite numbers")
    wide, bound = widest(x), math.floor(threshold)
    return where(wide < -bound, _cut_sum(wide, bias), where(wide > bound, _cut_sum(wide, -bias), 0)).wrapped(x.dtype)


def _cut_sum(integers: Traced, addend: float) -> Traced:
    """Add a float to integers and truncate toward zero, without converting the integers to floats."""
    step = math.floor(addend)
    lower = integers + step if step >= 0 else integers - abs(step)
    return where(integers < -step, lower + 1, lower) if addend % 1 else lower


@converts("Softsign")
def _softsign(call: Call, x: Traced) -> Traced:
    wide = x.widened()
    return (wide / (wide.apply("Abs") + 1)).to(x.dtype)
