"""A stage is a part of a model that is compiled as one graph.

A whole model begins as one stage. If its trace meets a loop, or a size that only kernels can compute, the stage is cut
into steps that replace it. Those steps are valid for all inputs, so a cut is never undone.
"""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.building.needs import MOST_HOST_ELEMENTS, MOST_SYMBOLS, NeedsInput
from dnnl_runtime.graph.running.compiled_graph import Port, programs_of
from dnnl_runtime.graph.running.stage_graph import Held, StageGraph
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.variants import REPEATS_BEFORE_A_WARNING, Pattern, ValuesOf, repeats_for_values
from dnnl_runtime.layout import DataType
from dnnl_runtime.locks import new_lock
from dnnl_runtime.onnx.staging.needs import NeedsCut, NeedsKeys, SizeSource
from dnnl_runtime.onnx.staging.script import Context, ScriptStep, in_order, walk
from dnnl_runtime.onnx.staging.values import Values

if TYPE_CHECKING:
    from dnnl_runtime.graph.building.outline import Outline

T = TypeVar("T")

MOST_GRAPHS = 16
_LARGEST_SYMBOL = 2**31 - 1  # Larger numbers usually mean "to the end", as in Slice.

Known: TypeAlias = bytes | tuple[int | str, ...]
"""The values of a size input for which a graph is compiled: its bytes, or for each integer, a value or a sign.

The signs "+" and "-" stand for a symbol, whose magnitude each call supplies.
"""
_Pattern: TypeAlias = tuple[int | str | None, ...]


class GraphKey(NamedTuple):
    """The input types, dims and values for which one graph of a stage is compiled."""

    ports: tuple[tuple[str, DataType, _Pattern], ...]
    """The inputs that are tensors."""
    known: tuple[tuple[str, Known], ...] = ()


class StageChoice(NamedTuple):
    call: Hashable
    graph: StageGraph
    dims: Mapping[Any, Dims]


class ModelStage(ScriptStep):
    """A stage, with a compiled graph for each kind of input that it has seen. Threads may share it."""

    def __init__(
        self,
        reads: Sequence[str],
        outputs: Mapping[str, str],
        shaping: Mapping[str, SizeSource],
        *,
        is_whole: bool = False,
    ) -> None:
        """`outputs` maps each output name of the graph to the model's value that it holds."""
        self.reads, self.outputs, self.writes, self.is_whole = reads, outputs, tuple(outputs.values()), is_whole
        self.shaping = shaping
        """The inputs whose values determine sizes or branches in the graph."""
        self.seeds: Mapping[str, float | None] = {}
        """The seed of each random op, by the name of the extra input that supplies its key."""
        self.stateful: dict[Hashable, ModelStage] = {}
        """For a whole model, the stages that replace it in calls with a state, by the form of the state."""
        self._parts: Sequence[ScriptStep] | None = None
        self._patterns: dict[tuple[str, int], _Pattern] = {}
        """The dims to compile for, by input name and rank. A dim that has had two values stays open."""
        self._programs: dict[GraphKey, Any] = {}
        """Programs from a saved file, which are kept here until they are used."""
        self._begin()

    def _begin(self) -> None:
        self._graphs: dict[GraphKey, StageGraph] = {}
        """The most recently used graph comes last."""
        self._choice: StageChoice | None = None
        self._lock, self._has_warned = new_lock(), False

    @property
    def parts(self) -> Sequence[ScriptStep] | None:
        return self._parts

    def __str__(self) -> str:
        return f"stage from {', '.join(self.reads) or 'constants'} to {', '.join(self.outputs)}"

    def run(self, values: Values, context: Context) -> Sequence[ScriptStep] | None:
        while self._parts is None:
            try:
                seeds, choice = self.seeds, self._chosen(values, context)
                inputs = [each for name in self.reads if isinstance(each := values[name], Held)]
                if seeds:
                    choice.graph.compile_for(choice.dims)  # An attempt that fails must not use up a key.
                    inputs += [context.random_key(*each) for each in seeds.items()]
                if seeds is self.seeds:
                    for name, result in self._results(choice, inputs, values, context).items():
                        values[self.outputs[name]] = result
                    return None
            except (NeedsInput, NeedsKeys, NeedsCut) as need:
                self._meet(need, context)
        return self._parts

    def prepare(self, values: Values, context: Context) -> None:
        """Compile for these inputs, or find that the stage must be cut."""
        while self._parts is None:
            if self.attempt(lambda: (choice := self._chosen(values, context)).graph.compile_for(choice.dims), context):
                return

    def prepare_for(self, ports: Mapping[str, Port], context: Context) -> None:
        """Compile before any call, if the types and dims of the inputs are enough for that."""

        def compile() -> None:
            given = [(name, dtype, self._kept_pattern(name, pattern)) for name, (dtype, pattern) in ports.items()]
            with self._lock:
                self._graph(GraphKey((*given, *self._key_ports())), context)

        while self._parts is None and not self.shaping and not self.attempt(compile, context):
            pass

    def attempt(self, work: Callable[[], T], context: Context) -> list[T]:
        """Run work that may trace, and return [result]. Return [] if the stage changed and the work must be retried."""
        try:
            return [work()]
        except (NeedsInput, NeedsKeys, NeedsCut) as need:
            self._meet(need, context)
            return []

    def plain_graph(self, values: Values, context: Context) -> StageGraph | None:
        is_plain = self._parts is None and not self.shaping and not self.seeds
        return self._chosen(values, context).graph if is_plain else None

    def rehearse(self, context: Context) -> None:
        """Trace the graphs again, and compile nothing. Their dims must be fixed."""
        for key in list(self._graphs):
            self._tracing(key, context)({name: cast(Dims, dims) for name, _, dims in key.ports})

    def latest(self, context: Context) -> StageGraph | None:
        with self._lock:
            if not self._graphs and self._programs:
                self._graph(next(reversed(self._programs)), context)
            return next(reversed(self._graphs.values()), None)

    def programs(self) -> dict[GraphKey, Any]:
        """Return the compilations that can be saved, by the key of each graph. The latest graph comes last."""
        with self._lock:
            return self._programs | {key: found for key, graph in self._graphs.items() if (found := programs_of(graph))}

    def __getstate__(self) -> dict[str, Any]:
        own = ("_graphs", "_choice", "_lock", "_has_warned")
        state = {name: value for name, value in vars(self).items() if name not in own}
        # Flatten the parts. Each cut nests the rest of the model one level deeper, and pickle's recursion is limited.
        parts = self._parts and list(in_order(self._parts))
        return state | {
            "_parts": parts,
            "_programs": self.programs(),
            "_patterns": dict(self._patterns),
            "stateful": dict(self.stateful),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._begin()

    def _meet(self, need: Exception, context: Context) -> None:
        with self._lock:
            self._graphs, self._programs, self._choice = {}, {}, None
            if isinstance(need, NeedsInput):
                self.shaping = {need.name: SizeSource(need.cause, need.name), **self.shaping}
            elif isinstance(need, NeedsKeys):
                self.seeds = {**self.seeds, **need.seeds}
            elif isinstance(need, NeedsCut) and self._parts is None:
                from dnnl_runtime.onnx.staging.cutting import cut

                self._parts = cut(self, self.shaping, need, context.flow(), ModelStage)

    def _chosen(self, values: Values, context: Context) -> StageChoice:
        call, choice = self._call(values), self._choice
        if choice and choice.call == call:
            return choice
        with self._lock:
            tensors = {name: each for name in self.reads if isinstance(each := values[name], Held)}
            dims: dict[Any, Dims] = {name: each.form[0] for name, each in tensors.items()}
            dims |= self._further_dims(values)
            known = {}
            for name in self.shaping:
                if name in tensors:
                    known[name], dims[ValuesOf(name)] = _split(name, tensors[name])
            ports = [
                (name, DataType.of(each.form[1]), dims[name] if name in known else self._pattern(name, each))
                for name, each in tensors.items()
            ]
            graph = self._graph(GraphKey((*ports, *self._key_ports()), tuple(known.items())), context)
            self._choice = choice = StageChoice(self._call(values), graph, dims)
            return choice

    def _call(self, values: Values) -> Hashable:
        """Return a key that is equal for calls that need the same program at the same sizes."""
        call: list[Hashable] = [values[name].form for name in self.reads]
        for name in self.shaping:
            each = values[name]
            call.append(
                isinstance(each, Held) and math.prod(each.form[0]) <= MOST_HOST_ELEMENTS and each.array.tobytes()
            )
        return tuple(call)

    def _key_ports(self) -> list[tuple[str, DataType, _Pattern]]:
        return [(name, DataType.s64, (2,)) for name in self.seeds]

    def _pattern(self, name: str, given: Held) -> _Pattern:
        dims = given.form[0]
        pairs = zip(self._kept_pattern(name, given.pattern), dims, strict=True)
        pattern = tuple([None if isinstance(want, int) and want != n else want for want, n in pairs])
        self._patterns[name, len(dims)] = pattern
        return pattern

    def _kept_pattern(self, name: str, first: Sequence[int | str | None]) -> _Pattern:
        return self._patterns.setdefault((name, len(first)), tuple(first))

    def _graph(self, key: GraphKey, context: Context) -> StageGraph:
        graph = self._graphs.pop(key, None) or context.variables.copy().run(self._new_graph, key, context)
        self._graphs[key] = graph
        if len(self._graphs) > MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        return graph

    def _new_graph(self, key: GraphKey, context: Context) -> StageGraph:
        ports = {name: Port(dtype, pattern) for name, dtype, pattern in key.ports}
        numbers = {ValuesOf(name): _names(self.shaping[name].symbol, known) for name, known in key.known}
        graph = StageGraph(
            *(ports, self._tracing(key, context), context.settings, context.resources),
            restored=self._programs.pop(key, ()),
            numbers={**numbers, **self._further_patterns()},
            waits=bool(key.known) or not self.is_whole or bool(self._further_patterns()),
        )
        self._warn_of_repeats(key)
        return graph

    def _further_patterns(self) -> Mapping[str, Pattern]:
        """Return the dim patterns of the tensors that a state supplies. A plain stage has none."""
        return {}

    def _further_dims(self, values: Values) -> Mapping[str, Dims]:
        return {}

    def _results(self, choice: StageChoice, inputs: list[Held], values: Values, context: Context) -> dict[str, Held]:
        stays = not (self.is_whole or context.settings.engine.is_host)
        return choice.graph.run(choice.call, choice.dims, inputs, stays=stays)

    def _tracing(self, key: GraphKey, context: Context) -> Callable[[Mapping[Any, Dims]], Outline]:
        """Return the tracing function. It must not refer to the stage: a cycle would keep the weights alive."""
        return functools.partial(_outline, self.reads, self.outputs, key, context)

    def _warn_of_repeats(self, newest: GraphKey) -> None:
        """Warn once if an input has caused several compilations, each for one of its values."""
        for name, known in newest.known:
            values = {dict(key.known).get(name) for key in (*self._graphs, newest)}
            if isinstance(known, bytes) and len(values) >= REPEATS_BEFORE_A_WARNING and not self._has_warned:
                self._has_warned = True
                warnings.warn(repeats_for_values(name, self.shaping[name].cause), RuntimeWarning, stacklevel=1)


def stages_of(whole: ScriptStep, context: Context) -> Iterator[tuple[ModelStage, Context]]:
    return ((step, own) for _, step, own in walk([whole], context) if isinstance(step, ModelStage))


def _outline(
    reads: Sequence[str], outputs: Mapping[str, str], key: GraphKey, context: Context, dims: Mapping[Any, Dims]
) -> Outline:
    from dnnl_runtime.onnx.tracing import trace

    context.traces.append(None)
    inputs = {name: (dtype, dims[name]) for name, dtype, _ in key.ports}
    given = {name: _filled(known, *inputs[name], dims[ValuesOf(name)]) for name, known in key.known}
    containers = [name for name in reads if name not in inputs]
    return trace(context.flow(), context.algorithm, inputs, given, containers, outputs)


def _split(name: str, given: Held) -> tuple[Known, Dims]:
    """Split a size input into the part that a graph is compiled for, and the magnitudes that each call supplies."""
    dims, dtype = given.form
    if math.prod(dims) > MOST_HOST_ELEMENTS:
        raise Unimplemented(f"a shape depends on {name!r}, which has over {MOST_HOST_ELEMENTS} elements")
    if dtype.kind not in "iu" or given.array.size > MOST_SYMBOLS:
        return given.array.tobytes(), ()
    numbers = given.array.ravel().tolist()
    known = tuple([n if abs(n) > _LARGEST_SYMBOL else "-" if n < 0 else "+" for n in numbers])
    return known, tuple([abs(n) for n in numbers if abs(n) <= _LARGEST_SYMBOL])


def _names(name: str, known: Known) -> list[str]:
    return [f"{name}[{number}]" if known[1:] else name for number, each in enumerate(known) if isinstance(each, str)]


def _filled(known: Known, dtype: DataType, shape: Dims, magnitudes: Dims) -> Any:
    """Undo `_split`: rebuild a size input's values, with symbols for the magnitudes that each call supplies."""
    from dnnl_runtime.graph.building.folding import stored

    if isinstance(known, bytes):
        return np.frombuffer(known, dtype.numpy).reshape(shape)
    rest = iter(magnitudes)
    numbers = [each if isinstance(each, int) else next(rest) * (-1 if each == "-" else 1) for each in known]
    return stored(np.array(numbers, object).reshape(shape), dtype)
