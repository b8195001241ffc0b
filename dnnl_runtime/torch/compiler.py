"""The entry point of the backend, which turns a graph that Dynamo captured into a callable."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext, detect_fake_mode
from torch.fx import Graph, GraphModule
from torch.fx.graph import _BoxedCodeGen

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.torch.corrections import correct
from dnnl_runtime.torch.decompositions import DECOMPOSITIONS
from dnnl_runtime.torch.dropout import draw_masks_from_keys
from dnnl_runtime.torch.input_writes import cut_between_updates
from dnnl_runtime.torch.options import BackendOptions
from dnnl_runtime.torch.partitioning import Partitioning
from dnnl_runtime.torch.report import Fallback, note_fallbacks
from dnnl_runtime.torch.sharing import forget_frozen_arrays
from dnnl_runtime.torch.strides import eager_strides, mend_composites
from dnnl_runtime.torch.subgraph import CompiledRegion
from dnnl_runtime.torch.tracing import NeedsAotAutograd, traced
from dnnl_runtime.torch.training import forward_and_backward
from dnnl_runtime.torch.whole_layers import keep_layers_whole

Compiled: TypeAlias = Callable[..., Any]

_log = logging.getLogger(__name__)


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Compiled:
    """Compile a graph for `torch.compile(module, backend="dnnl")`, which calls this function.

    `options` may hold "engine", "algorithm", "fallback", "frozen" (or "freezing"), "precision", "fpmath" and
    "deterministic"; `docs/pytorch.md` describes them. The only `mode` is the default.
    """
    check(mode in (None, "default"), f"mode is {mode!r}, but the dnnl backend has no modes")
    settings = BackendOptions.parse(options or {})
    correct(module)
    mend_composites(module)
    try:
        literals, graph = traced(module, example_inputs)
    except NeedsAotAutograd as reason:
        _log.debug("AOTAutograd traces this graph: %s", reason)
    else:
        return _from_our_trace(settings, module, literals, graph)
    return _through_aot_autograd(settings, module, example_inputs)


vars(backend)["reset"] = forget_frozen_arrays  # `torch.compiler.reset` calls it.
keep_layers_whole(backend)


def _from_our_trace(settings: BackendOptions, module: GraphModule, literals: torch.nn.Module, graph: Graph) -> Compiled:
    inputs = enumerate(module.graph.find_nodes(op="placeholder"))
    weights = {at for at, node in inputs if node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")}
    draw_masks_from_keys(graph)
    run = _divided(settings, literals, graph, weights)
    return lambda *args: run(list(args))


def _through_aot_autograd(settings: BackendOptions, module: GraphModule, example_inputs: Sequence[Any]) -> Compiled:
    # AOTAutograd turns mutations into plain ATen ops, restores aliases, and knows whether gradients are needed.
    lower = aot_autograd(
        inference_compiler=partial(_for_inference, settings),
        fw_compiler=partial(_for_training, settings),
        bw_compiler=partial(_for_training, settings),
        partition_fn=forward_and_backward,
        decompositions=DECOMPOSITIONS,
        keep_inference_input_mutations=True,
    )
    with eager_strides(detect_fake_mode(example_inputs)):
        return lower(module, example_inputs)


def _for_inference(options: BackendOptions, module: GraphModule, example_inputs: Sequence[Any]) -> Compiled:
    metadata = TracingContext.get().fw_metadata
    weights = set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices) if metadata else ()
    draw_masks_from_keys(module.graph)
    return _divided(options, module, module.graph, weights)


def _divided(options: BackendOptions, literals: torch.nn.Module, graph: Graph, weights: Collection[int]) -> Compiled:
    cut_between_updates(graph)
    parts, context = Partitioning(graph, weights, options), TracingContext.try_get()
    if parts.fallbacks and not options.fallback:
        listed = "".join(f"\n  {each}" for each in dict.fromkeys(parts.fallbacks))
        raise Unimplemented(f"fallback is False, but these ops would run in PyTorch:{listed}")
    # With Inductor's freezing flag, Dynamo keeps a deleted module's parameters alive. It lists the modules here, so the
    # packed weights can be freed with them.
    modules = context.module_context.nn_modules.values() if context and options.frozen else ()
    owners = [each for each in modules if isinstance(each, torch.nn.Module)]
    subgraph = partial(CompiledRegion, options, owners=owners)
    rewritten = parts.rewritten(subgraph)
    rewritten.set_codegen(_BoxedCodeGen())  # Boxed code empties its argument list, so each is freed after its last use.
    return _reporting(GraphModule(literals, rewritten), parts.fallbacks)


def _for_training(options: BackendOptions, module: GraphModule, example_inputs: Sequence[Any]) -> Compiled:
    """Compile without `frozen` or `precision`: weights change between steps, and small gradients need f32."""
    live = options._replace(frozen=False, numerics=options.numerics._replace(precision=None))
    return _divided(live, module, module.graph, ())


def _reporting(module: GraphModule, fallbacks: Sequence[Fallback]) -> Compiled:
    def run(args: list[Any]) -> Any:
        note_fallbacks(fallbacks)
        return module.forward(args)

    vars(run)["_boxed_call"] = True  # AOTAutograd passes the arguments as one list.
    return run
