"""Lowering of convolutions, transposed convolutions and their gradients."""

from __future__ import annotations

from functools import partial
from typing import Any

from dnnl_runtime import api
from dnnl_runtime.graph.definition.schemas.base import inverse, permuted
from dnnl_runtime.graph.definition.schemas.windows import outputs_first, sliding_axes, transposed_axes
from dnnl_runtime.graph.lowering.folding import fold_batch_norm
from dnnl_runtime.graph.lowering.kinds.quantized import of_product
from dnnl_runtime.graph.lowering.kinds.windows import fix_if_padded_by_rule, geometry
from dnnl_runtime.graph.lowering.site import Lowering, Site
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import Dims, unplaced
from dnnl_runtime.graph.sizes.symbols import fixed
from dnnl_runtime.layout import MemoryDesc

_MOST_COLOURS = 4


class _Filter:
    """An op's weights as primitives take them: [(groups,) outputs, inputs, kernel...]."""

    def __init__(self, site: Site, weights: Dims, src: Dims) -> None:
        """`src` has the dims of the forward op's source, in NCX order."""
        self._site, self._src, self._groups = site, src, site.attrs["groups"]
        fixed(src[1:2])
        self.order = outputs_first(site.attrs, len(weights))
        self._oix = oc, ic, *kernel = permuted(fixed(weights), self.order)
        self.is_transposed = site.op.kind.startswith("ConvTranspose")
        # ONNX and PyTorch lay the groups of a transposed convolution along its inputs.
        self._groups_inputs = self._groups > 1 and self.is_transposed and ic == src[1]
        per_group = (oc, ic // self._groups) if self._groups_inputs else (oc // self._groups, ic)
        self.dims = (self._groups, *per_group, *kernel) if self._groups > 1 else self._oix
        self._swap = (1, 0, *range(2, len(self.dims)))

    @property
    def geometry(self) -> dict[str, Any]:
        axes = transposed_axes if self.is_transposed else sliding_axes
        return geometry(self._site, axes(self._site.attrs, self._src[2:], self._oix[2:]))

    def of(self, weights: BufferView) -> BufferView:
        return self.grouped(weights.transposed(self.order))

    def grouped(self, oix: BufferView) -> BufferView:
        if self._groups_inputs:
            return self._site.reshape(oix, permuted(self.dims, self._swap)).transposed(self._swap)
        return self._site.reshape(oix, self.dims)

    def restored(self, weights: BufferView) -> BufferView:
        oix = self._site.reshape(weights.transposed(self._swap) if self._groups_inputs else weights, self._oix)
        return oix.transposed(inverse(self.order))


def _forward(site: Site) -> BufferView:
    group, (src, weights, *others) = site.group, site.inputs
    src = site.as_ncx(src)
    filter = _Filter(site, weights.dims, src.dims)
    inputs = {"weights": weights.transposed(filter.order)}
    if group.bias or (others and site.op.kind != "IntegerConvolution"):
        (inputs["bias"],) = site.parameters(group.bias) if group.bias else others
    if group.norm:
        dims, dtype = inputs["weights"].dims, site.factor_dtype or weights.dtype
        inputs |= zip(("gamma", "beta", "mean", "variance"), site.parameters(group.norm), strict=True)
        folded = {"weights": MemoryDesc(dims, dtype), "bias": MemoryDesc(dims[:1])}
        inputs = site.builder.fold(group.norm, partial(fold_batch_norm, group.norm, dtype), inputs, folded)
    quantized = of_product(site, {"src": site.as_ncx, "weights": filter.of})
    return site.run_ncx(
        api.deconvolution_forward if filter.is_transposed else api.convolution_forward,
        {"src": src, **inputs, "weights": filter.grouped(inputs["weights"]), **quantized.inputs},
        free=("weights", "bias") if _is_read_as_it_lies(site, src) else ("src", "weights", "bias"),
        algorithm=site.attrs.get("algorithm", "auto"),
        **filter.geometry,
        **quantized.keywords,
    )


def _is_read_as_it_lies(site: Site, src: BufferView) -> bool:
    """Whether src keeps its layout. A few colour channels fill no vector in any layout, so a copy gains nothing."""
    is_plain = site.op.kind == "Convolution" and site.attrs["groups"] == 1 and src.is_static and src.layout.is_dense
    return is_plain and src.dims[1] <= _MOST_COLOURS and src.dtype.is_float and not site.factor_dtype


def _data_gradient(site: Site) -> BufferView:
    diff_dst, weights = site.inputs
    fix_if_padded_by_rule(site, site.ncx_dims)
    filter = _Filter(site, weights.dims, site.ncx_dims)
    function = api.deconvolution_backward_data if filter.is_transposed else api.convolution_backward_data
    inputs = {"diff_dst": site.as_ncx(diff_dst), "weights": filter.of(weights)}
    outputs = {"diff_src": unplaced(site.ncx_dims, site.dtype)}
    return site.from_ncx(site.call(function, inputs, outputs, free=inputs, **filter.geometry)[0])


def _weights_gradient(site: Site) -> BufferView:
    src, diff_dst = map(site.as_ncx, site.inputs)
    fix_if_padded_by_rule(site, src.dims)
    filter = _Filter(site, site.dims, src.dims)
    function = api.deconvolution_backward_weights if filter.is_transposed else api.convolution_backward_weights
    inputs, outputs = {"src": src, "diff_dst": diff_dst}, {"diff_weights": unplaced(filter.dims, site.dtype)}
    return filter.restored(site.call(function, inputs, outputs, free=inputs, **filter.geometry)[0])


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("Convolution", "ConvTranspose", "IntegerConvolution"), _forward),
    **dict.fromkeys(("ConvolutionBackwardData", "ConvTransposeBackwardData"), _data_gradient),
    **dict.fromkeys(("ConvolutionBackwardWeights", "ConvTransposeBackwardWeights"), _weights_gradient),
}
