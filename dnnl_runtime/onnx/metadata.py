"""A model file's metadata, with the names that ONNX Runtime uses."""

from __future__ import annotations

from typing import NamedTuple

from dnnl_runtime.archive import Json


class PortInfo(NamedTuple):
    name: str
    type: str
    """Such as "tensor(float)" or "seq(tensor(int64))". It is empty if the file does not say."""
    shape: tuple[int | str | None, ...] | None
    """An open dim is given as its name, or None if it has none. The shape itself is None if the rank is unknown."""


class Metadata(NamedTuple):
    inputs: tuple[PortInfo, ...]
    outputs: tuple[PortInfo, ...]
    overridable: tuple[PortInfo, ...]
    """The inputs that have an initializer. It is empty before IR version 4, which made every initializer an input."""
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int | None
    properties: dict[str, str]

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(port.name for port in self.outputs)

    @classmethod
    def from_json(cls, stored: Json) -> Metadata:
        inputs, outputs, overridable = (
            tuple(PortInfo(name, type, None if shape is None else tuple(shape)) for name, type, shape in ports)
            for ports in stored[:3]
        )
        return cls(inputs, outputs, overridable, *stored[3:])
