"""Each op kind in terms of primitives."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from dnnl_runtime import api, post
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.backend import Subgraph
from dnnl_runtime.graph.builtin.builder import Builder, insert_axes, transpose
from dnnl_runtime.graph.builtin.folding import fold_batch_norm
from dnnl_runtime.graph.builtin.functions import BINARY, UNARY
from dnnl_runtime.graph.builtin.fusion import Fusion, fuse
from dnnl_runtime.graph.builtin.instructions import Value
from dnnl_runtime.graph.builtin.program import Program
from dnnl_runtime.graph.builtin.requests import BinaryLink, EltwiseLink, Link, Request, any_layout
from dnnl_runtime.graph.logical_tensor import LogicalTensor
from dnnl_runtime.graph.op import Op
from dnnl_runtime.graph.schemas.base import channel_axis, inverse, permuted
from dnnl_runtime.graph.schemas.statistics import reduced_axes
from dnnl_runtime.graph.schemas.structure import transposition
from dnnl_runtime.graph.schemas.windows import channels_first, outputs_first, padded_axes, sliding_axes
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import WindowAxis


def lower(subgraph: Subgraph, unfolded: Collection[Op]) -> Program:
    """`unfolded` holds the batch norms that must keep out of their convolutions."""
    builder = Builder(subgraph)
    values = {tensor.id: builder.input(tensor) for tensor in subgraph.inputs}
    for fusion in fuse(subgraph, unfolded):
        with fusion.head.named_in_errors():
            values[fusion.result.id] = LOWERINGS[fusion.head.kind](_Site(builder, fusion, values))
    names = {op.outputs[0].id: f"{op.name}.dst" for op in subgraph.dag.ops}
    outputs = {tensor.id: builder.output(values[tensor.id], tensor, names[tensor.id]) for tensor in subgraph.outputs}
    return Program(subgraph.engine, builder.instructions, outputs)


class _Site:
    """One fusion, amid the values computed so far."""

    def __init__(self, builder: Builder, fusion: Fusion, values: dict[int, Value]) -> None:
        self.builder, self.fusion, self._values = builder, fusion, values
        self.name, self.attrs = fusion.head.name, fusion.head.attrs
        self.inputs = [values[tensor.id] for tensor in fusion.head.inputs]
        self.dst = any_layout(fusion.result.desc)

    def parameters(self, op: Op) -> list[Value]:
        return [self._values[tensor.id] for tensor in op.inputs[1:]]

    def links(self, op: Op, running: LogicalTensor) -> list[Link]:
        """An elementwise op as what it does to `running`, one of its inputs."""
        if op.kind in UNARY:
            return [EltwiseLink(op, UNARY[op.kind](op.attrs))]
        operand = self._values[op.inputs[op.inputs[0].id == running.id].id]
        if op.kind == "BiasAdd":
            operand = insert_axes(operand, 1, self.dst.ndims - 1 - channel_axis(op.attrs, self.dst.ndims))
        link = BinaryLink(op, BINARY[op.kind], self.at_full_rank(operand))
        return [link, EltwiseLink(op, post.eltwise("square"))] if op.kind == "SquaredDifference" else [link]

    def chain(self, view: Callable[[Value], Value] = lambda operand: operand) -> list[Link]:
        """The post-ops. `view` turns a tensor from the axes of the op's result to those of the primitive's."""
        pairs = zip(self.fusion.ops[len(self.fusion.core) - 1 :], self.fusion.chain, strict=False)
        links = [link for before, op in pairs for link in self.links(op, before.outputs[0])]
        return [link._replace(operand=view(link.operand)) if isinstance(link, BinaryLink) else link for link in links]

    def at_full_rank(self, value: Value) -> Value:
        return insert_axes(value, 0, self.dst.ndims - value.desc.ndims)

    def run(self, describe: Callable[..., api.PrimitiveDesc], inputs: dict[str, Value], **fields: Any) -> Value:
        request = Request(name=self.name, ops=self.fusion.core, describe=describe, inputs=inputs, dst=self.dst)
        return self.builder.run(dataclasses.replace(request, **{"chain": self.chain(), **fields}))

    @property
    def channels_first_src(self) -> Value:
        return transpose(self.inputs[0], channels_first(self.attrs, self.dst.ndims))

    def run_channels_first(
        self, describe: Callable[..., api.PrimitiveDesc], inputs: dict[str, Value], free: Collection[str] = ()
    ) -> Value:
        """Run a primitive that sees NCX, whatever the op's `data_format`."""
        order = channels_first(self.attrs, self.dst.ndims)
        dst, chain = self.dst.permute_axes(inverse(order)), self.chain(partial(transpose, order=order))
        inputs = {"src": self.channels_first_src, **inputs}
        return transpose(self.run(describe, inputs, dst=dst, chain=chain, free=free), inverse(order))


def _convolution(site: _Site) -> Value:
    fusion, (_, weights, *bias) = site.fusion, site.inputs
    inputs = {"weights": transpose(weights, outputs_first(site.attrs, site.dst.ndims))}
    if bias or fusion.bias:
        (inputs["bias"],) = site.parameters(fusion.bias) if fusion.bias else bias
    oc, ic, *kernel = inputs["weights"].desc.dims
    if fusion.norm:
        inputs |= zip(("gamma", "beta", "mean", "variance"), site.parameters(fusion.norm), strict=True)
        folded = {"weights": MemoryDesc((oc, ic, *kernel)), "bias": MemoryDesc((oc,))}
        inputs = site.builder.compute((fusion.norm,), partial(fold_batch_norm, fusion.norm), inputs, **folded)
    if (groups := site.attrs["groups"]) > 1:
        grouped = (groups, oc // groups, ic, *kernel)
        inputs["weights"] = site.builder.reshape(inputs["weights"], grouped, f"{site.name}.weights")
    axes = sliding_axes(site.attrs, site.channels_first_src.desc.dims[2:], tuple(kernel))
    describe = partial(api.convolution_forward, **_geometry(axes))
    return site.run_channels_first(describe, inputs, free=("src", "weights", "bias"))


def _pooling(site: _Site) -> Value:
    window = site.attrs, site.channels_first_src.desc.dims[2:], site.attrs["kernel"]
    stated, axes = padded_axes(*window), sliding_axes(*window)
    if site.fusion.head.kind == "MaxPool":
        algorithm = "max"
    elif site.attrs["exclude_pad"] or not any(axis.before or axis.after for axis in stated):
        algorithm = "avg_exclude_padding"
    elif stated == axes:
        algorithm = "avg_include_padding"
    else:
        raise Unimplemented("rounding_type 'ceil' adds a window that reaches past the padding, which needs exclude_pad")
    kernel = [axis.kernel for axis in axes]
    describe = partial(api.pooling_forward, algorithm=algorithm, kernel=kernel, **_geometry(axes))
    return site.run_channels_first(describe, {})


def _geometry(axes: tuple[WindowAxis, ...]) -> dict[str, Any]:
    return {
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
        "padding": [(axis.before, axis.after) for axis in axes],
    }


def _reduction(site: _Site) -> Value:
    """Pooling with one window, over the reduced axes as the spatial ones."""
    (src,), rank = site.inputs, site.inputs[0].desc.ndims
    reduced = reduced_axes(site.attrs, rank)
    kept = tuple(axis for axis in range(rank) if axis not in reduced)
    outer, window = permuted(src.desc.dims, kept), permuted(src.desc.dims, reduced)
    if not reduced:
        return _in_type(site, src)
    if 0 in window:
        raise Unimplemented(f"src has dims {src.desc.dims}, which leave nothing to reduce")
    src = transpose(src, kept + reduced)
    if len(outer) != 2 or len(window) > 3:
        outer, window = (1, math.prod(outer)), (math.prod(window),)
        src = site.builder.reshape(src, outer + window, site.name)
    algorithm = "max" if site.fusion.head.kind == "ReduceMax" else "avg_include_padding"
    dst = MemoryDesc(outer + (1,) * len(window), site.dst.dtype, "any")
    pooled = site.run(partial(api.pooling_forward, algorithm=algorithm, kernel=window), {"src": src}, dst=dst)
    return site.builder.reshape(pooled, site.dst.dims, site.name)


def _matmul(site: _Site) -> Value:
    src, weights, *bias = site.inputs
    is_row, is_column = src.desc.ndims == 1, weights.desc.ndims == 1
    rank = site.dst.ndims + is_row + is_column

    def matrix(value: Value, transposed: bool) -> Value:
        value = insert_axes(value, 0, rank - value.desc.ndims)
        return transpose(value, (*range(rank - 2), rank - 1, rank - 2)) if transposed else value

    def like_dst(value: Value) -> Value:
        value = insert_axes(value, value.desc.ndims, is_column)
        return insert_axes(value, rank - 2, is_row)

    inputs = {
        "src": matrix(src, site.attrs["transpose_a"] and not is_row),
        "weights": matrix(weights, site.attrs["transpose_b"] or is_column),
    }
    if bias:
        inputs["bias"] = like_dst(site.at_full_rank(*bias))
    # Strides say any transposition, so only constants and blocks are worth a reorder.
    free = [name for name, value in inputs.items() if value.buffer.is_constant or value.desc.inner_blocks]
    dst = like_dst(Value(src.buffer, site.dst)).desc
    product = site.run(api.matmul, inputs, dst=dst, chain=site.chain(like_dst), free=free)
    return site.builder.reshape(product, site.dst.dims, site.name)


def _batch_norm(site: _Site) -> Value:
    names, flags = ("scale", "shift", "mean", "variance"), ("use_global_stats", "use_scale", "use_shift")
    keywords: dict[str, Any] = {"epsilon": site.attrs["epsilon"], **dict.fromkeys(flags, True)}

    def describe(engine: api.Engine, **arguments: Any) -> api.PrimitiveDesc:
        """The primitive describes its per-channel tensors itself."""
        others = {name: value for name, value in arguments.items() if name not in names}
        return api.batch_normalization_forward(engine, **keywords, **others)

    return site.run_channels_first(describe, dict(zip(names, site.inputs[1:], strict=True)))


def _softmax(site: _Site) -> Value:
    describe = partial(
        api.softmax_forward,
        axis=site.attrs["axis"],
        algorithm="log" if site.fusion.head.kind == "LogSoftmax" else "accurate",
        inf_as_zero=site.attrs.get("mode") == "inf_as_zero",
    )
    return site.run(describe, {"src": site.inputs[0]})


def _elementwise(site: _Site) -> Value:
    head = site.fusion.head
    first, *rest = site.links(head, head.inputs[0])
    request = first.alone(site.at_full_rank(site.inputs[0]), site.dst)
    return site.builder.run(dataclasses.replace(request, chain=[*rest, *site.chain()]))


def _reshape(site: _Site) -> Value:
    return _in_type(site, site.builder.reshape(site.inputs[0], site.dst.dims, site.name))


def _transpose(site: _Site) -> Value:
    return _in_type(site, transpose(site.inputs[0], transposition(site.attrs, site.dst.ndims)))


def _reorder(site: _Site) -> Value:
    """Layouts within a partition are its own affair, so only a change of type is work."""
    return _in_type(site, site.inputs[0])


def _in_type(site: _Site, value: Value) -> Value:
    if value.desc.dtype == site.dst.dtype:
        return value
    return site.run(api.reorder, {"src": value}, dst=site.dst.resolve(value.desc))


LOWERINGS: dict[str, Callable[[_Site], Value]] = {
    **dict.fromkeys([*UNARY, *BINARY], _elementwise),
    "AvgPool": _pooling,
    "BatchNormInference": _batch_norm,
    "Convolution": _convolution,
    "LogSoftmax": _softmax,
    "MatMul": _matmul,
    "MaxPool": _pooling,
    "ReduceMax": _reduction,
    "ReduceMean": _reduction,
    "Reorder": _reorder,
    "SoftMax": _softmax,
    "StaticReshape": _reshape,
    "StaticTranspose": _transpose,
    "TypeCast": _reorder,
}
