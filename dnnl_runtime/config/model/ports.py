"""Reading a model's inputs from files, and writing its outputs to files."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dnnl_runtime.config.files import reading
from dnnl_runtime.config.model.photos import Preprocessing
from dnnl_runtime.config.model.weights import RANDOM
from dnnl_runtime.config.notation import Dims
from dnnl_runtime.config.schema import MODEL_INPUT
from dnnl_runtime.config.values import ConfigValue, check_size
from dnnl_runtime.errors import suggest
from dnnl_runtime.files import check_writable, replacing
from dnnl_runtime.graph.sizes.variants import Pattern, fits, is_open
from dnnl_runtime.layout import DataType
from dnnl_runtime.testing.data import Array, seeded


@dataclass(frozen=True)
class InputData:
    values: Array
    files: list[ConfigValue]
    """The source files. Without any, the values are random, which suits a check but not a run."""
    place: ConfigValue


class Declared(NamedTuple):
    """The type and the dims that a model's file declares for an input."""

    dtype: np.dtype[Any] = np.dtype(np.float32)
    pattern: Pattern | None = None

    @property
    def has_batch(self) -> bool:
        return self.pattern is None or any(map(is_open, self.pattern[:1]))

    @property
    def dims(self) -> Dims | None:
        """The dims, with 1 for a dynamic batch. None if the rank or any other dim is dynamic."""
        if self.pattern is None:
            return None
        dims = (1, *self.pattern[1:]) if self.has_batch else self.pattern
        return None if any(map(is_open, dims)) else tuple(dim for dim in dims if isinstance(dim, int))


def read_inputs(
    table: ConfigValue, flags: ConfigValue, declared: Mapping[str, Declared] | None = None
) -> dict[str, InputData]:
    """Read the inputs that the model's file has `declared`, or without such a file, those in the table."""
    entries = table.table(declared)
    if declared is None:
        if not entries:
            raise table.error('a model needs an input, such as inputs.x = "x.npy"')
        declared = dict.fromkeys(entries, Declared())
    given = _by_name(flags["input"], declared, next(iter(declared)) if len(declared) == 1 else None)
    mb = flags["mb"].integer(1) if flags["mb"].is_given else None
    if mb and not any(each.has_batch for each in declared.values()):
        raise flags["mb"].error("the model fixes the first dim of every input")
    shapes = {name: flag.holding(list(dims)) for name, dims, flag in read_shapes(flags)}
    for name in shapes.keys() - declared.keys():
        raise shapes[name].error(f"no input is called {name!r}, expected one of {', '.join(declared)}")
    return {
        name: _read_input(name, table[name], given.get(name), shapes.get(name), mb if each.has_batch else None, each)
        for name, each in declared.items()
    }


def read_shapes(flags: ConfigValue) -> Iterator[tuple[str, Dims, ConfigValue]]:
    """Yield the input's name, the dims and the flag itself for each `--shape NAME=DIMS`."""
    for flag in flags["shape"].items():
        name, _, dims = flag.text().rpartition("=")
        if not name or not re.fullmatch("[0-9]{1,18}(x[0-9]{1,18})*", dims):
            raise flag.expected("NAME=DIMS, such as x=1x3x224x224")
        yield name, tuple(map(int, dims.split("x"))), flag


def read_destinations(
    table: ConfigValue, flags: ConfigValue, outputs: Collection[str], last: str, inputs: Iterable[InputData]
) -> dict[str, Path]:
    """Return the file of each output that has one. All are validated now, so that a mistake leaves none written."""
    chosen = table.table()
    for name, files in _by_name(flags["output"], outputs, last).items():
        if len(files) > 1:
            raise files[1].error(f"the output {name!r} is given twice")
        chosen[name] = files[0]
    taken = {os.path.realpath(file.path()): "an input" for given in inputs for file in given.files}
    for name, file in chosen.items():
        if file.path().suffix.lower() != ".npy":
            raise file.expected("a file name that ends in .npy")
        with file.blamed():
            check_writable(file.path())
        if (path := os.path.realpath(file.path())) in taken:
            raise file.error(f"{file.path()} is {taken[path]} too, and would be overwritten")
        taken[path] = f"the output {name!r}"
    return {name: file.path() for name, file in chosen.items()}


def save_outputs(destinations: Mapping[str, Path], outputs: Mapping[str, Array]) -> None:
    """Write the outputs as .npy files. No file is replaced until all are written."""
    with contextlib.ExitStack() as files:
        for name, path in destinations.items():
            file = files.enter_context(replacing(path))
            np.save(file, _in_numpys_own_type(outputs[name]))
            file.flush()


def _in_numpys_own_type(array: Array) -> Array:
    """Convert bf16 and 8-bit floats, which .npy files cannot describe, to f32. That loses nothing."""
    return np.asarray(array, np.float32 if array.dtype.isbuiltin == 2 else None, order="C")


def _by_name(flag: ConfigValue, names: Collection[str], default: str | None) -> dict[str, list[ConfigValue]]:
    """Group the values of a repeated flag by name. Each is NAME=FILE, or just FILE for the `default` name."""
    files: dict[str, list[ConfigValue]] = {}
    for text in flag.raw or ():
        if text == RANDOM and default is None:
            files = {name: [flag.holding(text)] for name in names} | files
            continue
        name, equals, file = text.partition("=")
        if not equals or name not in names:
            is_misnamed = equals and name.isidentifier() and not os.path.exists(text)
            if default is None or is_misnamed:
                raise flag.holding(text).expected(f"NAME=FILE for one of {', '.join(names)}", suggest(name, names))
            name, file = default, text
        files[name] = [*(each for each in files.get(name, ()) if each.raw != RANDOM), flag.holding(file)]
    return files


def _read_input(
    name: str,
    entry: ConfigValue,
    files: list[ConfigValue] | None,
    shape: ConfigValue | None,
    mb: int | None,
    declared: Declared,
) -> InputData:
    table = entry if isinstance(entry.raw, dict) else entry.holding({"file": entry})
    table.table(MODEL_INPUT)
    shape, files = table["shape"] if shape is None else shape, files or table["file"].items()
    stated = tuple(extent.integer(1) for extent in shape.items()) or None
    dims = stated or declared.dims
    check_size(shape, name, dims or ())
    photo = Preprocessing.read(table["photo"], dims) if table["photo"].is_given else None

    if not files or [file.raw for file in files] == [RANDOM]:
        if dims is None:
            raise shape.expected(f"the dims of this input; give them as --shape {name}=DIMS, or give it a file")
        dims = (mb, *dims[1:]) if mb else dims
        check_size(shape, name, dims)
        values = _random(name, dims, declared.dtype)
    else:
        arrays = []
        for file in files:
            array = photo(file) if photo and file.path().suffix.lower() != ".npy" else _read_npy(file, dims)
            arrays.append(_converted(file, array, declared.dtype))
            dims = arrays[0].shape
        values = np.concatenate(list(map(np.atleast_1d, arrays))) if arrays[1:] else arrays[0]
        if mb:
            check_size(entry, name, (mb, *values.shape[1:]))
            values = np.resize(values, (mb, *values.shape[1:]))
    if declared.pattern is not None and not fits(values.shape, declared.pattern):
        raise entry.error(f"the model takes dims {tuple(declared.pattern)}, but this has {values.shape}")
    return InputData(values, files, entry)


def _random(name: str, dims: Dims, dtype: np.dtype[Any]) -> Array:
    """Return seeded random values. Integers are 0 or 1, so that they are valid as indices and as a mask."""
    rng = seeded(name)
    values = rng.standard_normal(dims, np.float32) if DataType.of(dtype).is_float else rng.integers(0, 2, dims)
    return np.asarray(values, dtype)


def _read_npy(file: ConfigValue, dims: Dims | None) -> Array:
    path = file.path()
    try:
        with reading(path, file):
            array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        hint = "" if path.suffix.lower() == ".npy" else "; a photo needs a `photo` table on its input"
        raise file.error(f"cannot read {path} as a .npy array: {error}{hint}") from None
    if array.dtype.kind not in "biuf" or not (array.ndim or dims == ()) or not array.size:
        raise file.error(f"expected an array of real numbers, but {path} holds {array.dtype} with dims {array.shape}")
    if dims is not None and array.shape[1:] != dims[1:]:
        raise file.error(f"expected dims {dims} with any batch, but {path} has {array.shape}")
    check_size(file, str(path), array.shape)
    return array


def _converted(file: ConfigValue, array: Array, dtype: np.dtype[Any]) -> Array:
    """Convert to the input's type. Floats may be rounded, but an integer type must hold every value exactly."""
    with np.errstate(invalid="ignore"):
        converted = np.array(array, dtype, order="C")
    if not DataType.of(dtype).is_float and not np.array_equal(converted, array):
        raise file.error(f"the model takes {dtype}, which cannot hold the {array.dtype} values in {file.path()}")
    return converted
