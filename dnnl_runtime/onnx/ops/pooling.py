"""Pooling."""

from __future__ import annotations

from typing import Any

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import euclidean_norm, reduce
from dnnl_runtime.graph.building.layers import average_pool, window_sums
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.definition.schemas.windows import sliding_axes
from dnnl_runtime.onnx.call import Call, converts
from dnnl_runtime.onnx.ops.convolutions import window


def _pooling_attrs(call: Call, x: Traced) -> dict[str, Any]:
    attrs = window(call, x)
    # With auto_pad, the standard's formulas give the same size in either mode.
    rounding = "ceil" if call["ceil_mode"] and attrs["auto_pad"] == "None" else "floor"
    return {**attrs, "kernel": call["kernel_shape"], "rounding_type": rounding}


@converts("MaxPool")
def _max_pool(call: Call, x: Traced) -> Traced:
    return op("MaxPool", x, **_pooling_attrs(call, x))


@converts("AveragePool")
def _average_pool(call: Call, x: Traced) -> Traced:
    return average_pool(x, bool(call["count_include_pad"]), **_pooling_attrs(call, x))


@converts("LpPool")
def _lp_pool(call: Call, x: Traced) -> Traced:
    attrs = _pooling_attrs(call, x)
    axes = sliding_axes(attrs, x.shape[2:], tuple(attrs["kernel"]))
    return window_sums(_powers(call, x), axes).apply("Power", 1 / call["p"]).to(x.dtype)


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(call: Call, x: Traced) -> Traced:
    return reduce("Max" if call.node.op_type == "GlobalMaxPool" else "Mean", x, range(2, x.rank), keep=True)


@converts("GlobalLpPool")
def _global_lp_pool(call: Call, x: Traced) -> Traced:
    if call["p"] == 2:
        return euclidean_norm(x, range(2, x.rank))
    return reduce("Sum", _powers(call, x), range(2, x.rank), keep=True).apply("Power", 1 / call["p"]).to(x.dtype)


def _powers(call: Call, x: Traced) -> Traced:
    check(call["p"] > 0, f"p is {call['p']}, expected 1 or more")
    return x.widened().apply("Abs").apply("Power", call["p"])
