"""A model's script as text."""

from __future__ import annotations

import textwrap
from collections.abc import Callable

from dnnl_runtime.graph.running.stage_graph import StageGraph
from dnnl_runtime.onnx.staging.script import Context, walk
from dnnl_runtime.onnx.staging.stage import ModelStage
from dnnl_runtime.text import printable


def text(whole: ModelStage, context: Context, describe: Callable[[StageGraph], str]) -> str:
    """Describe the script with a line for each step, and with `describe(graph)` under each stage."""
    engine = context.settings.engine
    if whole.parts is None:
        graph = whole.latest(context)
        return describe(graph) if graph else f"model on {engine}: compiled when a call, or prepare(), gives its inputs"
    lines = [f"model on {engine}, in stages"]
    for depth, step, own in walk([whole], context):
        lines.append("  " * depth + printable(str(step)))
        if isinstance(step, ModelStage):
            graph = step.latest(own)
            lines.append(
                textwrap.indent(describe(graph) if graph else "compiled when a call reaches it", "  " * (depth + 1))
            )
    return "\n".join(lines)
