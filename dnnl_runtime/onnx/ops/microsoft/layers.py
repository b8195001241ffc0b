"""Matmuls, convolutions, norms and activations that ONNX Runtime's optimiser has fused with their neighbours."""

from __future__ import annotations

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.graph.building.algebra import move_axis, swap_axes
from dnnl_runtime.graph.building.layers import layer_norm, matmul
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.graph.definition.schemas.elementwise import check_broadcasts
from dnnl_runtime.onnx.call import Call, Results, converts

_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
"""The activations that can be fused, with the names of their parameters."""


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def _gelu(call: Call, x: Traced, bias: Traced | None = None) -> Traced:
    mode = "gelu_tanh" if call.node.op_type.endswith("FastGelu") else "gelu_erf"
    return _plus(x, bias).apply("GELU", mode=mode)


@converts("com.microsoft.QuickGelu")
def _quick_gelu(call: Call, x: Traced) -> Traced:
    return x.apply("Swish", alpha=call["alpha"])


@converts("SimplifiedLayerNormalization")
def _simplified_layer_norm(call: Call, x: Traced, scale: Traced) -> Traced:
    return call.convert("RMSNormalization", x, scale)


@converts("com.microsoft.SkipLayerNormalization")
def _skip_layer_norm(
    call: Call, x: Traced, skip: Traced, gamma: Traced, beta: Traced | None = None, bias: Traced | None = None
) -> Results:
    total = _plus(_plus(x, bias), skip)
    return layer_norm(total, x.rank - 1, gamma, beta, call["epsilon"]), None, None, total


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_rms_norm(call: Call, x: Traced, skip: Traced, gamma: Traced, bias: Traced | None = None) -> Results:
    total = _plus(_plus(x, bias), skip)
    return call.convert("RMSNormalization", total, gamma, axis=-1), None, None, total


@converts("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def _fused_matmul(call: Call, a: Traced, b: Traced) -> Traced:
    def oriented(x: Traced, side: str) -> Traced:
        if call[f"transBatch{side}"]:
            check(a.rank == b.rank > 2, f"transBatch{side} needs batches on both sides, got {a.shape} and {b.shape}")
            x = move_axis(x, 0, x.rank - 2)
        return swap_axes(x) if call[f"trans{side}"] and x.rank > 1 else x

    factors = oriented(a, "A"), oriented(b, "B")
    if call["alpha"] == 1:
        return matmul(*factors)
    return (matmul(*factors, dtype=a.wide_dtype) * float(call["alpha"])).to(a.dtype)


@converts("com.microsoft.FusedConv")
def _fused_conv(
    call: Call, x: Traced, weights: Traced, bias: Traced | None = None, addend: Traced | None = None
) -> Traced:
    parameters = dict(zip(_parameter_names(call), call["activation_params"] or (), strict=False))
    return _activated(call, _plus(call.convert("Conv", x, weights, bias), addend), parameters)


@converts("com.microsoft.FusedGemm")
def _fused_gemm(call: Call, a: Traced, b: Traced, c: Traced | None = None) -> Traced:
    parameters = {name: call[f"activation_{name}"] for name in _parameter_names(call)}
    return _activated(call, call.convert("Gemm", a, b, c), parameters)


def _plus(x: Traced, addend: Traced | None) -> Traced:
    if not addend:
        return x
    check_broadcasts("an addend", addend.shape, x.shape)
    return x + addend


def _parameter_names(call: Call) -> tuple[str, ...]:
    if call["activation"] and call["activation"] not in _ACTIVATIONS:
        raise Unimplemented(f"the activation {call['activation']!r} is not supported")
    return _ACTIVATIONS.get(call["activation"], ())


def _activated(call: Call, x: Traced, parameters: dict[str, float]) -> Traced:
    for name in _parameter_names(call):
        check(parameters.get(name) is not None, f"the activation {call['activation']} lacks its parameter {name}")
    return call.with_attrs(parameters).convert(call["activation"], x) if call["activation"] else x
