"""Describes a compiled graph as text, and as a Graphviz drawing."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.running.executable import Piece
from dnnl_runtime.text import printable

if TYPE_CHECKING:
    from dnnl_runtime.graph.backends.backend import Step

_COLOURS = {"reorder": "khaki", "transfer": "salmon"}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def lines(pieces: Sequence[Piece]) -> Iterator[str]:
    for number, (partition, built, _) in enumerate(pieces):
        yield f"partition {number} of {partition.backend}: {len(partition.ops)} ops"
        yield from (printable(f"  once  {step}") for step in built.preparation)
        yield from (printable(f"  run   {step}") for step in built.steps)


def dot(pieces: Sequence[Piece], inputs: Mapping[str, LogicalTensor], outputs: Mapping[str, LogicalTensor]) -> str:
    """Draw a cluster for each partition and a box for each step. Reorders and transfers are coloured."""
    text = ["digraph model {", '  node [shape=box, style=filled, fillcolor=white, fontname="sans-serif"];']
    writers: dict[Hashable, str] = {}
    edges: list[tuple[Hashable, str]] = []
    for number, (name, tensor) in enumerate(inputs.items()):
        text.append(f"  input{number} [shape=ellipse, label={_quoted(name)}];")
        writers[tensor.id] = f"input{number}"
    for number, (partition, built, _) in enumerate(pieces):
        text += [
            f"  subgraph cluster{number} {{",
            f"    label={_quoted(f'partition {number} of {partition.backend}')};",
        ]
        for position, step in enumerate(built.steps):
            node, colour = f"step{number}_{position}", _COLOURS.get(step.kind, "white")
            text.append(f"    {node} [fillcolor={colour}, label={_label(step)}];")
            edges += [(source, node) for source in step.reads or [t.id for op in step.ops for t in op.inputs]]
            writers |= dict.fromkeys(step.writes or [t.id for op in step.ops for t in op.outputs], node)
        text.append("  }")
    for number, (name, tensor) in enumerate(outputs.items()):
        text.append(f"  output{number} [shape=ellipse, label={_quoted(name)}];")
        edges.append((tensor.id, f"output{number}"))
    arrows = dict.fromkeys((writers[source], node) for source, node in edges if writers.get(source, node) != node)
    return "\n".join([*text, *(f"  {tail} -> {head};" for tail, head in arrows), "}\n"])


def _label(step: Step) -> str:
    return _quoted(step.name, step.work, f"{step.impl} on {step.engine}")


def _quoted(*lines: str) -> str:
    return '"' + "\\n".join(printable(line).translate(_ESCAPES) for line in lines) + '"'
