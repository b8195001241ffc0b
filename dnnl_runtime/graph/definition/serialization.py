"""oneDNN's JSON format for graphs."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import UNKNOWN_DIM, LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas import SCHEMAS

T = TypeVar("T")

FORMAT_VERSION = 1
# oneDNN's reader rejects extra keys but accepts any version string, so our format's version goes here.
_VERSION = f"3.13.0+dnnl-runtime.{FORMAT_VERSION}"
_TYPE_NAMES = {bool: "bool", int: "s64", float: "f32", str: "string"}
_PER_AXIS = ("strides", "dilations", "pads_begin", "pads_end", "kernel", "output_padding")
_WRITTEN_ONLY_IF_SET = ("accumulation_mode", "quantize_src", "algorithm", "query_scale", "softmax", "wrap")
"""Some or all versions of oneDNN reject these attributes, so they are omitted when they have their defaults."""


class Stored(NamedTuple):
    engine_kind: str
    fpmath: str
    ops: Sequence[Op]
    is_ours: bool


def dump(dag: Dag, engine_kind: str, fpmath: str) -> str:
    ends = [op.inputs[0] for op in dag.ops if op.kind == "End"]
    unread = [tensor for op in dag.ops for tensor in op.outputs if not dag.consumers(tensor)]
    document = {
        "version": _VERSION,
        "engine_kind": "gpu" if engine_kind == "ocl" else engine_kind,
        "fpmath_mode": fpmath,
        "fpmath_mode_apply_to_int": "false",
        "input_ports": [tensor.id for tensor in dag.inputs],
        "output_ports": list(dict.fromkeys(tensor.id for tensor in (*ends, *unread))),
        "graph": [_dumped_op(op) for op in dag.ops],
    }
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def load(text: str | bytes) -> Stored:
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidArguments(f"the graph is not JSON: {error}") from None
    ours = re.search(r"\+dnnl-runtime\.(\d{1,9})$", _field(document, "the graph", "version", str, ""))
    if ours and int(ours[1]) > FORMAT_VERSION:
        raise InvalidArguments(f"the graph has format {ours[1]}, and this version reads up to {FORMAT_VERSION}")
    ops = [_loaded_op(each, f"graph[{n}]") for n, each in enumerate(_field(document, "the graph", "graph", list))]
    check(len({op.id for op in ops}) == len(ops), "two ops of the graph have one id")
    written = {tensor.id for op in ops for tensor in op.outputs}
    if not ours:
        ops = [_with_unknown_ranks(op, written) for op in ops]
    read = {tensor.id: tensor for op in ops for tensor in op.inputs}
    marked = {op.inputs[0].id for op in ops if op.kind == "End"}
    ports = _field(document, "the graph", "output_ports", list, [])
    check(all(isinstance(id, int) for id in ports), f"output_ports is {ports!r}, expected ids")
    # In a graph without `End` ops the outputs are the unread tensors. If that is not enough, mark every output port.
    if marked or read.keys() & written & set(ports):
        tensors = {tensor.id: tensor for op in ops for tensor in op.outputs}
        first = max(op.id for op in ops) + 1
        missing = [id for id in dict.fromkeys(ports) if id in written and id not in marked]
        ops += [Op(first + n, "End", [tensors[id]], [], str(id)) for n, id in enumerate(missing)]
    engine_kind = _field(document, "the graph", "engine_kind", str, "cpu")
    if ours and engine_kind == "gpu":  # `dump` writes "gpu" for any OpenCL device.
        engine_kind = "ocl"
    return Stored(engine_kind, _field(document, "the graph", "fpmath_mode", str, "strict"), ops, bool(ours))


def _with_unknown_ranks(op: Op, written: Collection[int]) -> Op:
    """Restore unknown ranks, which oneDNN writes as one unknown dim. Inference recovers those that are vectors."""
    unranked = (each for each in (*op.inputs, *op.outputs) if each.id in written and each.dims == (UNKNOWN_DIM,))
    return op.with_tensors({each.id: each.replace(dims=None, layout_type="undef") for each in unranked})


def _dumped_op(op: Op) -> dict[str, Any]:
    attrs = {}
    for name, value in op.attrs.items():
        if name in _PER_AXIS and isinstance(value, int) and op.inputs[0].dims:
            value = (value,) * (len(op.inputs[0].dims) - 2)
        if (value == () or name in _WRITTEN_ONLY_IF_SET) and value == SCHEMAS[op.kind].attributes[name].default:
            continue
        sample = next(iter(value), 0) if isinstance(value, tuple) else value
        type_name = next((text for kind, text in _TYPE_NAMES.items() if isinstance(sample, kind)), "f32")
        stored = int(value) if isinstance(value, bool) else value
        attrs[name] = {"type": type_name + "[]" * isinstance(value, tuple), "value": stored}
    sides = {"inputs": list(map(_dumped_tensor, op.inputs)), "outputs": list(map(_dumped_tensor, op.outputs))}
    return {"id": op.id, "name": op.name, "kind": op.kind, "attrs": attrs, **sides}


def _dumped_tensor(tensor: LogicalTensor) -> dict[str, Any]:
    """Serialize a tensor. An opaque layout is written as "any", since its id means nothing in another process."""
    dims = [UNKNOWN_DIM] if tensor.dims is None else tensor.dims
    return {
        "id": tensor.id,
        "dtype": tensor.dtype or "undef",
        "shape": dims,
        "stride": tensor.strides or [UNKNOWN_DIM] * len(dims),
        "layout_type": "undef" if tensor.dims is None else tensor.layout_type.replace("opaque", "any"),
        "property_type": tensor.property_type,
    }


def _loaded_op(stored: Any, where: str) -> Op:
    attrs = {}
    for name, attribute in _field(stored, where, "attrs", dict, {}).items():
        attrs[name] = _field(attribute, f"{where}.attrs.{name}", "value", object)
    check("name" not in attrs, f"{where}.attrs has 'name', which is no attribute")
    inputs, outputs = (
        [_loaded_tensor(each, f"{where}.{side}[{n}]") for n, each in enumerate(_field(stored, where, side, list, []))]
        for side in ("inputs", "outputs")
    )
    kind, name = _field(stored, where, "kind", str), _field(stored, where, "name", str, "")
    return Op(_field(stored, where, "id", int), kind, inputs, outputs, name, **({} if kind == "Wildcard" else attrs))


def _loaded_tensor(stored: Any, where: str) -> LogicalTensor:
    id, dtype = _field(stored, where, "id", int), _field(stored, where, "dtype", str, "undef")
    shape, strides = _field(stored, where, "shape", list, [UNKNOWN_DIM]), _field(stored, where, "stride", list, [])
    layout_type = _field(stored, where, "layout_type", str, "strided").replace("opaque", "any")
    property_type = _field(stored, where, "property_type", str, "undef").replace("undef", "variable")
    dims = [None if dim in (-1, UNKNOWN_DIM) else dim for dim in shape]
    is_known = None not in dims and -1 not in strides and UNKNOWN_DIM not in strides
    try:
        return LogicalTensor(
            id,
            None if dtype == "undef" else dtype,
            None if dims == [None] and layout_type != "strided" else dims,
            layout_type,
            property_type,
            strides=strides if strides and is_known and layout_type == "strided" else None,
        )
    except InvalidArguments as error:
        raise InvalidArguments(f"{where}: {error}") from None


def _field(table: Any, where: str, key: str, kind: type[T], default: T | None = None) -> T:
    check(isinstance(table, Mapping), f"{where} is a {type(table).__name__}, expected an object")
    check(key in table or default is not None, f"{where} lacks {key!r}")
    value = table.get(key, default)
    if not isinstance(value, kind):
        raise InvalidArguments(f"{key!r} of {where} is a {type(value).__name__}, expected a {kind.__name__}")
    return value
