"""The config language as a JSON Schema, with which editors complete and check a config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from dnnl_runtime.config import schema
from dnnl_runtime.config.families import DRIVER_NAMES, FAMILIES, Family
from dnnl_runtime.config.keys import Key
from dnnl_runtime.config.model.blocks import BLOCK_KEYS, COMMON_KEYS
from dnnl_runtime.config.model.layers import KINDS

Json: TypeAlias = dict[str, Any]

_SHARED = schema.SHAPES | schema.SWEPT | schema.ATTRIBUTES


def json_schema() -> Json:
    defaults = {name: _of_any_op(name) for family in FAMILIES.values() for name in family.own_keys}
    defaults |= {name: _reference(name) for name in schema.SWEPT | schema.ATTRIBUTES} | _fixed(schema.STEERING)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"A dnnl config, version {schema.VERSION}",
        **_table(
            schema.DOCUMENT,
            version={"type": "integer", "minimum": 1, "maximum": schema.VERSION},
            runtime=_table(schema.RUNTIME),
            defaults=_closed(defaults),
            problem=_one_or_list(_reference("problem")),
            model=_model(),
        ),
        "definitions": {"problem": _problem(), "ops": _ops(), **{name: _swept(key) for name, key in _SHARED.items()}},
    }


def _problem() -> Json:
    cases = []
    for name, family in FAMILIES.items():
        names = [name, *(driver for driver, op in DRIVER_NAMES.items() if op == name)]
        cases.append({"if": {"properties": {"op": {"enum": names}}, "required": ["op"]}, "then": _keys_of(family)})
    return {
        "type": "object",
        "properties": _fixed(schema.UNSWEPT, op={"enum": [*FAMILIES, *DRIVER_NAMES]}),
        "required": ["op"],
        "anyOf": [{"required": [name]} for name in schema.SHAPES],
        "allOf": cases,
    }


def _keys_of(family: Family) -> Json:
    shared = {name: _reference(name) for name in _SHARED if name not in family.lacks}
    own = {name: _swept(key) for name, key in family.own_keys.items()}
    return _closed(dict.fromkeys(schema.UNSWEPT, True) | shared | own)


def _of_any_op(name: str) -> Json:
    """Return the schema of a key in [defaults]. Ops differ in what they accept, so it allows any op's form."""
    owners = {op: family.own_keys[name] for op, family in FAMILIES.items() if name in family.own_keys}
    forms = [key.json for key in owners.values()]
    distinct = [form for number, form in enumerate(forms) if form not in forms[:number]]
    return {"description": f"For {', '.join(owners)}", **_one_or_list({"anyOf": distinct})}


def _model() -> Json:
    table = _table(schema.MODEL_INPUT, photo=_table(schema.PHOTO))
    block = _closed({"ops": _reference("ops"), "defaults": {"type": "object"}})
    return _table(
        schema.MODEL,
        inputs={"type": "object", "additionalProperties": {"anyOf": [schema.MODEL_INPUT["file"].json, table]}},
        ops=_reference("ops"),
        blocks={"type": "object", "additionalProperties": block},
    )


def _ops() -> Json:
    """Return the schema of `ops`. Any value may be a block's "$parameter", so it checks little but key names."""
    keys = (*COMMON_KEYS, *BLOCK_KEYS, *(key for kind in KINDS.values() for key in kind.keys))
    op = {"anyOf": [{"enum": list(KINDS)}, {"type": "string", "pattern": r"^\$"}]}
    return {"type": "array", "items": _closed({"op": op, **dict.fromkeys(keys, True)})}


def _swept(key: Key) -> Json:
    form = _one_or_list(key.json)
    if key.is_per_tensor:
        form["anyOf"].append({"type": "object", "additionalProperties": _one_or_list(key.json)})
    return _described(key, form)


def _table(keys: Mapping[str, Key], **forms: Json) -> Json:
    return _closed(_fixed(keys, **forms))


def _fixed(keys: Mapping[str, Key], **forms: Json) -> Json:
    """Return the properties for keys that cannot be swept. `forms` replaces the schema of the keys that it names."""
    return {name: _described(key, forms.get(name, key.json)) for name, key in keys.items()}


def _described(key: Key, form: Mapping[str, Any]) -> Json:
    return {"description": key.doc, **form, **({} if key.default is None else {"default": key.default})}


def _one_or_list(form: Mapping[str, Any]) -> Json:
    return {"anyOf": [form, {"type": "array", "items": form, "minItems": 1}]}


def _closed(properties: Mapping[str, Any]) -> Json:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _reference(name: str) -> Json:
    return {"$ref": f"#/definitions/{name}"}
