"""Running a model's nodes on `Traced`s, which leaves a graph."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import TypeAlias

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.graph.building.checks import Checks
from dnnl_runtime.graph.building.emitting import emit
from dnnl_runtime.graph.building.folding import Array
from dnnl_runtime.graph.building.needs import NeedsInput
from dnnl_runtime.graph.building.outline import Outline
from dnnl_runtime.graph.building.traced import Traced, initializer, input_tensor, name_new
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import Restart, fixed, is_symbolic
from dnnl_runtime.graph.sizes.variants import Pattern
from dnnl_runtime.onnx.call import Call
from dnnl_runtime.onnx.definition import Body, Definition, Input, OnnxNode
from dnnl_runtime.onnx.ops import CONVERTERS
from dnnl_runtime.onnx.types import check_types

MOST_TRACED_NODES = 500_000

_Names: TypeAlias = MutableMapping[str, Traced | None]


def trace(definition: Definition, algorithm: str, given: Mapping[str, Array], dims: Mapping[str, Dims]) -> Outline:
    """The graph for inputs of these dims. `given` holds the values of those that shape it."""
    inputs = [input_tensor(name, port.dtype, dims[name], given.get(name)) for name, port in definition.inputs.items()]
    tracer, body = _Tracer(algorithm), definition.body
    try:
        results = tracer.subgraph(body, inputs, {})
    except RecursionError:
        raise Unimplemented("a shape or a condition depends on too long a chain of ops") from None
    outputs = dict(zip(body.outputs, results, strict=True))
    for name, dtype in definition.outputs.items():
        check(
            dtype in (None, outputs[name].dtype), f"output {name!r} is declared {dtype}, but is {outputs[name].dtype}"
        )
    return emit(inputs, outputs, tracer.checks)


class _Tracer:
    def __init__(self, algorithm: str) -> None:
        self._algorithm, self._count = algorithm, 0
        self.checks = Checks()

    def subgraph(self, body: Body, arguments: Sequence[Traced], outer: _Names, prefix: str = "") -> list[Traced]:
        check(len(arguments) == len(body.inputs), f"its body has {len(body.inputs)} inputs, expected {len(arguments)}")
        results = self._body(body, arguments, outer, prefix)
        check(all(results), "an output of its body is an input that was left out")
        return list(filter(None, results))

    def _body(self, body: Body, arguments: Sequence[Traced | None], outer: _Names, prefix: str) -> list[Traced | None]:
        self._count += len(body.nodes) + 1
        if self._count > MOST_TRACED_NODES:
            raise Unimplemented(f"its loops unroll to more than {MOST_TRACED_NODES:,} nodes")
        own: _Names = {name: initializer(array) for name, array in body.constants.items()}
        own.update(dict.fromkeys(body.inputs) | dict(zip(body.inputs, arguments, strict=False)))
        names = ChainMap(own, outer)
        for node in body.nodes:
            try:
                results = self._node(node, names, prefix + node.name)
            except (InvalidArguments, Unimplemented) as error:
                raise type(error)(f"{node}: {error}") from None
            except (Restart, NeedsInput) as need:
                need.cause = need.cause or str(node)
                raise
            own.update(zip(node.outputs, results, strict=False))
        return [names.get(name) for name in body.outputs]

    def _node(self, node: OnnxNode, names: _Names, label: str) -> Sequence[Traced | None]:
        inputs = [names[name] if name else None for name in node.inputs]
        check_types(node.parameters, [value.dtype if value else None for value in inputs])

        def by_definition(*others: Traced | None) -> list[Traced | None]:
            return self._body(_function_body(node, others or inputs), others or inputs, {}, f"{label}/")

        def run(body: Body, arguments: Sequence[Traced]) -> list[Traced]:
            return self.subgraph(body, arguments, names, f"{label}/")

        if converter := node.version and CONVERTERS.get(node.op_type):
            results = converter(Call(node, self._algorithm, self.checks, run, by_definition), *inputs)
        else:
            results = by_definition()
        results = [results] if isinstance(results, Traced) else results
        for number, name in enumerate(node.outputs):
            if name and not any(results[number : number + 1]):
                raise Unimplemented(f"its output {number}, {name!r}, is not supported")
        name_new(filter(None, results), label)
        self.checks.sign(node, label)
        return results


def _function_body(node: OnnxNode, inputs: Sequence[Traced | None]) -> Body:
    def body(describe: Callable[[Dims], Pattern]) -> Body:
        if not node.function:  # A later release has saved the model.
            raise Unimplemented("this release does not support it")
        return node.function(tuple(Input(each.dtype, describe(each.shape)) if each else None for each in inputs))

    try:
        return body(lambda dims: tuple(None if is_symbolic(dim) else dim for dim in dims))
    except InvalidArguments:  # Some definitions are written for given dims.
        return body(fixed)
