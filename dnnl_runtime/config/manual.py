"""Generates the manual's config reference page from the schema."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from dnnl_runtime.config import schema
from dnnl_runtime.config.families import FAMILIES, Family
from dnnl_runtime.config.keys import Key
from dnnl_runtime.config.model.layers import KINDS

_PREFACE = """\
# Config reference

Every key of the [language](config.md). `dnnl schema --markdown` writes this page."""
_SWEEPS = "A list runs each of its values. Keys marked ¹ also take a table by tensor, where `all` covers the rest."


def reference_page() -> str:
    return "\n\n".join(_parts()) + "\n"


def _parts() -> Iterator[str]:
    yield from (_PREFACE, "## The file", _table(schema.DOCUMENT), "## `[runtime]`", _table(schema.RUNTIME))
    yield from ("## `[[problem]]`", _table(schema.UNSWEPT), _SWEEPS, _table(schema.SHAPES | schema.SWEPT))
    yield from ("The [attributes](attributes.md) take lists too.", _table(schema.ATTRIBUTES))
    for name, family in FAMILIES.items():
        yield from (f"### `{name}`", _summary(family))
        if family.own_keys:
            yield _table(family.own_keys)
    yield from ("## `[model]`", _table(schema.MODEL), "### An input", _table(schema.MODEL_INPUT))
    yield from ("### An input's `photo`", _table(schema.PHOTO), "### An entry of `ops`", _layers())


def _summary(family: Family) -> str:
    main = _codes(family.main) if family.main else "`src0`, `src1` and so on, `dst`"
    others = f". Other tensors: {_codes(family.others)}" if family.others else ""
    lacks = f" It has no {_codes(family.lacks)}." if family.lacks else ""
    return f"Example shape: `{family.notation.example}`. Main tensors: {main}{others}.{lacks}"


def _table(keys: Mapping[str, Key]) -> str:
    rows = (
        f"| `{name}`{' ¹' * key.is_per_tensor} | {key.takes} | {_default(key)} | {_meaning(key)} |"
        for name, key in keys.items()
    )
    return "\n".join(["| Key | Value | Default | Meaning |", "|---|---|---|---|", *rows])


def _meaning(key: Key) -> str:
    return f"{key.doc}. It needs {key.need.text}" if key.need else key.doc


def _default(key: Key) -> str:
    return "required" if key.is_required else "" if key.default is None else f"`{str(key.default).lower()}`"


def _layers() -> str:
    groups: dict[tuple[tuple[str, ...], int], list[str]] = {}
    for name, kind in KINDS.items():
        groups.setdefault((kind.keys, kind.arity), []).append(name)
    rows = (f"| {_codes(names)} | {arity} | {_codes(keys)} |" for (keys, arity), names in groups.items())
    return "\n".join(["| `op` | Inputs | Keys of its own |", "|---|---|---|", *rows])


def _codes(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
