"""The op kinds under oneDNN's names, each with its inputs, attributes and shape rule."""

from dnnl_runtime.graph.definition.schemas import (
    elementwise,
    lines,
    products,
    quantization,
    recurrent,
    signals,
    statistics,
    structure,
    windows,
)
from dnnl_runtime.graph.definition.schemas.base import Schema

SCHEMAS: dict[str, Schema] = {
    kind: schema
    for family in (elementwise, lines, products, quantization, recurrent, signals, statistics, structure, windows)
    for kind, schema in family.SCHEMAS.items()
}

__all__ = ["SCHEMAS", "Schema"]
