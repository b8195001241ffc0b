"""Lowering of the ops that work along one axis. Each becomes one primitive."""

from __future__ import annotations

from typing import Any

from dnnl_runtime import api
from dnnl_runtime.graph.definition.logical_tensor import known_dtype
from dnnl_runtime.graph.lowering.kinds.movement import as_indices
from dnnl_runtime.graph.lowering.requests import Request
from dnnl_runtime.graph.lowering.site import Lowering, Site
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import dense, replaced
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same
from dnnl_runtime.layout import RUNTIME_DIM, DataType


def _arg_reduction(site: Site) -> BufferView:
    (src,), algorithm = site.inputs, "max" if site.op.kind == "ArgMax" else "min"
    axis = site.attrs["axis"] % src.ndims
    dst = {"dst": dense(replaced(src.dims, axis, 1), _position_type(site.dtype))}
    return site.call(api.arg_reduction, {"src": src}, dst, algorithm=algorithm, axis=axis, last=site.attrs["last"])[0]


def _top_k(site: Site) -> list[BufferView]:
    (src,), axis = site.inputs, site.attrs["axis"]
    largest, count = site.attrs["descending" if site.op.kind == "Sort" else "largest"], site.dims[axis]
    k = None if same(count, src.dims[axis]) else RUNTIME_DIM if is_symbolic(count) else count
    positions = dense(site.dims, _position_type(known_dtype(site.op.outputs[1])))
    outputs = {"dst": dense(site.dims, src.dtype), "indices": positions}
    return site.call(api.top_k, {"src": src}, outputs, k=k, axis=axis, largest=largest)


def _scan(site: Site) -> BufferView:
    algorithm, dst = "sum" if site.op.kind == "CumSum" else "mul", dense(site.dims, site.dtype)
    return site.call(api.scan, {"src": site.inputs[0]}, {"dst": dst}, algorithm=algorithm, **site.attrs)[0]


def _scatter(site: Site) -> BufferView:
    src, indices, updates = site.inputs
    dtype = site.dtype
    if dtype.bits < 8 and site.attrs["algorithm"] == "replace":  # Two updates could race for one byte.
        dtype = DataType.f16 if dtype.is_float else DataType.s8
    inputs = {"src": site.cast(src, dtype), "indices": as_indices(site, indices), "updates": site.cast(updates, dtype)}
    return site.call(api.scatter, inputs, {"dst": dense(site.dims, dtype)}, **site.attrs)[0]


def _overwrite(site: Site) -> BufferView:
    """Scatter into the existing contents of an output, viewed with the shape and axis order in the attributes."""
    indices, updates = site.inputs
    inputs = {"indices": as_indices(site, indices), "updates": site.cast(updates, site.dtype)}
    outputs = {"dst": dense(site.attrs["shape"], site.dtype, site.attrs["order"])}
    keywords = {"src": None, "axis": site.attrs["axis"], "distinct": site.attrs["distinct"]}
    fields: dict[str, Any] = {"inputs": inputs, "outputs": outputs, "keywords": keywords}
    request = Request(name=site.name, ops=(site.op,), function=api.scatter, **fields)
    return BufferView(site.builder.run_as_told(request, once=False)[1]["dst"].buffer, dense(site.dims, site.dtype))


def _position_type(wanted: DataType) -> DataType:
    return DataType.s32 if wanted == "s32" else DataType.s64


LOWERINGS: dict[str, Lowering] = {
    "ArgMax": _arg_reduction,
    "ArgMin": _arg_reduction,
    "CumProd": _scan,
    "CumSum": _scan,
    "Overwrite": _overwrite,
    "Scatter": _scatter,
    "Sort": _top_k,
    "TopK": _top_k,
}
