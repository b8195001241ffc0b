"""What a converter gets besides its inputs, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from dnnl_runtime.errors import choose
from dnnl_runtime.graph.building.checks import Checks
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.onnx.definition import OnnxNode


class Prefix(NamedTuple):
    """A result whose length depends on data: the first `count` entries of a tensor that has room for any count."""

    padded: Traced
    count: Traced  # type: ignore[assignment]
    axis: int = 0


Results: TypeAlias = Traced | Prefix | Sequence[Traced | Prefix | None]
Converter: TypeAlias = Callable[..., Results]
"""From a `Call` and the node's inputs, with None for one that is left out."""
C = TypeVar("C", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
"""By the name of the op, after its domain and a dot if that is not the standard one."""


@dataclass(frozen=True)
class Call:
    node: OnnxNode
    algorithm: str
    checks: Checks
    by_definition: Callable[..., Sequence[Traced | None]]
    """Trace the node as the ops that define it, on the inputs that are passed or else on its own."""
    computed: Callable[..., list[Traced]]
    """The same tensors, worked out by an earlier stage, so that `number()` can take a size from them.

    It is for what the converter has made itself, and a node may use it once. `number()` of an input needs no help.
    """
    random_key: Callable[[], Traced]
    """Two s64 numbers, a key and a counter, that are new each time the node runs. They follow its `seed`."""

    def __getitem__(self, attribute: str) -> Any:
        """None for one that has no default, or that the op lacks in this opset."""
        return self.node.attrs.get(attribute)

    def choice(self, attribute: str, *options: str) -> str:
        """The first option stands in where the opset has no such attribute."""
        lower = {option.lower(): option for option in options}
        return lower[choose(attribute, self.node.attrs.get(attribute, options[0]), lower)]

    def numbers(self, attribute: str, given: Traced | None) -> list[Any] | None:
        """What older opsets give as an attribute, and newer ones as an input."""
        return given.numbers() if given else self[attribute]

    def with_attrs(self, attrs: Mapping[str, Any]) -> Call:
        return replace(self, node=replace(self.node, attrs=attrs))

    def convert(self, op_type: str, *inputs: Traced | None, **attrs: Any) -> Traced:
        """The one result of another op, which gets this node's attributes and the given ones."""
        node = replace(self.node, op_type=op_type, outputs=self.node.outputs[:1], attrs={**self.node.attrs, **attrs})
        return cast(Traced, CONVERTERS[op_type](replace(self, node=node), *inputs))

    def wants(self, output: int) -> bool:
        return any(self.node.outputs[output : output + 1])


def converts(*op_types: str) -> Callable[[C], C]:
    def register(converter: C) -> C:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register
