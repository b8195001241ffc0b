"""Expanding a model's `ops` into a flat list: calls of blocks, their parameters, repeats and references by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.errors import suggest

MAX_OPS = 10_000
MAX_DEPTH = 16
COMMON_KEYS = ("name", "inputs", "when", "repeat", "weights")
BLOCK_KEYS = ("block", "with", "first")
BLOCK_INPUT = "input"


@dataclass(frozen=True)
class Layer:
    """One op, with its block's parameters substituted.

    `inputs` holds result numbers. The model's inputs are numbered first, and then each layer has one result.
    """

    table: ConfigValue
    path: str
    """The op's name, prefixed by those of the enclosing blocks, as in "layer2.0.conv1". Empty for an unnamed op."""
    inputs: tuple[int, ...]


class Unfolding:
    """Expands `ops` into the flat list `layers`. `names` maps each top-level name to its result number."""

    def __init__(self, ops: ConfigValue, blocks: ConfigValue, inputs: list[str]) -> None:
        self._blocks = blocks.table()
        for block in self._blocks.values():
            block.table(("ops", "defaults"))
        self._input_count, self._visited = len(inputs), 0
        self.layers: list[Layer] = []
        self.names = {name: number for number, name in enumerate(inputs)}
        self.last = self._sequence(ops, self.names, {}, "", ())

    def _sequence(
        self,
        ops: ConfigValue,
        names: dict[str, int],
        parameters: Mapping[str, ConfigValue],
        path: str,
        within: tuple[str, ...],
    ) -> int:
        """Expand a list of ops and return its last result. An op without `inputs` reads the previous result."""
        if not isinstance(ops.raw, list) or not ops.raw:
            raise ops.expected('a list of ops, such as [{ op = "relu" }]')
        result = next(iter(names.values()))
        for entry in ops.items():
            self._count(entry)
            entry.table()
            op = _substituted(entry, parameters)
            inputs = tuple(_look_up(name, names) for name in op["inputs"].items()) or (result,)
            result = self._repeated(op, inputs, path, within) if op["when"].default(True).boolean() else inputs[0]
            if op["name"].is_given:
                if (name := op["name"].text()) in names:
                    raise op["name"].error(f"{name!r} is taken by an input or by an earlier op")
                names[name] = result
        return result

    def _repeated(self, op: ConfigValue, inputs: tuple[int, ...], outer: str, within: tuple[str, ...]) -> int:
        own = op["weights"].over(op["name"])
        name = own.text() if own.is_given else ""
        numbers = map(str, range(op["repeat"].integer(1, MAX_OPS))) if op["repeat"].is_given else [""]
        for turn, number in enumerate(numbers):
            if turn:
                self._count(op)
            if op["block"].is_given:
                result = self._call(op, inputs, _joined(outer, name, number), within, is_first=not turn)
            else:
                result = self._input_count + len(self.layers)
                self.layers.append(Layer(op, name and _joined(outer, name, number), inputs))
            inputs = (result, *inputs[1:])
        return result

    def _call(
        self, op: ConfigValue, inputs: tuple[int, ...], path: str, within: tuple[str, ...], *, is_first: bool
    ) -> int:
        op.table((*BLOCK_KEYS, *COMMON_KEYS))
        name = op["block"].text("the name of a block")
        if name not in self._blocks:
            raise op["block"].error(f"there is no [model.blocks.{name}]{suggest(name, self._blocks)}")
        if name in within:
            raise op["block"].error(f"the blocks form a cycle: {' -> '.join((*within, name))}")
        if len(within) >= MAX_DEPTH:
            raise op["block"].error(f"blocks are nested deeper than the limit of {MAX_DEPTH}")
        if len(inputs) != 1:
            raise op["inputs"].expected("the one input of a block")
        block = self._blocks[name]
        used = sorted(set(_parameter_names(block["ops"].raw)))
        usual, first = block["defaults"].table(used) | op["with"].table(used), op["first"].table(used)
        parameters = usual | first if is_first else usual
        for missing in sorted(set(used) - parameters.keys()):
            raise op["with"][missing].expected(f"a value for ${missing} of the block {name!r}")
        return self._sequence(block["ops"], {BLOCK_INPUT: inputs[0]}, parameters, path, (*within, name))

    def _count(self, op: ConfigValue) -> None:
        self._visited += 1
        if self._visited > MAX_OPS:
            raise op.error(f"the model unfolds to more than the limit of {MAX_OPS:,} ops and blocks")


def _substituted(value: ConfigValue, parameters: Mapping[str, ConfigValue]) -> ConfigValue:
    """Replace each "$name" by that parameter. An error in the value is reported where the parameter was given."""
    if isinstance(value.raw, dict):
        return value.holding({key: _substituted(entry, parameters) for key, entry in value.table().items()})
    if isinstance(value.raw, list):
        return value.holding([_substituted(item, parameters) for item in value.items()])
    if not _is_parameter(value.raw):
        return value
    if value.raw[1:] not in parameters:
        raise value.error(f"{value.raw} is a parameter, which only a block can have")
    return parameters[value.raw[1:]]


def _parameter_names(raw: Any) -> Iterator[str]:
    if isinstance(raw, dict | list):
        for inner in raw.values() if isinstance(raw, dict) else raw:
            yield from _parameter_names(inner)
    elif _is_parameter(raw):
        yield raw[1:]


def _is_parameter(raw: Any) -> bool:
    return isinstance(raw, str) and raw.startswith("$")


def _look_up(name: ConfigValue, names: Mapping[str, int]) -> int:
    if name.text("the name of an input or of an earlier op") not in names:
        raise name.expected(f"an input or an earlier op ({', '.join(names)})", suggest(name.raw, names))
    return names[name.text()]


def _joined(*parts: str) -> str:
    return ".".join(filter(None, parts))
