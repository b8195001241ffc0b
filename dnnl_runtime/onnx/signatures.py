"""Checks a node against its op's schema, so that converters see only well-formed nodes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

from onnx import AttributeProto, NodeProto, defs

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx import microsoft_schemas
from dnnl_runtime.onnx.definition import Parameter
from dnnl_runtime.onnx.types import DTYPES

OLDEST_OPSET, NEWEST_OPSET = 9, 29
_FLAGS = (
    *("align_corners", "allowzero", "antialias", "ceil_mode", "count_include_pad", "exclude_outside", "exclusive"),
    *("fmod", "interleaved", "is_causal", "keepdims", "largest", "layout", "noop_with_empty_axes", "periodic"),
    *("reverse", "select_last_index", "training_mode"),
)
"""Attributes that must be 0 or 1, because runtimes disagree on what other values mean."""
_OPTION = defs.OpSchema.FormalParameterOption


@functools.lru_cache(maxsize=1024)
def find_schema(op_type: str, domain: str, opset: int) -> defs.OpSchema:
    """Find an op's schema. An opset outside the supported range is accepted if the op has not changed in between."""
    if not domain and opset > defs.onnx_opset_version():
        raise Unimplemented(f"opset {opset} (the installed onnx knows {defs.onnx_opset_version()})")
    label = f"{domain}.{op_type}" if domain else op_type
    try:
        schema = defs.get_schema(op_type, opset, domain)
    except defs.SchemaError:
        if own := microsoft_schemas.schema_of(op_type, domain):
            return own
        raise Unimplemented(label if domain else f"{label} (no such op in opset {opset})") from None
    is_old = not domain and opset < OLDEST_OPSET
    if (is_old and defs.get_schema(op_type, OLDEST_OPSET).since_version > opset) or schema.since_version > NEWEST_OPSET:
        raise Unimplemented(f"{label} of opset {opset}")
    return schema


def attributes_of(node: NodeProto, schema: defs.OpSchema) -> list[AttributeProto]:
    """Validate the node's attributes, and return them with the defaults of those that it omits."""
    given, known = {each.name: each for each in node.attribute if not each.name.startswith("__")}, schema.attributes
    for name, attribute in given.items():
        check(name in known, f"unknown attribute {name!r}; it has {', '.join(sorted(known)) or 'none'}")
        expected = cast(Any, known[name].type).value
        kind = AttributeProto.AttributeType.Name(expected).lower()
        check(attribute.type == expected, f"the attribute {name!r} must be of the type {kind}")
        check(name not in _FLAGS or attribute.i in (0, 1), f"the attribute {name!r} is {attribute.i}, expected 0 or 1")
    for name, declared in known.items():
        check(name in given or not declared.required, f"the attribute {name!r} is missing")
        if name not in given and declared.default_value.type:
            given[name] = declared.default_value
    return list(given.values())


def parameters_of(node: NodeProto, schema: defs.OpSchema) -> list[Parameter]:
    """Check the counts of inputs and outputs, and return the schema's parameter for each input."""
    for side, count, least, most in (
        ("inputs", len(node.input), schema.min_input, schema.max_input),
        ("outputs", len(node.output), schema.min_output, schema.max_output),
    ):
        check(count >= least, f"it has {count} {side}, expected at least {least}")
        check(count <= most, f"it has {count} {side}, expected at most {most}")
    declared = _declared_parameters(schema)
    return [declared[min(number, len(declared) - 1)] for number in range(len(node.input))]


@functools.lru_cache(maxsize=1024)
def _declared_parameters(schema: defs.OpSchema) -> list[Parameter]:
    # A parameter's own `types` raises in onnx 1.20.
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    return [
        Parameter(
            each.name,
            each.option == _OPTION.Optional,
            each.type_str if each.is_homogeneous else None,
            _dtypes_among(allowed.get(each.type_str, [each.type_str])),
        )
        for each in schema.inputs
    ]


def _dtypes_among(types: Sequence[str]) -> frozenset[DataType]:
    return frozenset(dtype for name, dtype in DTYPES.items() if f"tensor({name})" in types)
