"""From traced values to a graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from dnnl_runtime.graph import Graph, LogicalTensor
from dnnl_runtime.graph.sizes.symbols import is_symbolic
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.folding import holds_symbols, stored
from dnnl_runtime.onnx.folding_lines import TOP_K_INDICES
from dnnl_runtime.onnx.values import Value

_MOST_COUNTED = 1 << 26


def emit(graph: Graph, inputs: Iterable[Value], outputs: Mapping[str, Value]) -> Graph:
    """Only what the outputs need goes in."""
    tensors = {value: graph.input(value.name, value.shape, value.dtype) for value in inputs}
    further: dict[Value, list[LogicalTensor]] = {}
    for value in sorted(_ancestors(outputs.values()) - tensors.keys(), key=lambda each: each.serial):
        if value.kind == TOP_K_INDICES:
            tensors[value] = further[value.inputs[1]][0]
        elif value.array is None:
            sources, count = (tensors[each] for each in value.inputs), 2 if value.kind == "TopK" else 1
            tensors[value], *further[value] = graph.op_with_outputs(
                count, value.kind, *sources, name=value.name or None, dtype=value.dtype, **value.attrs
            )
        elif holds_symbols(value.array):
            parts = [_extent(graph, number, value.dtype) for number in value.array.flat]
            joined = graph.op("Concat", *parts, axis=0, name="dims") if parts[1:] else parts[0]
            tensors[value] = graph.op("StaticReshape", joined, shape=value.shape, name="dims")
        else:
            tensors[value] = graph.constant(value.array)
    for name, value in outputs.items():
        graph.output(name, tensors[value])
    return graph


def _ancestors(values: Iterable[Value]) -> set[Value]:
    found, pending = set(), list(values)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += value.inputs
    return found


def _extent(graph: Graph, number: Any, dtype: DataType) -> LogicalTensor:
    """A number as a tensor. Only shapes carry symbols to the engine, so one is counted there: a sum of as many ones."""
    if not is_symbolic(number) or abs(number) > _MOST_COUNTED:
        return graph.constant(stored([int(number)], dtype))
    sign = graph.constant(stored([-1 if number < 0 else 1], DataType.s64))
    ones = graph.op("Expand", sign, shape=(abs(number),), name="dims")
    return graph.op("ReduceSum", ones, axes=(0,), keep_dims=True, dtype=dtype, name="dims")
