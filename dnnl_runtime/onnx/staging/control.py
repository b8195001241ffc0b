"""Branches and loops. Each runs the script of a body, whose stages are compiled once for all iterations."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check
from dnnl_runtime.graph.running.stage_graph import Held
from dnnl_runtime.graph.sizes.variants import is_open
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.definition import Input, OnnxNode, StandardFunction
from dnnl_runtime.onnx.staging.nodes import NodeStep
from dnnl_runtime.onnx.staging.script import BodyScript, Context, ScriptStep
from dnnl_runtime.onnx.staging.trips import Trips
from dnnl_runtime.onnx.staging.values import (
    NOTHING,
    RunValue,
    Tensors,
    Values,
    axis_among,
    integer,
    sequence,
    tensor,
    truth,
)


class _WithBodies(NodeStep):
    def __init__(self, node: OnnxNode, captured: Sequence[str], scripts: Mapping[str, BodyScript]) -> None:
        super().__init__(node, captured)
        self._scripts = scripts
        self._declared = {title: node.attrs[title].declared for title in scripts}
        self._check_bodies()

    def scripts(self, context: Context) -> list[tuple[str, BodyScript, Context]]:
        return [(title, script, context) for title, script in self._scripts.items()]

    def _check_bodies(self) -> None:
        for body in self._scripts.values():
            self._check_counts(body, len(self._inputs), len(self._outputs))

    def _check_counts(self, body: BodyScript, inputs: int, outputs: int) -> None:
        check(len(body.inputs) == inputs, f"its body has {len(body.inputs)} inputs, expected {inputs}")
        check(len(body.outputs) >= outputs, f"its body has {len(body.outputs)} outputs, expected {outputs}")

    def _foreseen(self, number: int, values: Values, context: Context) -> Input:
        """Infer the type and dims that an output of the body would have, for a loop that did not run."""
        body, declared = self._scripts["body"], self._declared["body"][number]
        if not declared or declared.pattern is None or any(map(is_open, declared.pattern)):
            from dnnl_runtime.onnx.tracing import foreseen

            forms = {name: each.form for name, each in values.items() if each.form}
            declared = foreseen(context.flow(), context.algorithm, forms, values, body.outputs[number]) or declared
        if not declared:
            raise InvalidArguments(f"with no trip, the type of output {number} of its body must be declared")
        return cast(Input, declared)

    def _gathered(
        self, trips: Trips, fed: Sequence[NDArray[Any]], placings: Sequence[tuple[int, int]], context: Context
    ) -> list[RunValue]:
        """Stack the scan outputs. Each placing is (new axis, is reversed), and `fed` are sample iteration inputs."""
        results: list[RunValue] = []
        for number, (stack, (axis, is_reversed)) in enumerate(zip(trips.gathered, placings, strict=False)):
            rows = stack.array
            if not stack.length:
                dtype, pattern, *_ = self._foreseen(len(trips.carried) + number, trips.with_inputs(fed), context)
                rows = np.empty([0, *(dim if isinstance(dim, int) else 0 for dim in pattern or ())], dtype.numpy)
            axis = axis_among(axis, rows.ndim)
            whole = np.moveaxis(rows[:: -1 if is_reversed else 1], 0, axis)
            results.append(Held(whole, [*whole.shape[:axis], None, *whole.shape[axis + 1 :]]))
        return results


class BranchStep(_WithBodies):
    def _check_bodies(self) -> None:
        for body in self._scripts.values():
            self._check_counts(body, 0, len(self._outputs))

    def _results(self, inputs: list[RunValue], captured: Values, context: Context) -> Sequence[RunValue]:
        taken = "then_branch" if truth("the condition", inputs[0]) else "else_branch"
        return self._scripts[taken].run(captured, (), context)


class LoopStep(_WithBodies):
    def _check_bodies(self) -> None:
        inputs = max(len(self._inputs), 2)
        self._check_counts(self._scripts["body"], inputs, 1 + max(inputs - 2, len(self._outputs)))

    def _results(self, inputs: list[RunValue], captured: Values, context: Context) -> Sequence[RunValue]:
        (limit, condition), body = [*inputs, NOTHING, NOTHING][:2], self._scripts["body"]
        going = Held(np.array(True)) if condition is NOTHING else condition
        trips = Trips(body, [(body.inputs[0], ())], [going, *inputs[2:]], captured, context)
        for trip in itertools.count() if limit is NOTHING else range(integer("the trip count", limit)):
            if not truth("the condition", trips.carried[0]):
                if condition is NOTHING:
                    raise Unimplemented("it has no condition, yet its body gives false; runtimes disagree on that")
                break
            trips.run([np.array(trip, np.int64)])
        placings = [(0, False)] * (len(self._outputs) + 1 - len(trips.carried))
        return trips.carried[1:] + self._gathered(trips, [np.array(0, np.int64)], placings, context)


class ScanStep(_WithBodies):
    def _check_bodies(self) -> None:
        count, inputs, body = self._attrs["num_scan_inputs"], len(self._inputs), self._scripts["body"]
        check(0 < count <= inputs, f"num_scan_inputs is {count}, but it has {inputs} inputs")
        self._check_counts(body, inputs, max(inputs - count, len(self._outputs)))
        self._sources = self._placings("input", count)
        self._targets = self._placings("output", len(body.outputs) - inputs + count)

    def _placings(self, side: str, count: int) -> list[tuple[int, int]]:
        """Return (axis, is reversed) for each scan input or output."""
        lists = {
            name: self._attrs.get(name) or [0] * count for name in (f"scan_{side}_axes", f"scan_{side}_directions")
        }
        for name, numbers in lists.items():
            check(len(numbers) == count, f"{name} is {numbers}, expected {count} numbers")
        return list(zip(*lists.values(), strict=True))

    def _results(self, inputs: list[RunValue], captured: Values, context: Context) -> Sequence[RunValue]:
        body, carried = self._scripts["body"], inputs[: -len(self._sources)]
        lines, patterns = [], []
        for value, (axis, is_reversed) in zip(inputs[len(carried) :], self._sources, strict=True):
            whole = tensor("a scanned input", value)
            axis = axis_among(axis, whole.array.ndim)
            lines.append(np.moveaxis(whole.array, axis, 0)[:: -1 if is_reversed else 1])
            patterns.append([*whole.pattern[:axis], *whole.pattern[axis + 1 :]])
        lengths = list(map(len, lines))
        check(len(set(lengths)) == 1, f"the scanned inputs have the lengths {lengths}")
        trips = Trips(body, list(zip(body.inputs[len(carried) :], patterns, strict=True)), carried, captured, context)
        for step in range(lengths[0]):
            trips.run([line[step, ...] for line in lines])
        like_fed = [np.broadcast_to(np.zeros((), line.dtype), line.shape[1:]) for line in lines]
        return trips.carried + self._gathered(trips, like_fed, self._targets, context)


class SequenceMapStep(_WithBodies):
    def _results(self, inputs: list[RunValue], captured: Values, context: Context) -> Sequence[RunValue]:
        body, length = self._scripts["body"], sequence("the first input", inputs[0]).length
        lengths = [each.length for each in inputs if isinstance(each, Tensors)]
        check(len(set(lengths)) == 1, f"the sequences have the lengths {lengths}")
        mapped: list[list[Held]] = [[] for _ in body.outputs]
        for position in range(length):
            arguments = [each[position] if isinstance(each, Tensors) else each for each in inputs]
            for items, result in zip(mapped, body.run(captured, arguments, context), strict=True):
                items.append(tensor("a result of its body", result))
        captured.update(zip(body.inputs, inputs, strict=True))
        return [
            Tensors(items[0].form[1] if items else self._foreseen(number, captured, context).dtype.numpy, items)
            for number, items in enumerate(mapped)
        ]


class FunctionCall(NodeStep):
    """Runs the standard definition of an op as a script, if that cannot be one graph, as when it has a loop."""

    def __init__(self, node: OnnxNode, name: str, new_stage: Callable[..., ScriptStep]) -> None:
        super().__init__(node)
        self._name, self._new_stage = name, new_stage
        self._by_types: dict[tuple[Input | None, ...], BodyScript] = {}

    def scripts(self, context: Context) -> list[tuple[str, BodyScript, Context]]:
        return [("definition", script, self._inner(types, context)) for types, script in list(self._by_types.items())]

    def _results(self, inputs: list[RunValue], captured: Values, context: Context) -> Sequence[RunValue]:
        given = [None if each is NOTHING else tensor("an input", each) for each in inputs]
        types = tuple(Input(DataType.of(each.form[1]), _open_as_none(each)) if each else None for each in given)
        inner = self._inner(types, context)
        if types not in self._by_types:
            body = inner.flow().body
            names = [name for name, each in zip(body.inputs, given, strict=False) if each]
            wanted = {name: name for name, output in zip(body.outputs, self._outputs, strict=False) if output}
            self._by_types.setdefault(types, BodyScript(names, body.outputs, [self._new_stage(names, wanted, {})]))
        script = self._by_types[types]
        return script.run(dict.fromkeys(script.outputs, NOTHING), list(filter(None, given)), inner)

    def _inner(self, types: tuple[Input | None, ...], context: Context) -> Context:
        name = self._name
        return context.over(lambda: cast(StandardFunction, context.flow().producer(name).function)(types))


def _open_as_none(given: Held) -> tuple[int | None, ...]:
    return tuple(n if n == want else None for n, want in zip(given.form[0], given.pattern, strict=True))
