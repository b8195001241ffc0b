"""The table of op converters, and the `Call` object through which a converter sees its node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from dnnl_runtime.errors import choose
from dnnl_runtime.graph.building.checks import Checks
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.onnx.definition import OnnxNode


class Prefix(NamedTuple):
    """A result whose length depends on data: the first `count` entries along `axis` of a tensor of maximum size."""

    padded: Traced
    count: Traced  # type: ignore[assignment]
    axis: int = 0


Results: TypeAlias = Traced | Prefix | Sequence[Traced | Prefix | None]
Converter: TypeAlias = Callable[..., Results]
"""A converter takes a `Call` and the node's inputs. An omitted input is None."""
C = TypeVar("C", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
"""The converters by op name. An op outside the standard domain has a prefix, as in "com.microsoft.Gelu"."""


@dataclass(frozen=True)
class Call:
    node: OnnxNode
    algorithm: str
    checks: Checks
    by_definition: Callable[..., Sequence[Traced | None]]
    """Traces the node as the ops of its standard definition, on the inputs passed, or by default on its own inputs."""
    computed: Callable[..., list[Traced]]
    """Has an earlier stage compute the given tensors and returns them, so that `number()` can read a size from them.

    It is for tensors that the converter itself has built, and may be called once for each node. `number()` works on the
    node's inputs without it.
    """
    random_key: Callable[[], Traced]
    """Returns two s64 numbers, a key and a counter, that change each time the node runs. They respect its `seed`."""

    def __getitem__(self, attribute: str) -> Any:
        """Return an attribute, or None if it is unset and has no default, or does not exist in this opset."""
        return self.node.attrs.get(attribute)

    def choice(self, attribute: str, *options: str) -> str:
        """Return a string attribute that must be one of `options`. If the opset lacks it, return the first option."""
        lower = {option.lower(): option for option in options}
        return lower[choose(attribute, self.node.attrs.get(attribute, options[0]), lower)]

    def numbers(self, attribute: str, given: Traced | None) -> list[Any] | None:
        """Return a list, such as `axes`, that older opsets pass as an attribute and newer ones as the input `given`."""
        return given.numbers() if given else self[attribute]

    def with_attrs(self, attrs: Mapping[str, Any]) -> Call:
        return replace(self, node=replace(self.node, attrs=attrs))

    def convert(self, op_type: str, *inputs: Traced | None, **attrs: Any) -> Traced:
        """Call another op's converter with this node's attributes plus `attrs`, and return its single result."""
        node = replace(self.node, op_type=op_type, outputs=self.node.outputs[:1], attrs={**self.node.attrs, **attrs})
        return cast(Traced, CONVERTERS[op_type](replace(self, node=node), *inputs))

    def wants(self, output: int) -> bool:
        return any(self.node.outputs[output : output + 1])


def converts(*op_types: str) -> Callable[[C], C]:
    def register(converter: C) -> C:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register
