"""`compile` and `CompiledModel`, which turn an ONNX model into one callable.

A model from a saved file or the disk cache must run without the compiler and the onnx package. So the modules that read
and trace models are imported only where they are used.
"""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, cast

from dnnl_runtime.api import Engine, EngineLike
from dnnl_runtime.api.memory import MemoryBase
from dnnl_runtime.archive import Archive, ArchiveWriter, Json
from dnnl_runtime.device import CallLaunch, Launch
from dnnl_runtime.dispatch import default_fpmath
from dnnl_runtime.errors import DeviceError, InvalidArguments, Unimplemented, check, check_names, choose, suggest
from dnnl_runtime.graph import LogicalTensor
from dnnl_runtime.graph.backends.numerics import Numerics
from dnnl_runtime.graph.running import saving
from dnnl_runtime.graph.running.compiled_graph import Port
from dnnl_runtime.graph.running.executable import Settings
from dnnl_runtime.graph.running.pairing import StateForm, named_pairs, state_pairs
from dnnl_runtime.graph.running.pickling import Origin
from dnnl_runtime.graph.running.stage_graph import StageGraph
from dnnl_runtime.graph.running.state import State, call_with
from dnnl_runtime.graph.running.state_store import StateStore
from dnnl_runtime.graph.sizes.variants import Pattern, fits, is_open
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.onnx.definition import Body, Definition, Input
from dnnl_runtime.onnx.exchange import handed_over, taken
from dnnl_runtime.onnx.files import ModelFiles
from dnnl_runtime.onnx.metadata import Metadata
from dnnl_runtime.onnx.model_cache import CacheEntry
from dnnl_runtime.onnx.saving import SavedDefinition, write_definition
from dnnl_runtime.onnx.staging import explanation
from dnnl_runtime.onnx.staging.script import Context, flow_of, run_steps
from dnnl_runtime.onnx.staging.stage import ModelStage, stages_of
from dnnl_runtime.onnx.staging.stateful import StatefulCall
from dnnl_runtime.onnx.staging.values import Values
from dnnl_runtime.onnx.types import DTYPES

if TYPE_CHECKING:
    from dnnl_runtime.api import Memory
    from dnnl_runtime.graph import Partition, Step
    from dnnl_runtime.onnx.reading import Source

_MOST_CACHE_WRITES = 4
"""Each write stores the whole model. Without a limit, a model that compiles for every size would write every time."""


def compile(
    model: Source,
    engine: EngineLike = "cpu",
    *,
    algorithm: str = "auto",
    fallback: bool = True,
    policy: str = "fusion",
    precision: str | None = None,
    fpmath: str | None = None,
    deterministic: bool = False,
    shapes: Mapping[str, Sequence[int]] = MappingProxyType({}),
) -> CompiledModel:
    """Compile an ONNX model, given as a path, bytes or a ModelProto, into a callable.

        model = dnnl_runtime.onnx.compile("net.onnx", shapes={"x": (1, 3, 224, 224)})
        y = model({"x": image})["y"]

    `algorithm` selects the convolution algorithm. `shapes` fixes, by input name, dims that the model leaves open. The
    other keywords are those of `dnnl.graph.compile`. If the model has unsupported ops, this raises `Unimplemented` with
    a list of all of them.
    """
    settings = Settings(Engine.of(engine), fallback, policy, numerics=Numerics.parse(precision, fpmath, deterministic))
    check(isinstance(shapes, Mapping), f"shapes is {shapes!r}, expected a dict of dims by the name of the input")
    cache = None
    if isinstance(model, str | os.PathLike):
        fixed = [[repr(name), MemoryDesc(dims).dims] for name, dims in shapes.items()]
        cache = CacheEntry(model, settings, [algorithm, fixed])
    return CompiledModel((cache and cache.find()) or with_shapes(_read(model), shapes), settings, algorithm, cache)


def loaded_model(archive: Archive, engine: Engine, files: ModelFiles) -> CompiledModel:
    """Open a saved model. If its programs cannot run on this machine, it compiles again and uses the disk cache."""
    settings, algorithm = saving.stored_settings(archive.header, engine), archive.header["algorithm"]
    if programs := saving.stored_programs(archive, engine):
        return CompiledModel(SavedDefinition(archive, programs), settings, algorithm)
    cache = CacheEntry(files.path, settings, "loaded")
    return CompiledModel(cache.find() or SavedDefinition(archive, None, files.signatures), settings, algorithm, cache)


def _read(model: Source) -> Definition:
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError("dnnl_runtime.onnx needs the package onnx; install the extra `onnx`", name="onnx")
    from dnnl_runtime.onnx.originals import park_weights
    from dnnl_runtime.onnx.reading import read

    definition = read(model)
    park_weights(definition.body)
    return definition


def with_shapes(definition: Definition, shapes: Mapping[str, Sequence[int]]) -> Definition:
    inputs = dict(definition.inputs)
    for name, dims in {} if definition.lacking else shapes.items():
        check(name in inputs, f"shapes names {name!r}, which is not an input{suggest(str(name), inputs)}")
        dims, pattern = MemoryDesc(dims).dims, inputs[name].pattern
        check(
            pattern is None or fits(dims, pattern), f"input {name!r} has shape {dims}, expected {tuple(pattern or ())}"
        )
        inputs[name] = inputs[name]._replace(pattern=dims)
    return definition._replace(inputs=inputs)


class _Entry(NamedTuple):
    """The model's script for calls that pass a particular set of inputs."""

    ports: Mapping[str, Input]
    whole: ModelStage
    context: Context


class CompiledModel:
    """A compiled ONNX model. Call it with a dict of arrays by input name, and it returns the outputs by name.

    Threads may share it, and it can be saved or pickled. It has the queries of `CompiledGraph`, such as `steps` and
    `explain`. They describe the latest compilation of each stage, and are empty for a stage that has not compiled yet
    because it needs a first call.
    """

    def __init__(
        self,
        definition: Definition | SavedDefinition,
        settings: Settings,
        algorithm: str = "auto",
        cache: CacheEntry | None = None,
    ) -> None:
        restored: ModelStage | None = None
        if isinstance(definition, SavedDefinition):
            self._files, self._signatures, restored = None, definition.signatures, definition.programs
        elif definition.lacking:
            raise Unimplemented(f"the model uses what is not supported: {', '.join(definition.lacking)}")
        else:
            self._files = definition.files
            self._signatures = self._files.signatures if self._files else {}
        self.engine, self._settings, self._metadata = settings.engine, settings, definition.metadata
        self._inputs, self._overridable = definition.inputs, definition.overridable
        self._algorithm = algorithm.strip().lower() if restored else _checked_options(settings, algorithm)
        self._definition: Definition | SavedDefinition | None = definition
        self._origin, self._cache, self._cache_writes = Origin(), cache, 0
        context = Context(settings, self._algorithm, flow_of(lambda: _decoded(definition).body))
        whole = restored or self._whole(_decoded(definition).body)
        self._latest = self._plain = _Entry(self._inputs, whole, context)
        self._overriding: dict[frozenset[str], _Entry] = {}
        """Entries for calls that override initializers, by the names of those initializers."""
        self._stateful: dict[tuple[StateForm, tuple[str, ...]], StatefulCall] = {}
        """Calls with a state, by the form of the state and the names of the inputs."""
        self._cached_programs = self._program_count()
        # A decoder compiles at its first call. Typical sizes would not suit it: its caches start empty, and may be kept
        # in a state.
        waits = restored or (named_pairs(self._inputs, self.output_names) and _has_open_dims(self._inputs))
        if not waits and (ports := _tensor_ports(self._inputs)) is not None:
            whole.prepare_for(ports, context)
            self._update_cache()
            is_final = not _has_open_dims(self._inputs) and self._graph
            if is_final and self._files and not self._metadata.overridable:
                # Nothing will be traced again, so free the weights. `save` can read them from the files.
                self._definition, again = None, functools.partial(_read_again, self._files)
                self._latest = self._plain = _Entry(self._inputs, whole, context.over(lambda: again().body))

    @property
    def inputs(self) -> Mapping[str, LogicalTensor]:
        """The inputs by name. For an input that is a sequence, the tensor describes its elements."""
        ports = enumerate(self._inputs.items())
        return {name: _described(number, port.dtype, port.pattern) for number, (name, port) in ports}

    @property
    def metadata(self) -> Metadata:
        """The file's metadata: producer, version, properties, and the declared inputs and outputs."""
        return self._metadata

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the outputs, in the model's order."""
        return self._metadata.output_names

    @property
    def outputs(self) -> Mapping[str, LogicalTensor]:
        """The outputs by name. For a model of several stages, these are the types and dims that the file declares."""
        if self._latest.whole.parts is None:
            return graph.outputs if (graph := self._graph) else {}
        return {
            name: _described(number, DTYPES.get(type.rpartition("(")[2].rstrip(")")), shape)
            for number, (name, type, shape) in enumerate(self._metadata.outputs, len(self._inputs))
        }

    @property
    def partitions(self) -> tuple[Partition, ...]:
        return tuple(each for graph in self._graphs() for each in graph.partitions)

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(each for graph in self._graphs() for each in graph.steps)

    @property
    def preparation(self) -> tuple[Step, ...]:
        return tuple(each for graph in self._graphs() for each in graph.preparation)

    @property
    def scratchpad_size(self) -> int:
        return max((graph.scratchpad_size for graph in self._graphs()), default=0)

    @property
    def is_restored(self) -> bool:
        """Whether the latest program was read from a saved file or the disk cache, with no planning or compiling."""
        return {graph.is_restored for graph in self._graphs()} == {True}

    @property
    def is_random(self) -> bool:
        """Whether any stage that has been compiled so far draws random numbers."""
        return any(stage.seeds for stage, _ in stages_of(*self._latest[1:]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the nodes, the weights and the programs compiled so far to one file, for `dnnl_runtime.load`."""
        saving.save_as(path, self._write)

    def explain(self) -> str:
        return explanation.text(*self._latest[1:], StageGraph.explain)

    def listing(self) -> str:
        return explanation.text(*self._latest[1:], StageGraph.listing)

    def to_dot(self) -> str:
        """Return a Graphviz drawing. A model of several stages gets one graph for each stage."""
        return "".join(graph.to_dot() for graph in self._graphs()) or "digraph model {\n}\n"

    def prepare(self, inputs: Mapping[str, Any]) -> None:
        """Compile now, so that a call with these inputs will not have to. A model of several stages is run once."""
        ports, whole, context = self._entry_for(inputs)
        whole.prepare(taken(ports, inputs), context)
        if whole.parts is not None:
            self(inputs)
        self._update_cache()

    def new_state(self, pairs: Mapping[str, str] | None = None) -> State:
        """Create a state, such as a KV cache, that feeds outputs back to inputs from one call to the next.

        `pairs` maps output names to input names. By default, an output with "present" in its name is paired with the
        input that has "past" or "past_key_values" in that place. A call with the state neither takes those inputs nor
        returns those outputs. Tensors start as zeros, and caches start with no tokens.
        """
        inputs = {name: (p.dtype, None if p.is_sequence else p.pattern) for name, p in self._inputs.items()}
        outputs = {name: shape for name, _, shape in self._metadata.outputs}
        return State(self, StateStore(self.engine, state_pairs(pairs, inputs, outputs)))

    def __call__(
        self, inputs: Mapping[str, Any] = MappingProxyType({}), *, state: State | None = None
    ) -> dict[str, Any]:
        """Run the model, and return its outputs as new arrays by name.

        Inputs are NumPy arrays or DLPack tensors with the declared dims and types. For both inputs and outputs, a
        sequence is a list of arrays, and an empty optional is None. `state` comes from `new_state`.
        """
        try:
            if state is None:
                ports, whole, context = self._entry_for(inputs)
                values: Values = taken(ports, inputs)
                run_steps((whole,), values, context)
                outputs = {label: handed_over(values[name]) for label, name in whole.outputs.items()}
            else:
                outputs = call_with(state, self, inputs, functools.partial(self._with_state, inputs))
        except MemoryError as error:
            raise DeviceError(f"the host's memory has run out: {error}") from None
        if self._plain.context.traces:
            self._update_cache()
        return outputs

    def bind(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> list[Launch]:
        """Bind the model to the caller's row-major memories, and return launches for `Stream.submit`.

        The launches neither copy nor wait, unless the model has several stages or random ops, which need the host. An
        out-of-range index raises `InvalidArguments` when the caller waits for the launches or reads an output.
        """
        _, whole, context = self._plain
        if whole.parts is None and not whole.seeds and not whole.shaping and (graph := whole.latest(context)):
            if found := whole.attempt(lambda: graph.bind(inputs, outputs), context):
                self._update_cache()
                return found[0]
            return self.bind(inputs, outputs)
        if whole.parts is None and not whole.seeds:
            raise Unimplemented("the host must see this model's inputs, to learn a rank or a shape")
        for names, memories in ((self._inputs, inputs), (whole.outputs, outputs)):
            check(isinstance(memories, Mapping), f"expected a dict of memories, got a {type(memories).__name__}")
            check_names("model", names, memories)
            for name, memory in memories.items():
                check(isinstance(memory, MemoryBase), f"{name!r} is a {type(memory).__name__}, expected a Memory")
        return [_HostLaunch(functools.partial(self._on_memories, dict(inputs), dict(outputs)))]

    def __reduce__(self) -> tuple[Any, ...]:
        return self._origin.reduced(CompiledModel, self._source(), self._settings, self._algorithm)

    @property
    def _graph(self) -> StageGraph | None:
        """The latest graph, if the model is a single stage."""
        return self._latest.whole.latest(self._latest.context)

    def _graphs(self) -> Iterator[StageGraph]:
        return filter(None, (stage.latest(context) for stage, context in stages_of(*self._latest[1:])))

    def _whole(self, body: Body) -> ModelStage:
        return ModelStage(body.inputs, dict(zip(self.output_names, body.outputs, strict=True)), {}, is_whole=True)

    def _entry_for(self, inputs: Mapping[str, Any]) -> _Entry:
        check(isinstance(inputs, Mapping), f"expected a dict of arrays by name, got a {type(inputs).__name__}")
        entry = self._plain
        if inputs.keys() != self._inputs.keys():
            given = {name: port for name, port in self._overridable.items() if name in inputs}
            left_out = {name: None for name, port in self._inputs.items() if port.is_optional}
            check_names("model", {**self._inputs, **given}, {**left_out, **inputs})
            if given:
                key = frozenset(given)
                entry = self._overriding.get(key) or self._overriding.setdefault(key, self._overridden(given))
        self._latest = entry
        return entry

    def _with_state(self, inputs: Mapping[str, Any], store: StateStore) -> dict[str, Any]:
        check(isinstance(inputs, Mapping), f"expected a dict of arrays by name, got a {type(inputs).__name__}")
        key = store.form, tuple(inputs)
        if key not in self._stateful:
            held = dict.fromkeys(pair.input for pair in store.form.pairs)
            for name in held.keys() & inputs.keys():
                raise InvalidArguments(f"the state gives the input {name!r}; leave it out, or set state[name]")
            self._stateful[key] = StatefulCall.of(*self._entry_for({**inputs, **held}), store.form)
        call = self._stateful[key]
        outputs = call.outputs(taken(call.ports, inputs), store)
        self._latest = _Entry(call.ports, call.stage if call.stage.parts is None else call.whole, call.context)
        return outputs

    def _overridden(self, given: Mapping[str, Input]) -> _Entry:
        body = self._plain.context.flow().body
        constants = {name: array for name, array in body.constants.items() if name not in given}
        body = replace(body, inputs=[*body.inputs, *given], constants=constants)
        return _Entry({**self._inputs, **given}, self._whole(body), self._plain.context.over(lambda: body))

    def _on_memories(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> None:
        results = self({name: memory.numpy() for name, memory in inputs.items()})
        for name, memory in outputs.items():
            form, room = (getattr(results[name], "shape", None), getattr(results[name], "dtype", None)), memory.desc
            check(
                form == (room.dims, room.dtype.numpy),
                f"output {name!r} has dims and type {form}, but its memory is {room}",
            )
        for name, memory in outputs.items():
            memory.write(results[name])

    def _source(self) -> Definition:
        if self._definition is not None:
            return _decoded(self._definition)._replace(files=None)
        definition = _read_again(cast(ModelFiles, self._files))._replace(inputs=self._inputs, files=None)
        # Trace again, so that ops with standard definitions record their bodies for saving.
        self._plain.whole.rehearse(self._plain.context.over(lambda: definition.body))
        return definition

    def _program_count(self) -> int:
        stages = [*(stage for stage, _ in stages_of(*self._plain[1:])), *list(self._plain.whole.stateful.values())]
        return sum(len(each) for stage in stages for each in stage.programs().values())

    def _write(self, file: BinaryIO, more: Json = MappingProxyType({})) -> None:
        writer, numerics = ArchiveWriter(file), self._settings.numerics
        settings = self._settings._replace(numerics=numerics._replace(fpmath=numerics.fpmath or default_fpmath()))
        stored = self._plain.whole if self._program_count() else None
        header = saving.common_header(writer, settings, self._origin.overrides, stored)
        writer.finish(
            {**header, **more, "algorithm": self._algorithm, "onnx": write_definition(writer, self._source())}
        )

    def _update_cache(self) -> None:
        """Write the model to the disk cache if it has new programs. Call this after anything that may compile."""
        context = self._plain.context
        if context.traces:
            context.traces.clear()
            count = self._program_count() if self._cache else 0
            if self._cache and count > self._cached_programs and self._cache_writes < _MOST_CACHE_WRITES:
                self._cached_programs, self._cache_writes = count, self._cache_writes + 1
                context.variables.copy().run(self._cache.store, self._signatures, self._write)


class _HostLaunch(CallLaunch):
    is_blocking = True


def _decoded(definition: Definition | SavedDefinition) -> Definition:
    return definition.definition if isinstance(definition, SavedDefinition) else definition


def _read_again(files: ModelFiles) -> Definition:
    from dnnl_runtime.onnx.reading import read_again

    return read_again(files)


def _tensor_ports(inputs: Mapping[str, Input]) -> dict[str, Port] | None:
    """Return the inputs as graph ports, or None unless all of them are tensors of known rank."""
    ports = {
        name: Port(port.dtype, port.pattern)
        for name, port in inputs.items()
        if port.pattern is not None and not port.is_sequence and not port.is_optional
    }
    return ports if len(ports) == len(inputs) else None


def _has_open_dims(inputs: Mapping[str, Input]) -> bool:
    return any(is_open(dim) for port in inputs.values() for dim in port.pattern or ())


def _described(number: int, dtype: DataType | None, pattern: Pattern | None) -> LogicalTensor:
    return LogicalTensor(
        number, dtype, None if pattern is None else [n if isinstance(n, int) else None for n in pattern]
    )


def _checked_options(settings: Settings, algorithm: str) -> str:
    """Validate the policy and the convolution algorithm, and return the algorithm's canonical name."""
    from dnnl_runtime.graph.partitions.partitioning import POLICIES
    from dnnl_runtime.problems.convolution import CONVOLUTION_ALGORITHMS

    choose("policy", settings.policy, POLICIES)
    return choose("algorithm", algorithm, CONVOLUTION_ALGORITHMS)
