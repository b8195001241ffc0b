"""Scales and zero points as the attributes and arguments of a primitive."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dnnl_runtime.graph.definition.functions import NARROW_MATMUL
from dnnl_runtime.graph.lowering.site import Site, View
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import Quant

_KEPT_TYPES = {"scales": ("f32", "f16", "bf16"), "zero_points": ("s32", "s8", "u8", "f32")}


class Quantized:
    """Collects scales and zero points: `inputs` for the primitive, and `keywords` for its descriptor function."""

    def __init__(self) -> None:
        self.inputs: dict[str, BufferView] = {}
        self.keywords: dict[str, Any] = {}

    def add(self, keyword: str, name: str, tensor: BufferView, values: BufferView, tag: str | None = None) -> None:
        """Add scales or zero points. `values` has the tensor's rank, and along an axis may have one per group."""
        varies = [not same(dim, 1) for dim in values.dims]
        groups = [
            dim // own if each and own else 1 for dim, own, each in zip(tensor.dims, values.dims, varies, strict=True)
        ]
        mask = sum(each << axis for axis, each in enumerate(varies))
        dtype = values.dtype if values.dtype in _KEPT_TYPES[keyword] else "f32" if values.dtype.is_float else None
        self.keywords.setdefault(keyword, {})[name] = Quant(mask, groups if set(groups) - {1} else (), dtype, tag=tag)
        self.inputs[f"{keyword}[{name}]"] = values


def of_product(site: Site, views: Mapping[str, View]) -> Quantized:
    """Collect a product's scales and zero points. `views` map the op's src and weights to the primitive's axes."""
    if site.op.kind == NARROW_MATMUL:
        return _of_narrow_weights(site, views["weights"])
    if site.op.kind.startswith("Integer"):
        parameters = [{"zero_points": each} for each in site.inputs[2:]]
    else:
        parameters = [dict(zip(_KEPT_TYPES, site.quantization(op), strict=False)) for op in site.group.dequantized]
    quantized = Quantized()
    for (name, view), tensor, given in zip(views.items(), site.inputs, parameters, strict=False):
        for keyword, values in given.items():
            quantized.add(keyword, name, view(tensor), view(site.broadcast(values, tensor.dims)).compact())
    return quantized


def _of_narrow_weights(site: Site, view: View) -> Quantized:
    """Collect the parameters of narrow weights. The implementation chooses the layout of per-column constants."""
    quantized, keywords = Quantized(), site.attrs["parameters"]
    for keyword, values in zip(keywords, site.inputs[-len(keywords) :], strict=True):
        values = view(site.cast(values, DataType.s8) if values.dtype.bits == 4 else values)
        tag = "any" if values.is_constant and values.dims[-1] > 1 else None
        quantized.add(keyword, "weights", view(site.inputs[1]), values, tag)
    return quantized
