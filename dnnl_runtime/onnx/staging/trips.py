"""Runs the iterations, or trips, of a Loop or a Scan.

At first, each trip runs the body's script. If the body is one graph and its carried dims stop changing, its launches
are then bound to two alternating sets of buffers, and a trip costs little more than its kernels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime import api
from dnnl_runtime.api.memory import row_major
from dnnl_runtime.device import Launch, check_room
from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.graph.running.stage_graph import Held, StageGraph
from dnnl_runtime.graph.sizes.variants import Pattern
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.staging.script import BodyScript, Context, LiteralStep, ScriptStep, run_steps
from dnnl_runtime.onnx.staging.values import RunValue, Values, tensor

_Array: TypeAlias = NDArray[Any]

_TRIPS_BEFORE_BINDING = 8  # Binding takes about as long as this many trips.
_MOST_BOUND_BYTES = 1 << 22  # A larger body gains nothing, and binding would double its memory.


class Stack:
    """A loop's scan output: a growing stack of tensors of one shape, along a new first axis."""

    def __init__(self) -> None:
        self._rows: _Array = np.empty(0)
        self.length = 0

    def append(self, row: _Array) -> None:
        rows, length = self._rows, self.length
        if length and (row.shape != rows.shape[1:] or row.dtype != rows.dtype):
            forms = f"{rows.shape[1:]} and {row.shape}, of the types {rows.dtype} and {row.dtype}"
            raise InvalidArguments(f"it cannot stack tensors with dims {forms}")
        if length == len(rows):
            check_room(3 * length * row.nbytes)
            self._rows = np.empty((2 * length or 1, *row.shape), row.dtype)
            if length:
                self._rows[:length] = rows
        self._rows[length] = row
        self.length += 1

    @property
    def array(self) -> _Array:
        return self._rows[: self.length]


class _Turn(NamedTuple):
    """One of the two alternating sets of buffers, with its launches."""

    fed: list[_Array]
    launches: list[Launch]
    copies: list[tuple[_Array, _Array]]
    """(destination, source) pairs for the next trip's inputs that the graph does not write directly."""
    carried: list[RunValue]
    gathered: list[_Array]


class Trips:
    def __init__(
        self,
        body: BodyScript,
        fed: Sequence[tuple[str, Pattern]],
        carried: Sequence[RunValue],
        captured: Values,
        context: Context,
    ) -> None:
        """`fed` are the body's inputs that each trip supplies. The others are carried from its first outputs."""
        self._body, self._fed, self._values, self._context = body, dict(fed), captured, context
        self._carried_names = [name for name in body.inputs if name not in self._fed]
        self.carried = list(carried)
        self.gathered = [Stack() for _ in body.outputs[len(carried) :]]
        self._turns: list[_Turn] = []
        self._steady_trips = 0

    def run(self, fed: Sequence[_Array]) -> None:
        if self._turns:
            self._turns.reverse()
            turn = self._turns[0]
            for buffer, array in zip(turn.fed, fed):  # noqa: B905  Checking takes a tenth of the trip.
                buffer[...] = array
            for launch in turn.launches:
                launch.run(self._queue)
            for buffer, array in turn.copies:
                buffer[...] = array
            self.carried, gathered = turn.carried, turn.gathered
        else:
            gathered = self._run_script(fed)
        for stack, row in zip(self.gathered, gathered):  # noqa: B905
            stack.append(row)

    def with_inputs(self, fed: Sequence[_Array]) -> Values:
        """Return all the values that the body can read in the next trip."""
        self._values.update(zip(self._fed, map(Held, fed, self._fed.values()), strict=True))
        self._values.update(zip(self._carried_names, self.carried, strict=True))
        return self._values

    def _run_script(self, fed: Sequence[_Array]) -> list[_Array]:
        values, forms = self.with_inputs(fed), [each.form for each in self.carried]
        run_steps(self._body.steps, values, self._context)
        results = [values[name] for name in self._body.outputs]
        self.carried = results[: len(forms)]
        self._steady_trips = self._steady_trips + 1 if forms == [each.form for each in self.carried] else 0
        if self._steady_trips == _TRIPS_BEFORE_BINDING:
            self._bind()
        return [tensor("what it gathers", each).array for each in results[len(forms) :]]

    def _bind(self) -> None:
        values, engine = self._values, self._context.settings.engine
        steps = [step for step in self._body.steps if not isinstance(step, LiteralStep)]
        if len(steps) != 1 or not engine.is_host:
            return
        if not all(isinstance(each, Held) for each in values.values()):
            return
        arrays = {name: row_major(cast(Held, each).array) for name, each in values.items()}
        graph = (stage := steps[0]).plain_graph(values, self._context)
        if not graph or any(DataType.of(array.dtype).bits < 8 for array in arrays.values()):
            return
        if graph.scratchpad_size + sum(arrays[name].nbytes for name in stage.writes) <= _MOST_BOUND_BYTES:
            inputs = [
                {
                    name: cast(Held, each).array.copy()
                    for name, each in zip(self._carried_names, self.carried, strict=True)
                }
                for _ in range(2)
            ]
            self._queue = api.Stream(engine).queue
            self._turns = [self._turn(stage, graph, arrays | inputs[n], inputs[1 - n]) for n in range(2)]

    def _turn(
        self, stage: ScriptStep, graph: StageGraph, arrays: dict[str, _Array], following: dict[str, _Array]
    ) -> _Turn:
        sources = dict(zip(following, self._body.outputs, strict=False))
        arrays |= {name: np.empty(arrays[name].shape, arrays[name].dtype) for name in (*self._fed, *stage.writes)}
        arrays |= {source: following[name] for name, source in sources.items() if source in stage.writes}
        inputs, outputs = ({name: api.asmemory(arrays[name]) for name in side} for side in (stage.reads, stage.writes))
        return _Turn(
            [arrays[name] for name in self._fed],
            graph.bind(inputs, outputs),
            [
                (following[name], arrays[source])
                for name, source in sources.items()
                if arrays[source] is not following[name]
            ],
            [
                Held(array, cast(Held, each).pattern)
                for array, each in zip(following.values(), self.carried, strict=True)
            ],
            [arrays[name] for name in self._body.outputs[len(following) :]],
        )
