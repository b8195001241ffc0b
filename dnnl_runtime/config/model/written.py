"""A model whose ops are listed in its TOML table."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from dnnl_runtime import graph as graphs
from dnnl_runtime.config.model.blocks import Unfolding
from dnnl_runtime.config.model.layers import LayerBuilder
from dnnl_runtime.config.model.model import Compiled, Model
from dnnl_runtime.config.model.ports import read_inputs
from dnnl_runtime.config.model.weights import RANDOM, StoredWeights, random_weights
from dnnl_runtime.config.notation import Dims
from dnnl_runtime.config.runtime import RuntimeSettings
from dnnl_runtime.config.schema import MODEL
from dnnl_runtime.config.values import MAX_ELEMENTS, ConfigValue
from dnnl_runtime.errors import suggest
from dnnl_runtime.graph import Graph, LogicalTensor
from dnnl_runtime.graph.running.executable import Settings
from dnnl_runtime.locks import cached_property


class Network(NamedTuple):
    graph: Graph
    flops: int
    result_dims: Dims


class WrittenModel(Model):
    """A model built from `ops` and `blocks`. Its weights are not read until the network is needed."""

    def __init__(self, table: ConfigValue, runtime: RuntimeSettings, flags: ConfigValue) -> None:
        table.table(MODEL)
        super().__init__(table, runtime, read_inputs(table["inputs"], flags))
        self._ops = Unfolding(table["ops"], table["blocks"], list(self._inputs))
        self._result_name, self._outputs = self._find_outputs()
        self._read_destinations(flags, self._outputs)
        self._weights = flags["weights"].over(table["weights"])
        self._has_random_weights = self._weights.raw == RANDOM
        self._count_classes(self._rehearse().result_dims)
        last = self._ops.layers[self._ops.last - len(self._inputs)].table
        is_log = str(last["algorithm"].raw).lower().strip() == "log"
        self._gives_probabilities = last["op"].text().lower() == "softmax" and not is_log

    @cached_property
    def network(self) -> Network:
        """The graph with its weights, which are downloaded if necessary."""
        weights = random_weights if self._has_random_weights else StoredWeights(self._weights)
        graph = Graph()
        return self._network_in(graph, lambda name, dims, op: graph.constant(weights(name, dims, op)))

    def flops(self, compiled: Compiled) -> int:
        return self.network.flops

    def _compile(self, settings: Settings) -> Compiled:
        options = {"fallback": settings.fallback, "policy": settings.policy, **settings.numerics._asdict()}
        return graphs.compile(self.network.graph, settings.engine, **options)

    def _find_outputs(self) -> tuple[str, dict[str, int]]:
        """Return the name of the last op's result, and the result number of each output, including that one."""
        names = {name: number for name, number in self._ops.names.items() if name not in self._inputs}
        outputs = {}
        for name, file in self._table["outputs"].table().items():
            if name not in names:
                raise file.error(f"no op in model.ops has this name{suggest(name, names)}")
            outputs[name] = names[name]
        if min([self._ops.last, *outputs.values()]) < len(self._inputs):
            raise self._table["ops"].error("an output is just an input: no op that leads to it is in effect")
        last = next((name for name, number in (outputs | names).items() if number == self._ops.last), "output")
        if names.get(last, self._ops.last) != self._ops.last:
            raise self._table["ops"].error("name the last op, since an earlier one has taken the name 'output'")
        return last, outputs | {last: self._ops.last}

    def _rehearse(self) -> Network:
        """Build the graph with placeholder weights, so that mistakes are reported before anything is downloaded."""
        graph, total = Graph(), 0

        def placeholder(name: str, dims: Dims, op: ConfigValue) -> LogicalTensor:
            nonlocal total
            total += math.prod(dims)
            if total > MAX_ELEMENTS:
                raise op.error(f"the weights so far are over the limit of {MAX_ELEMENTS:,} elements")
            return graph.input(name, dims)

        return self._network_in(graph, placeholder)

    def _network_in(self, graph: Graph, parameter: Callable[[str, Dims, ConfigValue], LogicalTensor]) -> Network:
        builder = LayerBuilder(graph, parameter)
        results = [graph.input(name, values.shape) for name, values in self.inputs.items()]
        for layer in self._ops.layers:
            results.append(builder.add(layer, [results[number] for number in layer.inputs]))
        for name, number in self._outputs.items():
            graph.output(name, results[number])
        return Network(graph, builder.flops, results[self._ops.last].shape)
