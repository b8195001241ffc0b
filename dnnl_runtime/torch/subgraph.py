"""What PyTorch's part of a graph calls in the place of a region."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad
from torch.fx import Node, map_arg

from dnnl_runtime.errors import InvalidArguments, Unimplemented
from dnnl_runtime.graph import CompiledGraph, Graph
from dnnl_runtime.graph.compiled_graph import compile_traced
from dnnl_runtime.graph.executable import Settings
from dnnl_runtime.graph.layouts import Dims
from dnnl_runtime.graph.symbols import Restart, is_symbolic
from dnnl_runtime.torch.extents import evaluate
from dnnl_runtime.torch.nodes import computes, example, is_float_arithmetic
from dnnl_runtime.torch.options import Options
from dnnl_runtime.torch.packing import Packings
from dnnl_runtime.torch.report import Fallback, note_fallbacks, note_run
from dnnl_runtime.torch.tensors import adopt, borrow
from dnnl_runtime.torch.translation import Region, Translation, size_port_dims

_MOST_COPIED = 1 << 16


class Subgraph:
    def __init__(self, options: Options, region: Region) -> None:
        self.__name__ = "subgraph"  # FX names the call after it.
        self._options, self._region = options, region
        self._translation = Translation(region, options.algorithm)
        self._packings = Packings(
            [at for at, node in enumerate(region.inputs) if node in region.parameters],
            [at for at, node in enumerate(region.inputs) if is_float_arithmetic(node)],
            partial(
                _compile,
                self._translation,
                region,
                Settings(options.engine, options.fallback, numerics=options.numerics, most_staged_bytes=_MOST_COPIED),
            ),
        )
        self._refusals: dict[tuple[int, ...], str] = {}
        """By sizes, so that a compilation fails only once."""

    def __call__(self, *args: Any) -> Sequence[torch.Tensor]:
        region, sizes = self._region, args[len(self._region.inputs) :]
        if forward_ad._current_level >= 0:
            return self._in_pytorch(args, "forward-mode gradients may be needed")
        if sizes not in self._refusals:
            try:
                arrays = self._run(args)
            except (Unimplemented, InvalidArguments) as error:  # Converters were tried on the traced sizes alone.
                self._refusals[sizes] = str(error)
        if sizes in self._refusals:
            return self._in_pytorch(args, self._refusals[sizes])
        arrangements = self._translation.arrangements
        outputs = [adopt(arrays.pop(node.name).transpose(arrangements[node].inverse)) for node in region.outputs]
        if not all(condition.all() for condition in arrays.values()):
            return self._in_pytorch(args, "an index, a divisor or an integer result is out of range")
        return outputs

    def _run(self, args: Sequence[Any]) -> dict[str, NDArray[Any]]:
        region, translation = self._region, self._translation
        model, constants, _ = self._packings.current(args)
        inputs = {
            node.name: translation.arrangements[node].stored(borrow(args[at]))
            for at, node in enumerate(region.inputs)
            if at not in constants
        }
        for symbol, value in zip(region.sizes, args[len(region.inputs) :], strict=True):
            if symbol in translation.hidden_sizes:
                inputs[str(symbol)] = np.empty(size_port_dims(value), np.uint8)
        outputs = model(inputs)
        note_run(model)
        return outputs

    def _in_pytorch(self, args: Sequence[Any], reason: str) -> Sequence[torch.Tensor]:
        """It runs before any complaint of ours, so that bad input raises what it does in eager mode."""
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
        return [values[node] for node in region.outputs]


def _compile(
    translation: Translation, region: Region, settings: Settings, arrays: Mapping[int, NDArray[Any]]
) -> CompiledGraph:
    constants = {region.inputs[at]: array for at, array in arrays.items()}
    is_waiting = True

    def trace(dims: Mapping[str, Dims]) -> Graph:
        # Ahead of a call, unknown dims get made-up values, for which Dynamo's guards need not hold.
        if is_waiting and any(is_symbolic(*each) for each in dims.values()):
            raise Restart(())
        return translation.graph(constants, dims)

    model = compile_traced(translation.ports(constants), trace, settings)
    is_waiting = False
    return model
