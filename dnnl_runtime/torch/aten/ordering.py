"""Ops that rank or accumulate elements along an axis. Ties go to the first element."""

from __future__ import annotations

from functools import partial
from typing import Any

from dnnl_runtime.graph.building.traced import Traced, op, op_with_outputs
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.numbers import cast
from dnnl_runtime.torch.aten.statistics import reduction, with_an_axis
from dnnl_runtime.torch.aten.table import AtenCall, converts, require


def _position(name: str, call: AtenCall, x: Traced, axis: int | None, *_: Any) -> Traced:
    require(x.dtype != "boolean", "eager mode refuses booleans")
    return _first(name, x.reshape((x.size,)) if axis is None else x, axis or 0).reshape(call.dims)


def _extreme(name: str, call: AtenCall, x: Traced, axis: int, *_: Any) -> list[Traced]:
    values = reduction(f"Reduce{name}", call, x, axis)
    return [values, _first(name, x, axis).reshape(call.dims)] if 1 in call.used else [values]


def _first(name: str, x: Traced, axis: int) -> Traced:
    """Find the first maximum or minimum. In PyTorch NaN wins both; in the graph it is only the largest value."""
    x = with_an_axis(x.to(DataType.u8) if x.dtype == "boolean" else x)
    if name == "Min" and x.dtype.is_float:
        return op("ArgMax", -x, axis=axis)
    return op(f"Arg{name}", x, axis=axis)


@converts("sort.default", "sort.stable")
def _sort(call: AtenCall, x: Traced, *rest: Any) -> list[Traced]:
    *_, axis, is_descending = rest
    attrs = {"axis": axis, "descending": is_descending}
    return call.as_results(op_with_outputs(2, "Sort", [with_an_axis(x)], attrs))


@converts("topk")
def _top_k(call: AtenCall, x: Traced, count: int, axis: int, is_largest: bool, is_sorted: bool) -> list[Traced]:
    require(x.dtype != "boolean", "eager mode refuses booleans")
    attrs = {"k": count, "axis": axis, "largest": is_largest}
    return call.as_results(op_with_outputs(2, "TopK", [with_an_axis(x)], attrs))


def _running(kind: str, call: AtenCall, x: Traced, axis: int, *_: Any) -> Traced:
    """Compute a cumulative sum or product, accumulating in a wider type as PyTorch does."""
    require(call.dtype != "boolean", "eager mode refuses booleans")
    wide = DataType.s64 if not call.dtype.is_float else DataType.f64 if call.dtype == "f32" else DataType.f32
    return cast(op(kind, with_an_axis(cast(x, call.dtype).to(wide)), axis=axis), call.dtype).reshape(x.shape)


for name in ("Max", "Min"):
    converts(f"arg{name.lower()}")(partial(_position, name))
    converts(f"{name.lower()}.dim")(partial(_extreme, name))
converts("cumsum.default")(partial(_running, "CumSum"))
converts("cumprod.default")(partial(_running, "CumProd"))
