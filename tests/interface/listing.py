"""The public interface as text. Run this file to write public.txt anew."""

import enum
import functools
import inspect
import pkgutil
import re
from pathlib import Path

import typer

from dnnl_runtime.cli.app import app
from dnnl_runtime.config import schema
from dnnl_runtime.config.families import FAMILIES
from dnnl_runtime.config.model.blocks import BLOCK_KEYS, COMMON_KEYS
from dnnl_runtime.config.model.layers import KINDS

SNAPSHOT = Path(__file__).with_name("public.txt")
MODULES = [
    "dnnl_runtime",
    *(f"dnnl_runtime.{name}" for name in ("post", "graph", "ops", "onnx", "plugin", "plugin.formula", "testing")),
    "dnnl_ocl",
    "dnnl_ocl.interop",
]
SPECIAL_METHODS = ("__call__", "__enter__", "__dlpack__", "__array__", "__getitem__", "__iter__")


def listing():
    lines, homes = [], {}
    for name in MODULES:
        lines += [f"## {name}", *module_lines(name, homes), ""]
    return "\n".join([*lines, "## Commands", *command_lines(), "", "## Configs", *config_lines(), ""])


def module_lines(module_name, homes):
    """What several modules export is spelled out in the first."""
    module = pkgutil.resolve_name(module_name)
    for name in sorted(module.__all__):
        value = getattr(module, name)
        if not is_ours(value):
            yield name
            if is_ours(type(value)):
                yield from member_lines(type(value))
        elif (home := homes.setdefault(value, f"{module_name}.{name}")) != f"{module_name}.{name}":
            yield f"{name} = {home}"
        elif inspect.isclass(value):
            bases = ", ".join(base.__name__ for base in value.__bases__ if base is not object)
            yield f"class {name}({bases})" if bases else f"class {name}"
            yield from member_lines(value)
        else:
            yield f"{name}{signature(value)}"


def is_ours(value):
    """A class or a function, written here."""
    is_definition = inspect.isclass(value) or inspect.isroutine(value)
    return is_definition and value.__module__.startswith("dnnl_")


def member_lines(cls):
    """With what it inherits from private classes, but without what a listed one has."""
    inherited = {name for base in cls.__mro__[1:] if base in listed_classes() for name in members_of(base)}
    members = members_of(cls)
    if issubclass(cls, enum.Enum):
        members |= cls.__members__
    elif constructor := next(filter(inspect.isfunction, (members.get("__init__"), cls.__new__)), None):
        yield f"    __init__{signature(constructor)}"
    attributes = []
    for name, member in sorted(members.items()):
        if name in inherited or (name.startswith("_") and name not in SPECIAL_METHODS):
            continue
        if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield f"    {name}{signature(getattr(cls, name))}"
        else:
            attributes.append(name)
    if attributes:
        yield f"    .{' .'.join(attributes)}"


def members_of(cls):
    members = {}
    for owner in filter(is_ours, reversed(cls.__mro__)):
        members |= dict.fromkeys(inspect.get_annotations(owner)) | dict(vars(owner))
    return members


@functools.cache
def listed_classes():
    values = (getattr(module, name) for module in map(pkgutil.resolve_name, MODULES) for name in module.__all__)
    return set(filter(inspect.isclass, values))


def signature(function):
    """Without annotations, whose spelling depends on the version of Python."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    if parameters and parameters[0].name in ("self", "cls", "_cls"):
        del parameters[0]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(parameters)))


def command_lines():
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        words = ["dnnl", name]
        for each in command.params:
            spelled = "/".join(each.opts + each.secondary_opts) if each.opts[0].startswith("-") else each.metavar
            words.append(spelled if each.default is None or each.default is False else f"{spelled}={each.default}")
        yield " ".join(words)


def config_lines():
    shared = schema.UNSWEPT | schema.SHAPES | schema.SWEPT | schema.ATTRIBUTES
    tables = {
        "top level": schema.DOCUMENT,
        "runtime": schema.RUNTIME,
        "problem": shared,
        **{f"problem {op}": family.own_keys for op, family in FAMILIES.items()},
        "model": schema.MODEL,
        "model.inputs.NAME": schema.MODEL_INPUT,
        "model.inputs.NAME.photo": schema.PHOTO,
    }
    for title, keys in tables.items():
        words = (name if key.default is None else f"{name}={key.default}" for name, key in keys.items())
        yield " ".join([f"{title}:", *words])
    yield " ".join(["model.ops:", *dict.fromkeys((*COMMON_KEYS, *BLOCK_KEYS))])
    yield from (" ".join([f"model.ops {op}:", *kind.keys]) for op, kind in KINDS.items())


if __name__ == "__main__":
    SNAPSHOT.write_text(listing(), encoding="utf-8")
