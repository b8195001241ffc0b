"""Chooses the primitive descriptor for a request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from dnnl_runtime.api import Engine, PrimitiveDesc
from dnnl_runtime.api import descriptors as api
from dnnl_runtime.api.descriptors.common import desc_parameters
from dnnl_runtime.api.primitive_desc import implementation_of, overrides_of
from dnnl_runtime.dispatch import Rank, registry
from dnnl_runtime.errors import InvalidArguments, Unimplemented
from dnnl_runtime.graph.lowering.describing import Describer
from dnnl_runtime.graph.lowering.requests import Request
from dnnl_runtime.graph.program.description import Description
from dnnl_runtime.graph.sizes.layouts import Layout, Symbolic, dense, for_primitive, unplaced
from dnnl_runtime.graph.sizes.symbols import fixed, hint, is_symbolic

_WEIGHTS_GRADIENTS = (api.convolution_backward_weights, api.deconvolution_backward_weights)
_CONVOLUTIONS = (
    *(api.convolution_forward, api.convolution_backward_data, *_WEIGHTS_GRADIENTS),
    *(api.deconvolution_forward, api.deconvolution_backward_data),
)
_TAKE_RUNTIME_DIMS = (
    *(api.attention, api.binary, api.concat, api.eltwise_backward, api.eltwise_forward, api.gather, api.matmul),
    *(api.reduction, api.reorder, api.softmax_forward, api.layer_normalization_forward),
    *(api.batch_normalization_forward, api.group_normalization_forward),
    *(api.arg_reduction, api.scan, api.scatter, api.top_k, api.dft, api.non_max_suppression, api.random),
    *(*_CONVOLUTIONS, api.pooling_forward, api.resampling_forward, api.lrn_forward, api.pad),
    *(api.attention_backward, api.pooling_backward, api.softmax_backward),
    *(api.batch_normalization_backward, api.layer_normalization_backward),
    *(api.gru_forward, api.lbr_gru_forward, api.lstm_forward, api.vanilla_rnn_forward),
)


class Choice(NamedTuple):
    pd: PrimitiveDesc
    describe: Description
    layouts: Mapping[str, Layout]
    """The layouts passed to the descriptor function, by argument name."""

    @property
    def is_last_resort(self) -> bool:
        return implementation_of(self.pd).rank <= Rank.REFERENCE


def choose(request: Request, engine: Engine, describer: Describer) -> Choice:
    """Make the descriptor, with runtime dims for symbols. If only a known size gets a good kernel, fix the dims."""
    inputs = {
        n: unplaced(v.dims, request.read_as.get(n, v.dtype)) if _is_free(request, n) else v.layout
        for n, v in request.inputs.items()
    }
    layouts = {**inputs, **request.outputs}
    extents = [dim for layout in layouts.values() for dim in layout.dims]
    if request.function not in _TAKE_RUNTIME_DIMS:
        fixed(extents)
        layouts = {name: _row_major(each) if isinstance(each, Symbolic) else each for name, each in layouts.items()}
    elif any(isinstance(each, Symbolic) for each in inputs.values()):
        layouts |= {
            name: _row_major(each)
            for name, each in request.outputs.items()
            if each.is_any and not is_symbolic(*each.dims)
        }
    if request.chain or not is_symbolic(*extents):
        return _first_taken(request, layouts, engine, describer)
    try:
        choice = _first_taken(request, layouts, engine, describer)
    except Unimplemented:
        if _at_one_size(request, layouts, engine, describer):
            fixed(extents)
        raise
    if request.function in _WEIGHTS_GRADIENTS and implementation_of(choice.pd).rank < Rank.GENERIC:
        fixed(extents)  # A composed primitive can call the plugin's products only at a known size.
    known = _at_one_size(request, layouts, engine, describer) if choice.is_last_resort else None
    if known and not known.is_last_resort:
        fixed(extents)
    return choice


def _is_free(request: Request, name: str) -> bool:
    """Whether the implementation may choose the input's layout. With symbolic dims, only convolutions gain by it."""
    return name in request.free and (request.inputs[name].is_static or request.function in _CONVOLUTIONS)


def _at_one_size(
    request: Request, layouts: Mapping[str, Layout], engine: Engine, describer: Describer
) -> Choice | None:
    known = {name: dense([*map(hint, layout.dims)], layout.dtype) for name, layout in layouts.items()}
    try:
        return described(request, known, engine, describer)
    except InvalidArguments:  # For example a reduction over one element, which lowering omits once it knows the size.
        fixed(dim for layout in layouts.values() for dim in layout.dims)
        raise
    except Unimplemented:
        return None


def _first_taken(request: Request, layouts: Mapping[str, Layout], engine: Engine, describer: Describer) -> Choice:
    try:
        return described(request, layouts, engine, describer)
    except Unimplemented:
        if request.function is api.reorder:
            raise
    # A simple device may support neither views nor blocked layouts.
    plain = {name: layout if layout.is_any else _row_major(layout) for name, layout in layouts.items()}
    return described(request, plain, engine, describer)


def described(request: Request, layouts: Mapping[str, Layout], engine: Engine, describer: Describer) -> Choice:
    taken = desc_parameters(request.function)
    told = {name: layout for name, layout in layouts.items() if name.partition("[")[0] in taken}
    descs: dict[str, Any] = {}
    for name, layout in told.items():
        if "[" in name:
            descs.setdefault(name.partition("[")[0], []).append(for_primitive(layout))
        else:
            descs[name] = for_primitive(layout)
    describe = describer.describing(request.function, engine, {**descs, **request.keywords})
    return Choice(describe(post_ops=request.post_ops), describe, told)


def rivals_of(pd: PrimitiveDesc) -> set[str]:
    """Return the other plugins' implementations that come before this one in the order, whatever their primitive."""
    own, overrides = implementation_of(pd), overrides_of(pd)
    return {
        each.name
        for each in registry.implementations()
        if each.device_kind == own.device_kind and each.name.partition(":")[0] != own.name.partition(":")[0]
        if (overrides.position(each.name), -each.rank) < (overrides.position(own.name), -own.rank)
    }


def _row_major(layout: Layout) -> Layout:
    return dense(layout.dims, layout.dtype)
