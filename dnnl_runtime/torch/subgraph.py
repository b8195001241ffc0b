"""The callable that runs a compiled region from within PyTorch's part of a graph."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad
from torch.fx import Node, map_arg

from dnnl_runtime.errors import InvalidArguments, Unimplemented
from dnnl_runtime.graph.backends.numerics import magnitude
from dnnl_runtime.graph.building.outline import Outline
from dnnl_runtime.graph.running.addressed_graph import AddressedGraph
from dnnl_runtime.graph.running.executable import Settings
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import Restart, is_symbolic
from dnnl_runtime.torch.extents import evaluate
from dnnl_runtime.torch.freezing import Freezer
from dnnl_runtime.torch.geometry import Geometries, Geometry
from dnnl_runtime.torch.input_writes import InputWrites
from dnnl_runtime.torch.nodes import computes, example, is_float_arithmetic, is_literal
from dnnl_runtime.torch.options import BackendOptions
from dnnl_runtime.torch.report import Fallback, note_fallbacks, note_run
from dnnl_runtime.torch.sharing import resources_of
from dnnl_runtime.torch.tensors import UnreadableTensor, address, borrow
from dnnl_runtime.torch.translation import Region, Translation

_MOST_GEOMETRIES = 16


class CompiledRegion:
    def __init__(self, options: BackendOptions, region: Region, owners: Sequence[torch.nn.Module]) -> None:
        self.__name__ = "subgraph"  # FX names the call after it.
        self._options, self._region = options, region
        translation = Translation(region, options)
        self._freezer = Freezer(
            [
                at
                for at, node in enumerate(region.inputs)
                if node in region.weights
                if options.frozen or is_literal(node)
            ],
            [at for at, node in enumerate(region.inputs) if is_float_arithmetic(node)],
            partial(_compile, translation, options),
            owners,
        )
        self._geometry = lru_cache(_MOST_GEOMETRIES)(Geometries(translation).at)
        self._refusals: dict[tuple[int, ...], str] = {}
        """The reason for each set of sizes that failed to compile, so that it is not tried again."""

    def __call__(self, *args: Any) -> Sequence[torch.Tensor]:
        sizes = args[len(self._region.inputs) :]
        if forward_ad._current_level >= 0:
            return self._in_pytorch(args, "forward-mode gradients may be needed")
        if sizes in self._refusals:
            return self._in_pytorch(args, self._refusals[sizes])
        try:
            results = self._run(args, self._geometry(sizes))
        except UnreadableTensor as error:
            return self._in_pytorch(args, str(error))
        except (Unimplemented, InvalidArguments) as error:  # The converters were tried only on the traced sizes.
            self._refusals[sizes] = str(error)
            return self._in_pytorch(args, str(error))
        if results is None:
            return self._in_pytorch(args, "an index, a divisor or an integer result is out of range")
        return results

    def _run(self, args: Sequence[Any], geometry: Geometry) -> list[torch.Tensor] | None:
        """Run the graph. If a run-time check fails, return None and leave all inputs unchanged."""
        model = self._freezer.graph_for(args)
        copies: list[NDArray[Any]] = []
        inputs, results = geometry.addresses(args, model.input_names, copies), geometry.new_results()
        outputs = {name: address(each) for name, each in results.items()}
        writes = InputWrites(geometry, args, inputs, model.overwritten_at(geometry.dims)) if geometry.written else None
        conditions = model.run_at(geometry.dims, inputs, outputs | writes.addresses if writes else outputs)
        note_run(model)
        if not all(conditions.values()):
            return None
        if writes:
            writes.finish()
        return list(results.values())

    def _in_pytorch(self, args: Sequence[Any], reason: str) -> Sequence[torch.Tensor]:
        """Run the region in PyTorch. Warnings come afterwards, so that bad input raises eager mode's own error."""
        region = self._region
        values = dict(zip(region.inputs, args, strict=False))
        bindings = dict(zip(region.sizes, args[len(region.inputs) :], strict=True))

        def value_of(node: Node) -> Any:
            return values[node] if node in values else evaluate(example(node), bindings)

        for node in region.nodes:
            assert callable(node.target)
            values[node] = node.target(*map_arg(node.args, value_of), **map_arg(node.kwargs, value_of))
        if not self._options.fallback:
            raise Unimplemented(f"fallback is False, but a subgraph would run in PyTorch: {reason}")
        warnings.warn(f"the dnnl backend leaves a subgraph to PyTorch: {reason}", RuntimeWarning, stacklevel=1)
        note_fallbacks([Fallback(str(node.target), reason) for node in region.nodes if computes(node)])
        for node, value in region.writes.items():
            values[node].copy_(values[value])
        return [values[node] for node in region.outputs]


def _compile(
    translation: Translation, options: BackendOptions, arrays: Mapping[int, NDArray[Any]], args: Sequence[Any]
) -> AddressedGraph:
    region = translation.region
    constants = {region.inputs[at]: array for at, array in arrays.items()}
    weights = {n.name: args[at] for at, n in enumerate(region.inputs) if n in region.weights and at not in arrays}
    narrowed = [name for name, each in weights.items() if options.numerics.precision and each.dtype == torch.float32]
    settings = Settings(
        options.engine,
        options.fallback,
        numerics=options.numerics,
        magnitudes={name: magnitude(borrow(weights[name])) for name in narrowed},
    )
    is_waiting = True

    def trace(dims: Mapping[str, Dims]) -> Outline:
        # Wait for a real call. Before one, open dims get made-up values, which may violate Dynamo's guards.
        if is_waiting and any(is_symbolic(*each) for each in dims.values()):
            raise Restart(())
        return translation.graph(constants, dims)

    model = AddressedGraph(translation.ports(constants), trace, settings, resources_of(options.engine))
    is_waiting = False
    return model
