"""Compiling a graph that was built through the graph API."""

from __future__ import annotations

from dnnl_runtime.api import Engine, EngineLike
from dnnl_runtime.errors import check, choose
from dnnl_runtime.graph.backends.constants import private_copies
from dnnl_runtime.graph.backends.numerics import Numerics
from dnnl_runtime.graph.building.outline import outline_of
from dnnl_runtime.graph.graph import Graph, dim_names_of
from dnnl_runtime.graph.partitions.partitioning import POLICIES
from dnnl_runtime.graph.running.compiled_graph import CompiledGraph, Port, compiled_outline
from dnnl_runtime.graph.running.executable import Settings
from dnnl_runtime.graph.sizes.variants import is_open


def compile(
    graph: Graph,
    engine: EngineLike | None = None,
    *,
    fallback: bool = True,
    policy: str = "fusion",
    blocked_layouts: bool = True,
    precision: str | None = None,
    fpmath: str | None = None,
    deterministic: bool = False,
) -> CompiledGraph:
    """Compile a whole graph into one callable, and prepare its constants. The graph is not changed.

    `engine` defaults to the graph's engine kind. Work that the engine cannot do runs on the CPU, with a warning; with
    `fallback=False` it raises `Unimplemented` instead. `policy` is as for `Graph.get_partitions`, and `blocked_layouts`
    as for `Partition.compile`.

    With `precision="f16"` or `"bf16"`, f32 activations and weights are stored in that type, while inputs and outputs
    keep their types. `fpmath`, which defaults to the graph's, and `deterministic` are passed to every primitive.
    """
    check(isinstance(graph, Graph), f"expected a Graph, got a {type(graph).__name__}")
    outline, ports = outline_of(graph), {}
    for name, tensor in outline.inputs.items():
        assert tensor.dtype
        labels = dim_names_of(graph).get(name) or [None] * len(tensor.pattern)
        ports[name] = Port(tensor.dtype, [label or dim for label, dim in zip(labels, tensor.pattern, strict=True)])
    # A later call may compile again, and the caller could have changed the arrays by then.
    if any(is_open(dim) for port in ports.values() for dim in port.pattern):
        outline = outline._replace(constants=private_copies(outline.constants), has_private_constants=True)
    numerics = Numerics.parse(precision, fpmath, deterministic)
    settings = Settings(Engine.of(engine or graph.engine_kind), fallback, policy, blocked_layouts, numerics)
    choose("policy", policy, POLICIES)
    return compiled_outline(ports, outline, settings)
