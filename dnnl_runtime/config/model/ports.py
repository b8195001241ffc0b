"""A model's inputs and outputs, and the files behind them."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dnnl_runtime.config.files import reading
from dnnl_runtime.config.model.photos import Preprocessing
from dnnl_runtime.config.model.weights import RANDOM
from dnnl_runtime.config.notation import Dims
from dnnl_runtime.config.values import Value, check_size
from dnnl_runtime.errors import ConfigError, suggest
from dnnl_runtime.testing.data import Array, seeded


@dataclass(frozen=True)
class Input:
    values: Array
    files: list[Value]
    """Without any, the values are random, which does for a check but not for a run."""
    place: Value


def read_inputs(table: Value, flags: Value) -> dict[str, Input]:
    entries = table.table()
    if not entries:
        raise table.error('a model needs an input, such as inputs.x = "x.npy"')
    given = _by_name(flags["input"], entries, next(iter(entries)) if len(entries) == 1 else None)
    mb = flags["mb"].integer(1) if flags["mb"].is_given else None
    return {name: _read_input(name, entry, given.get(name), mb) for name, entry in entries.items()}


def read_destinations(
    table: Value, flags: Value, outputs: Collection[str], last: str, inputs: Iterable[Input]
) -> dict[str, Path]:
    """The file for each output that has one. All are checked here, so that a mistake leaves none half done."""
    chosen = table.table()
    for name, files in _by_name(flags["output"], outputs, last).items():
        if len(files) > 1:
            raise files[1].error(f"the output {name!r} is given twice")
        chosen[name] = files[0]
    taken = {os.path.realpath(file.path()): "an input" for given in inputs for file in given.files}
    for name, file in chosen.items():
        _check_writable(file)
        if (path := os.path.realpath(file.path())) in taken:
            raise file.error(f"{file.path()} is {taken[path]} too, and would be overwritten")
        taken[path] = f"the output {name!r}"
    return {name: file.path() for name, file in chosen.items()}


def save_outputs(destinations: Mapping[str, Path], outputs: Mapping[str, Array]) -> None:
    for name, path in destinations.items():
        try:
            with path.open("wb") as file:
                np.save(file, np.ascontiguousarray(outputs[name]))
        except OSError as error:
            raise ConfigError(f"cannot write {path}: {error.strerror or error}") from None


def _by_name(flag: Value, names: Collection[str], default: str | None) -> dict[str, list[Value]]:
    """The files of a repeated flag, each given as FILE or NAME=FILE."""
    files: dict[str, list[Value]] = {}
    for text in flag.raw or ():
        name, equals, file = text.partition("=")
        if not equals or name not in names:
            is_misnamed = equals and name.isidentifier() and not os.path.exists(text)
            if default is None or is_misnamed:
                raise flag.holding(text).expected(f"NAME=FILE for one of {', '.join(names)}", suggest(name, names))
            name, file = default, text
        files.setdefault(name, []).append(flag.holding(file))
    return files


def _read_input(name: str, entry: Value, files: list[Value] | None, mb: int | None) -> Input:
    table = entry if isinstance(entry.raw, dict) else entry.holding({"file": entry})
    table.table(("file", "shape", "photo"))
    shape, files = table["shape"], files or table["file"].items()
    dims = tuple(extent.integer(1) for extent in shape.items()) or None
    check_size(shape, name, dims or ())
    photo = Preprocessing.read(table["photo"], dims) if table["photo"].is_given else None

    if not files or [file.raw for file in files] == [RANDOM]:
        if dims is None:
            raise shape.expected("the dims of this input, since no file gives them")
        dims = (mb or dims[0], *dims[1:])
        check_size(shape, name, dims)
        return Input(seeded(name).standard_normal(dims, np.float32), files, entry)

    arrays = []
    for file in files:
        arrays.append(photo(file) if photo and file.path().suffix.lower() != ".npy" else _read_npy(file, dims))
        dims = arrays[0].shape
    values = np.concatenate(arrays)
    batched = (mb or len(values), *values.shape[1:])
    check_size(entry, name, batched)
    return Input(np.resize(values, batched), files, entry)


def _read_npy(file: Value, dims: Dims | None) -> Array:
    path = file.path()
    try:
        with reading(path, file):
            array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        hint = "" if path.suffix.lower() == ".npy" else "; a photo needs a `photo` table on its input"
        raise file.error(f"cannot read {path} as a .npy array: {error}{hint}") from None
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise file.error(f"expected an array of real numbers, but {path} holds {array.dtype} with dims {array.shape}")
    if dims is not None and array.shape[1:] != dims[1:]:
        raise file.error(f"expected dims {dims} with any batch, but {path} has {array.shape}")
    check_size(file, str(path), array.shape)
    return np.array(array, np.float32, order="C")


def _check_writable(file: Value) -> None:
    path = file.path()
    if path.suffix.lower() != ".npy":
        raise file.expected("a file name that ends in .npy")
    if not os.path.isdir(path.parent):
        raise file.error(f"cannot write {path}: there is no folder {path.parent}")
    if os.path.isdir(path) or not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise file.error(f"cannot write {path}: it is a folder, or read-only")
