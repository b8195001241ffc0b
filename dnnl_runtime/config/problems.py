"""[[problem]] tables: each is a sweep, which multiplies out into cases."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from dnnl_runtime.api import PrimitiveDesc
from dnnl_runtime.config.batch import read_batch
from dnnl_runtime.config.families import FAMILIES, Family, Geometry, Reader, family_name, one_of
from dnnl_runtime.config.notation import Dims, Shape
from dnnl_runtime.config.post_ops import parse_post_ops
from dnnl_runtime.config.runtime import STEERING_KEYS, Runtime
from dnnl_runtime.config.values import ABSENT, Value, check_size
from dnnl_runtime.errors import Error, InvalidArguments
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.problems.attributes import FPMATH_MODES

MAX_CASES = 10_000
_ATTRIBUTES: dict[str, Reader] = {"fpmath": one_of(FPMATH_MODES), "deterministic": Value.boolean}
_SWEPT_KEYS = ("mb", "dtype", "layout", "post_ops", "engine")
_FIXED_KEYS = ("op", "name", "shape", "batch", *STEERING_KEYS)
_SHOWN_APART = ("shape", "mb", "engine")


@dataclass(frozen=True)
class Case:
    """One valid problem for one engine."""

    label: str
    """The op, the shape, and the other keys that were given."""
    name: str
    runtime: Runtime
    _describe: Callable[[], PrimitiveDesc]

    def describe(self) -> PrimitiveDesc:
        """The descriptor, or `Unimplemented`."""
        with self.runtime.steering():
            return self._describe()


class Sweep:
    """A [[problem]]. It knows its size before any of its cases is made."""

    def __init__(self, table: Value, flags: Value) -> None:
        self._table, self._flags = table, flags
        self._op = family_name(table["op"])
        self._family = family = FAMILIES[self._op]
        keys = (*_SWEPT_KEYS, *(("bias",) if family.has_weights else ()), *family.options, *_ATTRIBUTES)
        table.table((*_FIXED_KEYS, *keys))
        given = {key: value for key in keys if (value := flags[key].over(table[key])).is_given}
        if isinstance(table["layout"].raw, dict):
            given |= {f"layout.{name}": tags for name, tags in given.pop("layout").table(family.tensors).items()}
        self._axes = {"shape": _shapes(table), **{key: _alternatives(value) for key, value in given.items()}}
        self.size = math.prod(map(len, self._axes.values()))

    def cases(self, runtime: Value) -> Iterator[Case]:
        for point in itertools.product(*self._axes.values()):
            yield self._case(dict(zip(self._axes, point, strict=True)), runtime)

    def _case(self, settings: Mapping[str, Value], defaults: Value) -> Case:
        family, source = self._family, settings["shape"]
        shape, name = Shape.parse(source.text("a shape in benchdnn's notation"))
        with source.blamed():
            geometry = family.geometry(shape)
            if "mb" in settings:
                shape = family.with_batch(shape, settings["mb"].integer(1))
                geometry = family.geometry(shape)
        for key in family.required:
            family.options[key](settings.get(key, self._table[key]))
        keywords = _keywords(family, geometry, settings)
        runtime = Runtime.read(Value({"engine": settings.get("engine")}), self._flags, self._table, defaults)

        details = [f"{key}={_spelling(key, value)}" for key, value in settings.items() if key not in _SHOWN_APART]
        title = self._table["name"].text() if self._table["name"].is_given else ""
        label, name = " ".join([self._op, shape, *details]), " ".join(filter(None, (title, name)))
        case = Case(label, name, runtime, partial(family.function, runtime.engine, **keywords))
        try:
            case.describe()
        except InvalidArguments as error:
            raise (self._table if source.file == self._table.file else source).error(f"{label}: {error}") from None
        except Error:
            pass  # A refusal or a plugin's fault is a result, which is reported when the case has its turn.
        return case


def read_cases(tables: list[Value], runtime: Value, flags: Value) -> list[Case]:
    sweeps, total = [], 0
    for table in tables:
        sweeps.append(Sweep(table, flags))
        total += sweeps[-1].size
        if total > MAX_CASES:
            raise table.error(f"the sweeps multiply out to {total:,} problems, over the limit of {MAX_CASES:,}")
    return [case for sweep in sweeps for case in sweep.cases(runtime)]


def _alternatives(value: Value) -> list[Value]:
    if value.raw == []:
        raise value.error("an empty list sweeps over nothing; give it a value or leave the key out")
    return value.items()


def _shapes(table: Value) -> list[Value]:
    shape, batch = table["shape"], table["batch"]
    if not shape.is_given and not batch.is_given:
        raise shape.expected("a shape in benchdnn's notation, or the key batch with a file of them")
    if isinstance(batch.raw, int):
        raise batch.expected("a file of shapes", "; the key for the batch size is mb")
    shapes = _alternatives(shape)
    for file in _alternatives(batch):
        shapes += read_batch(file)
        if len(shapes) > MAX_CASES:
            raise batch.error(f"the files hold more than the limit of {MAX_CASES:,} shapes")
    return shapes


def _keywords(family: Family, geometry: Geometry, settings: Mapping[str, Value]) -> dict[str, object]:
    """All that the family's descriptor function takes, but the engine."""
    keywords = dict(geometry.keywords)
    keywords |= {key: read(settings[key]) for key, read in {**family.options, **_ATTRIBUTES}.items() if key in settings}
    dtypes = _dtypes(settings.get("dtype", ABSENT), family.tensors)
    for name, dims, dtype in zip(family.tensors, geometry.dims, dtypes, strict=True):
        check_size(settings["shape"], name, dims)
        # A bare `layout` is for the activations: weights are the implementation's to pack.
        tag = settings.get(f"layout.{name}", ABSENT if name == "weights" else settings.get("layout", ABSENT))
        with tag.over(settings["shape"]).blamed():
            keywords[name] = desc = MemoryDesc(dims, dtype, tag.default(family.default_tag(name)).text("a tag"))
        check_size(tag, name, desc.padded_dims)
    dst = geometry.dims[-1]
    if "bias" in settings and settings["bias"].boolean():
        keywords["bias"] = MemoryDesc(_bias_dims(family, dst), "f32")
    if chain := settings.get("post_ops"):
        if not isinstance(chain.raw, str):
            raise chain.expected("a chain such as 'sum+relu'")
        with chain.blamed():
            keywords["post_ops"] = parse_post_ops(chain.raw, dst, family.channel_axis)
    return keywords


def _dtypes(value: Value, tensors: tuple[str, ...]) -> list[DataType]:
    expected = f"one type such as 'f32', or one for each of {':'.join(tensors)}"
    names = value.default("f32").text(expected).split(":")
    if len(names) not in (1, len(tensors)):
        raise value.expected(expected)
    with value.blamed():
        return [DataType.of(name) for name in names] * (len(tensors) // len(names))


def _bias_dims(family: Family, dst: Dims) -> Dims:
    """One value per output channel. Matmul's bias has the rank of dst."""
    return (dst[1],) if family.channel_axis == 1 else (*(1 for _ in dst[:-1]), dst[-1])


def _spelling(key: str, value: Value) -> str:
    text = "".join(str(value.raw).split())
    return text if key.startswith("layout") else text.lower()  # Case matters in tags alone.
