"""The options of the graph driver, which change a stored graph before it runs."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

from dnnl_runtime.benchdnn.graph_data import role_of
from dnnl_runtime.config import onednn_names
from dnnl_runtime.config.notation import Dims, parse_dims, split_chain
from dnnl_runtime.config.tensors import describe_dense
from dnnl_runtime.config.values import Word
from dnnl_runtime.errors import InvalidArguments, check, choose
from dnnl_runtime.graph import OP_KINDS, LogicalTensor, Op
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import PROPERTY_TYPES
from dnnl_runtime.graph.definition.schemas import SCHEMAS
from dnnl_runtime.graph.definition.schemas.base import normalized_axis
from dnnl_runtime.layout import DataType
from dnnl_runtime.layout.dtypes import FPMATH_MODES

_REMOVED = "undef"
_MOST_CHANNELS = 1 << 20
_BATCHED_ROLES = ("src", "src_0", "src_1", "src or dst", "dst", "diff_dst", "cond", "query", "key", "value")


@dataclass
class Rewrite:
    """The changes that the options request. The dicts are keyed by the id of a tensor or an op."""

    mb: int = 0
    dims: dict[int, Dims] = field(default_factory=dict)
    layouts: dict[int, str] = field(default_factory=dict)
    float_type: DataType | None = None
    dtypes: dict[int, DataType] = field(default_factory=dict)
    properties: dict[int, str] = field(default_factory=dict)
    kinds: dict[int, str] = field(default_factory=dict)
    attrs: dict[int, dict[str, str]] = field(default_factory=dict)
    fpmath: str | None = None
    partitions: int = 0

    def read(self, option: str, text: str) -> None:
        match option:
            case _ if not text or text.lower() == "undef":
                pass
            case "mb":
                self.mb = _whole(text)
            case "expected-n-partitions":
                self.partitions = _whole(text)
            case "attr-fpmath":
                self.fpmath = choose("the mode", onednn_names.fpmath(text)["fpmath"], FPMATH_MODES)
            case "dt" if ":" not in text:
                self.float_type = DataType.of(text)
            case "dt":
                self.dtypes = _by_id(text, DataType.of)
            case "in-shapes":
                parts = _by_id(text, lambda value: value.partition("*"))
                self.dims = {id: parse_dims(dims.replace("-", "scalar")) for id, (dims, _, _) in parts.items() if dims}
                self.layouts = {id: layout for id, (_, _, layout) in parts.items() if layout}
            case "op-attrs":
                self.attrs = _by_id(text, lambda value: dict(each.partition(":")[::2] for each in value.split("*")))
            case "op-kind":
                self.kinds = _by_id(text, _kind)
            case "tensor-property":
                self.properties = _by_id(
                    text, lambda name: choose("it", name.replace("undef", "variable"), PROPERTY_TYPES)
                )

    def applied(self, stored: Dag) -> Dag:
        """Return the changed graph. If a shape may have changed, the shapes of all results are inferred again."""
        _check_ids("tensor", {*self.dims, *self.layouts, *self.dtypes, *self.properties}, stored.tensors)
        _check_ids("op", {*self.kinds, *self.attrs}, [op.id for op in stored.ops])
        stored = _without(stored, {id for id, kind in self.kinds.items() if kind == _REMOVED})
        dims = {tensor.id: self.dims.get(tensor.id, tensor.dims) for tensor in stored.inputs}
        dims |= _batched(stored, dims, self.mb)
        is_reshaped = bool(self.dims or self.mb or self.attrs) or _REMOVED in self.kinds.values()
        tensors = {}
        # Prefer the producer's description of a tensor, since its consumers' may differ.
        written = {tensor.id: tensor for op in stored.ops for tensor in op.outputs}
        for id, tensor in {**stored.tensors, **written}.items():
            if id in dims and dims[id] != tensor.dims:
                tensor = tensor.replace(dims=dims[id], layout_type="strided")
            elif id not in dims and is_reshaped:
                tensor = tensor.replace(dims=self.dims.get(id), layout_type="undef")
            tensors[id] = self._typed(tensor)
        inferred = _completed([self._op(op).with_tensors(tensors) for op in stored.ops])
        kept = self.layouts.keys() & inferred.tensors.keys()
        laid_out = {id: _laid_out(inferred.tensors[id], self.layouts[id]) for id in kept}
        return Dag(op.with_tensors(laid_out) for op in inferred.ops)

    def _typed(self, tensor: LogicalTensor) -> LogicalTensor:
        dtype = self.float_type if self.float_type and tensor.dtype in ("f32", "bf16", "f16") else tensor.dtype
        property_type = self.properties.get(tensor.id, tensor.property_type)
        return tensor.replace(dtype=self.dtypes.get(tensor.id, dtype), property_type=property_type)

    def _op(self, op: Op) -> Op:
        kind = self.kinds.get(op.id, op.kind)
        attrs = {name: value for name, value in op.attrs.items() if name in SCHEMAS[kind].attributes}
        for name, text in self.attrs.get(op.id, {}).items():
            old = attrs.pop(name, None)
            if text != "undef":
                attrs[name] = _attribute(text, old)
        check("name" not in attrs, "name is no attribute")
        return Op(op.id, kind, op.inputs, op.outputs, op.name, **attrs)


def _without(dag: Dag, removed: Collection[int]) -> Dag:
    """Remove ops. Their consumers read the op's first input that another op produces, or else its first input."""
    ops, bypasses = list[Op](), dict[int, LogicalTensor]()
    for op in (op.with_tensors(bypasses) for op in dag.ops):
        if op.id not in removed:
            ops.append(op)
            continue
        check(op.inputs and len(op.outputs) == 1, f"{op} cannot be removed, since no one input could take its place")
        bypasses[op.outputs[0].id] = next(filter(dag.producer, op.inputs), op.inputs[0])
    return Dag(ops)


def _completed(ops: Sequence[Op]) -> Dag:
    """Infer all shapes. As in benchdnn, per-channel scales and zero points are repeated or cut to fit."""
    tensors = Dag(_with_channels(op, 1) if _is_per_channel(op) else op for op in ops).completed().tensors
    fitted = []
    for op in (op.with_tensors(tensors) for op in ops):
        if _is_per_channel(op):
            dims = op.inputs[0].shape
            op = _with_channels(op, dims[normalized_axis("axis", op.attrs["axis"], len(dims))])
        fitted.append(op)
    return Dag(fitted)


def _is_per_channel(op: Op) -> bool:
    return op.kind in ("Quantize", "Dequantize") and op.attrs["qtype"] == "per_channel"


def _with_channels(op: Op, count: int) -> Op:
    check(count <= _MOST_CHANNELS, f"{op} has {count:,} channels, over the limit of {_MOST_CHANNELS:,}")
    fitted = {name: tuple(islice(cycle(op.attrs[name]), count)) for name in ("scales", "zps")}
    return Op(op.id, op.kind, op.inputs, op.outputs, op.name, **{**op.attrs, **fitted})


def _batched(dag: Dag, dims: Mapping[int, Dims | None], mb: int) -> Iterator[tuple[int, Dims]]:
    """Yield the new dims for --mb. It changes the activations whose rank and first dim match the first one's."""
    found = [
        (tensor.id, known)
        for tensor in dag.inputs
        if mb and (known := dims[tensor.id]) and len(known) > 1 and _has_batch(*role_of(dag, tensor), len(known))
    ]
    for id, known in found:
        if (len(known), known[0]) == (len(found[0][1]), found[0][1][0]):
            yield id, (mb, *known[1:])


def _has_batch(op: Op, role: str, rank: int) -> bool:
    return rank > 2 if op.kind == "MatMul" else role in _BATCHED_ROLES


def _laid_out(tensor: LogicalTensor, layout: str) -> LogicalTensor:
    desc = describe_dense(tensor.shape, tensor.desc.dtype, layout)
    check(not desc.inner_blocks, f"the tag {layout} has blocks, which a logical tensor cannot")
    return tensor.replace(layout_type="strided", strides=desc.strides)


def _attribute(text: str, old: object) -> object:
    parts = [Word(part).typed() for part in text.split("x")]
    if any(isinstance(part, str) for part in parts):
        return text
    return parts if isinstance(old, tuple) or len(parts) > 1 else parts[0]


def _by_id(text: str, parse: Callable[[str], Any]) -> dict[int, Any]:
    links = (link.partition(":") for link in split_chain(text))
    return {_whole(id): parse(value) for id, _, value in links}


def _kind(name: str) -> str:
    kinds = {kind.lower(): kind for kind in (*OP_KINDS, _REMOVED)}
    return kinds[choose("the kind", name, kinds)]


def _whole(text: str) -> int:
    if not re.fullmatch("[0-9]{1,19}", text):
        raise InvalidArguments(f"expected a whole number, got {text[:40]!r}")
    return int(text)


def _check_ids(what: str, named: set[int], known: Collection[int]) -> None:
    for id in sorted(named.difference(known)):
        raise InvalidArguments(f"the graph has no {what} {id}, only {', '.join(map(str, sorted(known)[:40]))}")


GRAPH_OPTIONS = (
    *("mb", "in-shapes", "dt", "tensor-property", "op-kind", "op-attrs"),
    *("attr-fpmath", "expected-n-partitions"),
)
