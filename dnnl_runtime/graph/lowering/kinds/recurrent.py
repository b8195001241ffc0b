"""Lowering of recurrent layers. Each becomes one primitive, whatever its number of steps."""

from __future__ import annotations

from dnnl_runtime import api
from dnnl_runtime.graph.definition.logical_tensor import known_dtype
from dnnl_runtime.graph.definition.schemas.recurrent import activations_of, cell_of, input_names, result_names
from dnnl_runtime.graph.lowering.requests import Request
from dnnl_runtime.graph.lowering.site import Lowering, Site
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import dense
from dnnl_runtime.graph.sizes.symbols import fixed
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import RnnBackward

_FUNCTIONS = {
    "vanilla_rnn": api.vanilla_rnn_forward,
    "gru": api.gru_forward,
    "lbr_gru": api.lbr_gru_forward,
    "lstm": api.lstm_forward,
}
_FACTORS = ("weights_layer", "weights_iter", "weights_projection")


def _recurrent(site: Site) -> list[BufferView]:
    kind, attrs = site.op.kind, site.attrs
    given = dict(zip(input_names(kind, attrs), site.inputs, strict=True))
    fixed(dim for name, value in given.items() if name.startswith("weights") for dim in value.dims)
    inputs = {name: each if name in ("src_layer", "lengths") else each.with_axes(0) for name, each in given.items()}
    if "lengths" in inputs:
        inputs["lengths"] = site.cast(inputs["lengths"], DataType.s32)
    outputs = {"dst_layer": dense(site.dims, site.dtype)}
    for name, tensor in zip(("dst_iter", "dst_iter_c"), site.op.outputs[1:], strict=False):
        outputs[name] = dense((1, *tensor.shape), known_dtype(tensor))
    keywords = {
        "direction": attrs["direction"],
        "activations": tuple(activations_of(attrs)),
        "clip": attrs["clip"] or None,
        "couples_gates": attrs.get("couples_gates", False),
    }
    free = [name for name in _FACTORS if name in inputs]
    return site.call(_FUNCTIONS[cell_of(kind, attrs)], inputs, outputs, free=free, **keywords)


def _gradients(site: Site) -> list[BufferView]:
    """Lower a backward op. It needs the workspace of a forward pass, so one runs first."""
    kind, attrs, builder = site.op.kind.removesuffix("Backward"), site.attrs, site.builder
    own, results, cell = input_names(kind, attrs), result_names(kind), cell_of(kind, attrs)
    given = {}
    for name, value in zip([*(f"diff_{name}" for name in results), *own], site.inputs, strict=True):
        value = value if name.endswith(("src_layer", "dst_layer")) else value.with_axes(0)
        given[name] = builder.convert(value, dense(fixed(value.dims), value.dtype), site.name)
    keywords = {"direction": attrs["direction"], "activation": attrs.get("activation"), "prop_kind": "forward_training"}
    forward = Request(
        name=site.name,
        ops=(site.op,),
        function=_FUNCTIONS[cell],
        inputs={name: given[name] for name in own},
        outputs={name: given[f"diff_{name}"].layout.at_offset(0) for name in results},
        keywords=keywords,
    )
    hint, computed = builder.run_as_told(forward)
    backward = getattr(api, f"{cell}_backward")
    inputs = {name: each for name, each in (given | computed).items() if name not in RnnBackward.unused}
    outputs = {f"diff_{name}": given[name].layout.at_offset(0) for name in own}
    return site.call(backward, inputs, outputs, hint=hint, diff_weights_overwrite=True)


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("GRUBackward", "LSTMBackward", "RNNBackward"), _gradients),
}
