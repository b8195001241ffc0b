"""A [model], from its table to a graph with its inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

from dnnl_runtime import graph as graphs
from dnnl_runtime.config.model.blocks import Unfolding
from dnnl_runtime.config.model.classes import Guess, best_guesses, read_labels
from dnnl_runtime.config.model.layers import LayerBuilder
from dnnl_runtime.config.model.ports import read_destinations, read_inputs, save_outputs
from dnnl_runtime.config.model.weights import RANDOM, StoredWeights, random_weights
from dnnl_runtime.config.notation import Dims
from dnnl_runtime.config.runtime import Runtime
from dnnl_runtime.config.values import MAX_ELEMENTS, Value
from dnnl_runtime.errors import suggest
from dnnl_runtime.graph import Graph, LogicalTensor
from dnnl_runtime.testing.data import Array

DEFAULT_TOP = 5
_KEYS = ("name", "ops", "blocks", "weights", "inputs", "outputs", "labels", "top")


class Network(NamedTuple):
    graph: Graph
    flops: int
    result_dims: Dims


class Model:
    """Making one finds the mistakes in its table and its inputs. The weights are read when they are needed."""

    def __init__(self, table: Value, runtime: Runtime, flags: Value) -> None:
        table.table(_KEYS)
        self._table, self._flags, self.runtime = table, flags, runtime
        self.name = table["name"].text() if table["name"].is_given else ""
        self._inputs = read_inputs(table["inputs"], flags)
        self._ops = Unfolding(table["ops"], table["blocks"], list(self._inputs))
        self._result_name, self._outputs = self._find_outputs()
        self.destinations = read_destinations(
            table["outputs"], flags, self._outputs, self._result_name, self._inputs.values()
        )
        self._weights = flags["weights"].over(table["weights"])
        result_dims = self._rehearse().result_dims
        self._classes = result_dims[1] if len(result_dims) == 2 else 0
        self._top = table["top"].default(DEFAULT_TOP).integer()
        if table["labels"].is_given and not self._classes:
            raise table["labels"].error(f"needs a result of [batch, classes], but the last op gives {result_dims}")

    @property
    def label(self) -> str:
        inputs = (f"{name}={'x'.join(map(str, values.shape))}" for name, values in self.inputs.items())
        return " ".join(["model", *inputs, *["weights=random"] * (self._weights.raw == RANDOM)])

    @property
    def inputs(self) -> dict[str, Array]:
        """An input that has no file is random."""
        return {name: given.values for name, given in self._inputs.items()}

    def require_real_inputs(self) -> None:
        for given in self._inputs.values():
            if not given.files:
                raise given.place.error("has no file; give a photo or a .npy file after the config, or --input random")

    @cached_property
    def network(self) -> Network:
        """The graph with its weights, which are fetched if need be."""
        weights = random_weights if self._weights.raw == RANDOM else StoredWeights(self._weights)
        graph = Graph()
        return self._build(graph, lambda name, dims, op: graph.constant(weights(name, dims, op)))

    def compile(self) -> graphs.CompiledGraph:
        """Under `strict`, nothing falls back to the CPU."""
        with self.runtime.steering():
            return graphs.compile(self.network.graph, self.runtime.engine, fallback=not self.runtime.overrides.strict)

    def save(self, outputs: Mapping[str, Array]) -> None:
        save_outputs(self.destinations, outputs)

    def labels(self) -> list[str] | None:
        """The names of the classes. Random weights know no classes, so then nothing is fetched."""
        is_wanted = self._table["labels"].is_given and self._top and self._weights.raw != RANDOM
        return read_labels(self._table["labels"], self._classes) if is_wanted else None

    def guesses(self, outputs: Mapping[str, Array], labels: list[str] | None) -> list[list[Guess]]:
        """For each item of the batch, its likeliest classes; nothing unless the result is [batch, classes]."""
        if self._classes < 2 or not self._top:
            return []
        last = self._ops.layers[-1].table
        is_softmax = last["op"].text().lower() == "softmax" and str(last["algorithm"].raw).lower().strip() != "log"
        return [best_guesses(row, self._top, labels, are_logits=not is_softmax) for row in outputs[self._result_name]]

    def _find_outputs(self) -> tuple[str, dict[str, int]]:
        """The name of the last op's result, and the numbers of the outputs: that result and the ops in `outputs`."""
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
        """Build with placeholders for weights, so that a mistake shows before anything is downloaded."""
        graph, total = Graph(), 0

        def placeholder(name: str, dims: Dims, op: Value) -> LogicalTensor:
            nonlocal total
            total += math.prod(dims)
            if total > MAX_ELEMENTS:
                raise op.error(f"the weights so far are over the limit of {MAX_ELEMENTS:,} elements")
            return graph.input(name, dims)

        return self._build(graph, placeholder)

    def _build(self, graph: Graph, parameter: Callable[[str, Dims, Value], LogicalTensor]) -> Network:
        builder = LayerBuilder(graph, parameter)
        results = [graph.input(name, values.shape) for name, values in self.inputs.items()]
        for layer in self._ops.layers:
            results.append(builder.add(layer, [results[number] for number in layer.inputs]))
        for name, number in self._outputs.items():
            graph.output(name, results[number])
        return Network(graph, builder.flops, results[self._ops.last].shape)
