"""Runs a model's nodes on `Traced` tensors, which builds a graph or shows where the model must be cut into stages."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from dnnl_runtime.errors import Error, InvalidArguments, Unimplemented, check
from dnnl_runtime.graph.building.algebra import full, narrow
from dnnl_runtime.graph.building.checks import Checks
from dnnl_runtime.graph.building.emitting import emit, value_numbering
from dnnl_runtime.graph.building.folding import Array
from dnnl_runtime.graph.building.needs import MOST_SYMBOLS, NeedsData, NeedsInput
from dnnl_runtime.graph.building.outline import Outline
from dnnl_runtime.graph.building.traced import INPUT, Traced, ancestors, initializer, input_tensor, name_new
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import Restart, fixed, is_symbolic
from dnnl_runtime.graph.sizes.variants import Pattern
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Prefix
from dnnl_runtime.onnx.definition import STEP_OPS, Body, Input, OnnxNode
from dnnl_runtime.onnx.ops import CONVERTERS
from dnnl_runtime.onnx.staging.flow import Flow, name_of, part_name, parts_among
from dnnl_runtime.onnx.staging.needs import NeedsCut, NeedsKeys, SizeSource
from dnnl_runtime.onnx.types import check_types

_MOST_CONDITIONS = 2
"""The most If conditions that a stage takes from the model's inputs, since each combination compiles anew."""


def trace(
    flow: Flow,
    algorithm: str,
    inputs: Mapping[str, tuple[DataType, Dims]],
    given: Mapping[str, Array],
    containers: Collection[str],
    outputs: Mapping[str, str],
) -> Outline:
    """Build the graph from inputs of these types and dims to the values that `outputs` names.

    `given` holds the values of the inputs that determine sizes. `containers` names the available sequences and empty
    optionals.
    """
    ports = {name: input_tensor(name, dtype, dims, given.get(name)) for name, (dtype, dims) in inputs.items()}
    tracer = _Tracer(flow, _Shared(algorithm, ports), dict(ports), containers)
    try:
        results = dict(zip(outputs.values(), tracer.stage(list(outputs.values())), strict=True))
    except RecursionError:
        raise Unimplemented("a shape or a condition depends on too long a chain of ops") from None
    declared = {name: each.dtype for name, each in zip(flow.body.outputs, flow.body.declared, strict=False) if each}
    for label, name in outputs.items():
        dtype = results[name].dtype
        check(declared.get(name, dtype) == dtype, f"output {label!r} is declared {declared.get(name)}, but is {dtype}")
    if tracer.shared.seeds:
        raise NeedsKeys(tracer.shared.seeds)
    return emit(ports.values(), {label: results[name] for label, name in outputs.items()}, tracer.shared.checks)


def foreseen(
    flow: Flow, algorithm: str, forms: Mapping[str, tuple[Dims, Any]], available: Collection[str], name: str
) -> Input | None:
    """Infer a value's type and dims from those of the available tensors, or return None if they are not enough."""
    ports = {each: input_tensor(each, DataType.of(dtype), dims) for each, (dims, dtype) in forms.items()}
    with suppress(Error, NeedsCut, NeedsInput):
        (result,) = _Tracer(flow, _Shared(algorithm, ports), dict(ports), set(available) - ports.keys()).stage([name])
        return Input(result.dtype, result.shape)
    return None


class _NeedsStep(Exception):
    """The node must run between graphs."""


class _NeedsParts(Exception):
    """The converter can continue only after an earlier stage has computed these tensors."""

    def __init__(self, parts: Sequence[Traced]) -> None:
        self.parts = parts


class _Shared:
    """The state that a stage's trace shares with the nested traces of its ops' definitions."""

    def __init__(self, algorithm: str, ports: Mapping[str, Traced]) -> None:
        self.algorithm, self.ports, self.checks = algorithm, ports, Checks()
        self.seeds: dict[str, float | None] = {}
        """The seeds of the random ops that have no input for their key yet."""

    def random_key(self, name: str, seed: float | None) -> Traced:
        if name not in self.ports:
            self.seeds[name] = seed
        return self.ports.get(name) or input_tensor(name, DataType.s64, (2,))


class _Tracer:
    def __init__(
        self, flow: Flow, shared: _Shared, values: dict[str, Traced | None], containers: Collection[str] = ()
    ) -> None:
        self._flow, self.shared, self._values, self._containers = flow, shared, values, containers
        self._conditions: set[str] = set()
        self._wanted: set[str] = set()
        values.update(dict.fromkeys([*containers, ""]))

    def stage(self, outputs: Sequence[str]) -> list[Traced]:
        """Trace a stage. It continues past a node that needs a cut, so one cut serves all independent needs."""
        need, blocked, from_steps, own = NeedsCut(), set[str](), set[str](), list(self.shared.ports)
        self._wanted = wanted = set(outputs)
        numbering, counts = value_numbering(), dict[int, str]()
        self._values.update({name: None for name in self._flow.body.inputs if name not in self._values})
        for node in self._flow.nodes_for(outputs, self._values):
            try:
                awaited = blocked and blocked.intersection(self._flow.reads(node))
                if awaited and node.op_type in STEP_OPS and awaited <= from_steps:
                    raise _NeedsStep
                if not awaited:
                    self._node(node, "")
                    own += node.outputs
                    # With these dims the node needs no earlier stage, although it did with those that caused the cut.
                    self._values.update({name: _no_part() for name in parts_among(node, wanted)})
                    continue
            except _NeedsStep:
                need.steps.append(node)
                from_steps.update(node.outputs)
            except _NeedsParts as first:
                parts = {part_name(node, number): part for number, part in enumerate(first.parts)}
                if wanted.issuperset(parts):
                    name_new(first.parts, node.name)
                    self.shared.checks.sign(node, node.name)
                    self._values.update(parts)
                    continue
                for name, part in parts.items():
                    symbol = "" if part.rank else counts.setdefault(numbering(part), node.name)
                    need.values[name] = SizeSource(str(node), symbol) if symbol else None
            except NeedsData as data:
                for name, source in self._to_be_computed(node, data, own).items():
                    need.values[name] = need.values.get(name) or source
            blocked.update(node.outputs)
        if need.values or need.steps or not wanted.isdisjoint(self._containers):
            raise need
        return cast(list[Traced], list(map(self._value, outputs)))

    def _to_be_computed(self, node: OnnxNode, data: NeedsData, own: Iterable[str]) -> dict[str, SizeSource | None]:
        """Choose the values that an earlier stage must compute, for a node whose size depends on data.

        Those are the value nearest to the data on the path to that size, and any that the node's other sizes need.
        """
        names = {self._values[name]: name for name in own if self._values.get(name)}

        def nearest(path: Iterable[Traced]) -> str:
            return next((names[x] for x in path if x in names and names[x] not in self.shared.ports), "")

        if not (asked := nearest(data.path)):
            raise Unimplemented(f"{node}: {data}") from None
        found: dict[str, SizeSource | None] = {}
        for x in filter(None, map(self._value, node.inputs)):
            if x.dtype in ("s32", "s64") and not is_symbolic(*x.shape) and x.size <= MOST_SYMBOLS:
                try:
                    with suppress(NeedsInput, Restart, InvalidArguments):
                        x.on_host()
                except NeedsData as other:
                    found[nearest(other.path) or asked] = None
        return found | {asked: SizeSource(str(node), asked)}

    def _value(self, name: str) -> Traced | None:
        if name not in self._values:
            self._values[name] = initializer(self._flow.constants[name])
        return self._values[name]

    def _inlined(self, outputs: Sequence[str], prefix: str) -> list[Traced | None]:
        """Trace a branch or a definition inline. It cannot be cut inside, so if it needs that it becomes a step."""
        try:
            for node in self._flow.nodes_for(outputs, self._values):
                self._node(node, prefix)
        except (NeedsData, _NeedsParts):
            raise _NeedsStep from None
        if any(name in self._containers for name in outputs):
            raise _NeedsStep
        return list(map(self._value, outputs))

    def _node(self, node: OnnxNode, prefix: str) -> None:
        try:
            results = self._results(node, label := prefix + node.name)
        except NeedsData:
            raise
        except (InvalidArguments, Unimplemented) as error:
            raise type(error)(f"{node}: {error}") from None
        except (Restart, NeedsInput) as need:
            need.cause = need.cause or str(node)
            raise
        name_new(filter(None, results), label)
        self.shared.checks.sign(node, label)
        self._values.update(zip(node.outputs, results, strict=False))
        self._values[""] = None

    def _results(self, node: OnnxNode, label: str) -> Sequence[Traced | None]:
        if node.op_type in STEP_OPS:
            raise _NeedsStep
        for name in node.inputs if self._containers else ():
            check(name not in self._containers, f"{name!r} is a sequence or an empty optional, expected a tensor")
        inputs = list(map(self._value, node.inputs))
        check_types(node.parameters, [value.dtype if value else None for value in inputs])
        results = self._branch(node, label) if node.op_type == "If" else self._converted(node, inputs, label)
        for number, name in enumerate(node.outputs):
            if name and not any(results[number : number + 1]):
                raise Unimplemented(f"its output {number}, {name!r}, is not supported")
        return results

    def _branch(self, node: OnnxNode, label: str) -> Sequence[Traced | None]:
        """Trace an If. One that depends only on dims or a few model inputs is inlined, so its ops can fuse."""
        name = node.inputs[0]
        condition = cast(Traced, self._value(name))
        if condition.array is None and not self._flow.is_repeatable(name):
            is_from_caller = all(x.name in self._flow.body.inputs for x in ancestors(condition) if x.kind == INPUT)
            if not is_from_caller or len(self._conditions | {name}) > _MOST_CONDITIONS:
                raise _NeedsStep
            self._conditions.add(name)
        try:
            body = node.attrs["then_branch" if condition.number() else "else_branch"]
        except NeedsData:
            raise _NeedsStep from None
        check(not body.inputs, f"its body has {len(body.inputs)} inputs, expected 0")
        check(
            len(body.outputs) >= len(node.outputs),
            f"its body has {len(body.outputs)} outputs, expected {len(node.outputs)}",
        )
        return self._inlined(body.outputs, f"{label}/")

    def _converted(self, node: OnnxNode, inputs: Sequence[Traced | None], label: str) -> Sequence[Traced | None]:
        shared = self.shared

        def by_definition(*others: Traced | None) -> list[Traced | None]:
            body = _function_body(node, others or inputs)
            values = dict.fromkeys(body.inputs) | dict(zip(body.inputs, others or inputs, strict=False))
            wanted = [name if output else "" for name, output in zip(body.outputs, node.outputs, strict=False)]
            return _Tracer(Flow(body), shared, values)._inlined(wanted, f"{label}/")

        def computed(*parts: Traced) -> list[Traced]:
            if all(each.array is not None for each in parts) and part_name(node, 0) not in self._wanted:
                return list(parts)
            given = [shared.ports[name] for name in parts_among(node, shared.ports)]
            if [(each.dtype, each.rank) for each in given] != [(each.dtype, each.rank) for each in parts]:
                raise _NeedsParts(parts)
            shared.checks.forget_unsigned()  # The earlier stage has already made these checks.
            return given

        def random_key() -> Traced:
            return shared.random_key(f"{name_of(node)}#key", node.attrs.get("seed"))

        converter = CONVERTERS.get(node.op_type)
        call = Call(node, shared.algorithm, shared.checks, by_definition, computed, random_key)
        results = converter(call, *inputs) if converter else by_definition()
        return _cut_to_length([results] if isinstance(results, Traced | Prefix) else results, computed)


def _no_part() -> Traced:
    """Return a placeholder that matches no real part's type and rank, so asking for a part still causes a cut."""
    return full((0,) * 7, False, DataType.boolean)


def _cut_to_length(
    results: Sequence[Traced | Prefix | None], computed: Callable[..., list[Traced]]
) -> Sequence[Traced | None]:
    if not any(isinstance(each, Prefix) for each in results):
        return cast(Sequence[Traced | None], results)
    parts = iter(computed(*(x for each in results if each for x in (each[:2] if isinstance(each, Prefix) else [each]))))
    return [
        narrow(next(parts), each.axis, 0, next(parts).number()) if isinstance(each, Prefix) else each and next(parts)
        for each in results
    ]


def _function_body(node: OnnxNode, inputs: Sequence[Traced | None]) -> Body:
    def body(describe: Callable[[Dims], Pattern]) -> Body:
        if not node.function:  # The model was saved by a later release.
            raise Unimplemented("this release does not support it")
        return node.function(tuple(Input(each.dtype, describe(each.shape)) if each else None for each in inputs))

    try:
        return body(lambda dims: tuple(None if is_symbolic(dim) else dim for dim in dims))
    except InvalidArguments:  # Some definitions need static dims.
        return body(fixed)
