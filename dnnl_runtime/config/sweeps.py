"""Expanding [[problem]] tables: a list of values is a sweep, and each combination of values is one case."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from dnnl_runtime import testing
from dnnl_runtime.config import schema
from dnnl_runtime.config.batch import read_shapes
from dnnl_runtime.config.cases import ProblemCase
from dnnl_runtime.config.families import FAMILIES, Family, family_name
from dnnl_runtime.config.request import ProblemSpec
from dnnl_runtime.config.runtime import RuntimeSettings
from dnnl_runtime.config.schema import MAX_CASES
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.errors import Error, InvalidArguments, suggest

SHARED_KEYS = {name: key for family in FAMILIES.values() for name, key in family.keys.items()} | schema.STEERING
"""The keys that [defaults] and --set accept."""


class Entry(NamedTuple):
    """A [[problem]], and the tables that supply the keys it omits. The first table with a key wins."""

    table: ConfigValue
    defaults: Sequence[ConfigValue] = ()
    runtimes: Sequence[ConfigValue] = ()
    is_logged: bool = False
    """Whether it comes from a verbose log. A log lists settings that have no effect too, so those are not errors."""


class Sweep:
    """The cases of one [[problem]]. `size` is known before any is built, and `overrides` outrank its own keys."""

    def __init__(self, entry: Entry, overrides: Sequence[ConfigValue]) -> None:
        self._table = table = entry.table
        self._op = family_name(table["op"])
        family = FAMILIES[self._op]
        for name, value in table.table((*schema.UNSWEPT, *schema.SHAPES, *family.keys)).items():
            if isinstance(value.raw, dict) and name in family.keys and family.keys[name].is_per_tensor:
                _check_tensors(value, family)
        layers = [*overrides, table, *entry.defaults]
        self._runtimes = [*layers, *entry.runtimes]
        self.given = _merged(layers, family)
        self._axes = {"shape": _shapes(table), **{name: _alternatives(value) for name, value in self.given.items()}}
        for name, key in family.keys.items():
            if key.is_required and name not in self.given:
                key.read(table[name])
        # If another file or a flag changes the problem, for instance to another pass, some of its keys may lose their
        # effect. That is not an error in its table.
        is_steered = any(self.given[name].file != table.file for name in family.own_keys.keys() & self.given.keys())
        written = (name for key, value in table.table().items() for name in _flattened(key, value))
        self._answers_for = set[str]() if entry.is_logged or is_steered else set(written)
        self.size = math.prod(map(len, self._axes.values()))

    def cases(self) -> list[ProblemCase]:
        cases = [
            self._case(dict(zip(self._axes, point, strict=True))) for point in itertools.product(*self._axes.values())
        ]
        for name, value in self.given.items():
            if name in self._answers_for and value.file == self._table.file:
                _require_effect(name, value, cases)
        return cases

    def _case(self, settings: Mapping[str, ConfigValue]) -> ProblemCase:
        request, source = ProblemSpec(self._op, settings), settings["shape"]
        runtime = RuntimeSettings.read(ConfigValue({"engine": settings.get("engine")}), *self._runtimes)
        title = self._table["name"].text() if self._table["name"].is_given else ""
        case = ProblemCase(request.label, " ".join(filter(None, (title, request.name))), runtime, request)
        try:
            testing.require_memory(request.tensors, to_check=False)
            case.describe()
        except (InvalidArguments, testing.TooLarge) as error:
            raise (self._table if source.file == self._table.file else source).error(f"{case.label}: {error}") from None
        except Error:
            pass  # A refusal or a plugin's failure is a result, which is reported when the case runs.
        return case


def read_cases(entries: Sequence[Entry], flags: ConfigValue, model_keys: Collection[str] = ()) -> list[ProblemCase]:
    """Expand all entries into cases. Each key of --set must affect some problem, or be one of the `model_keys`."""
    changes = flags["set"].table({**SHARED_KEYS, **schema.NUMERICS})
    sweeps, total = [], 0
    for entry in entries:
        sweeps.append(
            Sweep(entry, [ConfigValue({key: flags[key] for key in ("mb", "engine", *schema.STEERING)}), flags["set"]])
        )
        total += sweeps[-1].size
        if total > MAX_CASES:
            raise entry.table.error(f"the sweeps multiply out to {total:,} problems, over the limit of {MAX_CASES:,}")
    used = {name for sweep in sweeps for name in sweep.given}.union(schema.STEERING if sweeps else ())
    hint = f"; a model takes {', '.join(model_keys)}" if model_keys else ""
    flagged = {name: value for key, change in changes.items() for name, value in _flattened(key, change).items()}
    for name, value in flagged.items():
        if name not in used and name not in model_keys:
            raise value.error(f"no problem here has {name}{hint}")

    cases = [(sweep, case) for sweep in sweeps for case in sweep.cases()]
    if flags["mb"].is_given and not model_keys:
        flagged["mb"] = flags["mb"]
    for name, value in flagged.items():
        _require_effect(name, value, [case for sweep, case in cases if name in sweep.given])
    return [case for _, case in cases]


def _require_effect(name: str, value: ConfigValue, cases: Sequence[ProblemCase]) -> None:
    """Refuse a key that affects no case. One is enough, since a sweep over passes includes some that ignore it."""
    if cases and all(name in case.request.idle for case in cases):
        raise value.error(f"has no effect: it needs {cases[0].request.idle[name]}")


def check_defaults(table: ConfigValue) -> None:
    """Refuse keys and tensors in [defaults] that no op has. An op ignores defaults it lacks, which hides typos."""
    tensors = {tensor for family in FAMILIES.values() for tensor in family.tensors}
    for key, given in table.table(SHARED_KEYS).items():
        for name, value in _flattened(key, given).items():
            if (tensor := name.partition(".")[2]) and tensor not in tensors:
                raise value.error(f"no op has this tensor{suggest(tensor, tensors)}")


def _merged(layers: Sequence[ConfigValue], family: Family) -> dict[str, ConfigValue]:
    """Take each key from the first layer that has it. A bare `dtype` also hides `dtype.src` in later layers."""
    given: dict[str, ConfigValue] = {}
    for key, layer in itertools.product(family.keys, layers):
        if key not in given and layer[key].is_given:
            for name, value in _flattened(key, layer[key]).items():
                if name == key or name.partition(".")[2] in family.tensors:
                    given.setdefault(name, value)
    return given


def _flattened(key: str, value: ConfigValue) -> dict[str, ConfigValue]:
    """Flatten a per-tensor table into keys such as "dtype.src". The entry "all" becomes the bare key."""
    if not isinstance(value.raw, dict) or key not in SHARED_KEYS or not SHARED_KEYS[key].is_per_tensor:
        return {key: value}
    return {key if tensor == "all" else f"{key}.{tensor}": each for tensor, each in value.table().items()}


def _check_tensors(table: ConfigValue, family: Family) -> None:
    for name, value in table.table().items():
        if name != "all" and name not in family.tensors:
            known = ", ".join(family.tensors) if family.main else "src0, src1 and so on, dst"
            raise value.error(f"unknown key, expected one of all, {known}{suggest(name, family.tensors)}")


def _alternatives(value: ConfigValue) -> list[ConfigValue]:
    if value.raw == []:
        raise value.error("an empty list sweeps over nothing; give it a value or leave the key out")
    return value.items()


def _shapes(table: ConfigValue) -> list[ConfigValue]:
    shape, batch = table["shape"], table["batch"]
    if not shape.is_given and not batch.is_given:
        raise shape.expected("a shape in benchdnn's notation, or the key batch with a file of them")
    if isinstance(batch.typed, int):
        raise batch.expected("a file of shapes", "; the key for the batch size is mb")
    shapes = _alternatives(shape)
    for file in _alternatives(batch):
        shapes += read_shapes(file)
        if len(shapes) > MAX_CASES:
            raise batch.error(f"the files hold more than the limit of {MAX_CASES:,} shapes")
    return shapes
