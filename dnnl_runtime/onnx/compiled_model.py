"""An ONNX model as one callable.

A model from a saved file or the disk cache runs without the compiler and the package onnx, so the modules that read
and trace are imported where they are used.
"""

from __future__ import annotations

import contextvars
import importlib.util
import os
import warnings
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias, cast

import numpy as np

from dnnl_runtime.api import Engine, EngineLike
from dnnl_runtime.api.memory import as_ndarray
from dnnl_runtime.archive import Archive, ArchiveWriter, Json
from dnnl_runtime.device import Launch
from dnnl_runtime.dispatch import default_fpmath
from dnnl_runtime.errors import InvalidArguments, Unimplemented, check, check_names, choose, suggest
from dnnl_runtime.graph import CompiledGraph, LogicalTensor
from dnnl_runtime.graph.backends.numerics import Numerics
from dnnl_runtime.graph.building.needs import MOST_HOST_ELEMENTS, NeedsInput
from dnnl_runtime.graph.running import saving
from dnnl_runtime.graph.running.compiled_graph import Port, programs_of
from dnnl_runtime.graph.running.executable import Settings
from dnnl_runtime.graph.running.pickling import Origin
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.variants import fits, is_open
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.locks import new_lock
from dnnl_runtime.onnx.definition import Definition, Input
from dnnl_runtime.onnx.files import ModelFiles
from dnnl_runtime.onnx.model_cache import CacheEntry
from dnnl_runtime.onnx.saving import SavedDefinition, write_definition

if TYPE_CHECKING:
    from dnnl_runtime.api import Memory
    from dnnl_runtime.graph import Partition, Step
    from dnnl_runtime.graph.building.folding import Array
    from dnnl_runtime.graph.building.outline import Outline
    from dnnl_runtime.onnx.reading import Source

_Key: TypeAlias = tuple[tuple[int, ...], tuple[tuple[str, Dims, bytes], ...]]
"""What a graph serves: the ranks that the model leaves open, and the inputs whose values shape it."""

MOST_SPECIALIZATIONS = 16
_VALUES_BEFORE_A_WARNING = 4
_MOST_CACHE_WRITES = 4
"""Each takes the whole model, which one that compiles for every size would otherwise write for every size."""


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
    """A file or a ModelProto as a callable. One with unsupported ops is `Unimplemented`, which lists them all.

    `algorithm` is that of convolutions; `shapes` fixes the dims of inputs that the model leaves open. The other
    keywords are as in `dnnl.graph.compile`.
    """
    settings = Settings(Engine.of(engine), fallback, policy, numerics=Numerics.parse(precision, fpmath, deterministic))
    check(isinstance(shapes, Mapping), f"shapes is {shapes!r}, expected a dict of dims by the name of the input")
    cache = None
    if isinstance(model, str | os.PathLike):
        fixed = [[repr(name), MemoryDesc(dims).dims] for name, dims in shapes.items()]
        cache = CacheEntry(model, settings, [algorithm, fixed])
    return CompiledModel((cache and cache.find()) or with_shapes(_read(model), shapes), settings, algorithm, cache)


def loaded_model(archive: Archive, engine: Engine, files: ModelFiles) -> CompiledModel:
    """If the file's programs cannot run here, the disk cache keeps those that take their place."""
    settings, algorithm = saving.stored_settings(archive.header, engine), archive.header["algorithm"]
    if programs := saving.stored_programs(archive, engine):
        return CompiledModel(SavedDefinition(archive, programs), settings, algorithm)
    cache = CacheEntry(files.path, settings, "loaded")
    return CompiledModel(cache.find() or SavedDefinition(archive, None, files.signatures), settings, algorithm, cache)


def _read(model: Source) -> Definition:
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError("dnnl_runtime.onnx needs the package onnx; install the extra `onnx`", name="onnx")
    from dnnl_runtime.onnx.reading import read

    return read(model)


def with_shapes(definition: Definition, shapes: Mapping[str, Sequence[int]]) -> Definition:
    inputs = dict(definition.inputs)
    for name, dims in {} if definition.lacking else shapes.items():
        check(name in inputs, f"shapes names {name!r}, which is not an input{suggest(str(name), inputs)}")
        dtype, pattern = inputs[name]
        dims = MemoryDesc(dims).dims
        check(
            pattern is None or fits(dims, pattern), f"input {name!r} has shape {dims}, expected {tuple(pattern or ())}"
        )
        inputs[name] = Input(dtype, dims)
    return definition._replace(inputs=inputs)


class CompiledModel:
    """Call it with arrays by name. Threads may share it, and it can be saved or pickled.

    Its queries are those of `CompiledGraph`. They describe the latest compilation, and are empty while that waits for
    a first call.
    """

    def __init__(
        self,
        definition: Definition | SavedDefinition,
        settings: Settings,
        algorithm: str = "auto",
        cache: CacheEntry | None = None,
    ) -> None:
        programs = None
        if isinstance(definition, SavedDefinition):
            self._files, self._signatures, programs = None, definition.signatures, definition.programs
            self._output_names = definition.output_names
        elif definition.lacking:
            raise Unimplemented(f"the model uses what is not supported: {', '.join(definition.lacking)}")
        else:
            self._files, self._output_names = definition.files, tuple(definition.body.outputs)
            self._signatures = self._files.signatures if self._files else {}
        self.engine, self._settings, self._inputs = settings.engine, settings, definition.inputs
        self._algorithm = algorithm.strip().lower() if programs else _checked_options(settings, algorithm)
        self._definition: Definition | SavedDefinition | None = definition
        self._origin, self._cache, self._cache_writes, self._cached_programs = Origin(), cache, 0, 0
        self._context, self._lock = contextvars.copy_context(), new_lock()
        self._structural: dict[str, str] = {}
        """The inputs whose values shape the graph, each with the node that asked for them."""
        self._compiled_values: dict[str, set[Hashable]] | None = {}
        """Of those inputs; None once the user has been warned of their number."""
        self._graphs: OrderedDict[_Key, CompiledGraph] = OrderedDict()
        self._latest: CompiledGraph | None = None
        self._traces: deque[_Key] = deque(maxlen=1)
        """The last graph to have been traced since the disk cache was last looked after."""

        patterns = [each.pattern for each in self._inputs.values()]
        if programs:
            self._restore(*programs)
        elif None not in patterns:
            with suppress(NeedsInput):
                self._graph_for({})
            self._update_cache()
        if self._latest and self._files and not any(is_open(dim) for pattern in patterns for dim in pattern or ()):
            self._definition = None  # Nothing will be traced again, and the files have the weights for saving it.

    @property
    def inputs(self) -> Mapping[str, LogicalTensor]:
        tensors = {}
        for number, (name, (dtype, pattern)) in enumerate(self._inputs.items()):
            dims = None if pattern is None else [dim if isinstance(dim, int) else None for dim in pattern]
            tensors[name] = LogicalTensor(number, dtype, dims)
        return tensors

    @property
    def output_names(self) -> tuple[str, ...]:
        """In the model's order."""
        return self._output_names

    @property
    def outputs(self) -> Mapping[str, LogicalTensor]:
        return self._latest.outputs if self._latest else {}

    @property
    def partitions(self) -> tuple[Partition, ...]:
        return self._latest.partitions if self._latest else ()

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._latest.steps if self._latest else ()

    @property
    def preparation(self) -> tuple[Step, ...]:
        return self._latest.preparation if self._latest else ()

    @property
    def scratchpad_size(self) -> int:
        return self._latest.scratchpad_size if self._latest else 0

    @property
    def is_restored(self) -> bool:
        """Whether the latest program was read from a saved file or the disk cache, with no planning or compiling."""
        return self._latest is not None and self._latest.is_restored

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `dnnl_runtime.load`, with the programs compiled so far, the nodes and the weights."""
        saving.save_as(path, self._write)

    def explain(self) -> str:
        waiting = f"model on {self.engine}: compiled when a call, or prepare(), gives its inputs"
        return self._latest.explain() if self._latest else waiting

    def listing(self) -> str:
        return self._latest.listing() if self._latest else self.explain()

    def to_dot(self) -> str:
        return self._latest.to_dot() if self._latest else "digraph model {\n}\n"

    def prepare(self, inputs: Mapping[str, Any]) -> None:
        """Compile now, if a call with these arrays would have to."""
        arrays = self._checked(inputs)
        while True:
            with self._noting_structural():
                self._graph_for(arrays).prepare({name: array.shape for name, array in arrays.items()})
                return self._update_cache()

    def __call__(self, inputs: Mapping[str, Any] = MappingProxyType({})) -> dict[str, Array]:
        """The outputs, as new arrays. The inputs are NumPy arrays or DLPack tensors of the declared dims and types."""
        arrays = self._checked(inputs)
        while True:
            with self._noting_structural():
                outputs = self._graph_for(arrays)(arrays)
                self._update_cache()
                return outputs

    def bind(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> list[Launch]:
        """Launches for `Stream.submit` that work on the caller's row-major memories, with no copy and no wait.

        An index outside its axis raises `InvalidArguments` when the caller waits for the launches, or reads an output.
        """
        if self._latest and not self._structural:
            with self._noting_structural():
                launches = self._latest.bind(inputs, outputs)
                self._update_cache()
                return launches
        raise Unimplemented("the host must see this model's inputs, to learn a rank or a shape")

    def __reduce__(self) -> tuple[Any, ...]:
        return self._origin.reduced(CompiledModel, self._source(), self._settings, self._algorithm)

    def _source(self) -> Definition:
        if self._definition is not None:
            return _decoded(self._definition)._replace(files=None)
        from dnnl_runtime.onnx.reading import read_again

        definition = read_again(cast(ModelFiles, self._files))._replace(inputs=self._inputs, files=None)
        dims = {name: cast(Dims, tuple(each.pattern or ())) for name, each in self._inputs.items()}
        _traced(definition, self._algorithm, {}, dims)  # The standard's functions note their bodies.
        return definition

    def _programs(self) -> dict[_Key, Any]:
        """By the key of each graph, its compilations that a file can hold. The latest graph comes last."""
        with self._lock:
            return {key: variants for key, graph in self._graphs.items() if (variants := programs_of(graph))}

    def _write(self, file: BinaryIO, more: Json = MappingProxyType({})) -> None:
        writer, numerics, programs = ArchiveWriter(file), self._settings.numerics, self._programs()
        settings = self._settings._replace(numerics=numerics._replace(fpmath=numerics.fpmath or default_fpmath()))
        stored = (dict(self._structural), programs) if programs else None
        header = saving.common_header(writer, settings, self._origin.overrides, stored)
        writer.finish(
            {**header, **more, "algorithm": self._algorithm, "onnx": write_definition(writer, self._source())}
        )

    def _restore(self, structural: dict[str, str], programs: Mapping[_Key, Any]) -> None:
        self._structural = structural
        for key, variants in programs.items():
            self._latest = self._graphs[key] = self._graph(key, variants)
            self._cached_programs += len(variants)

    def _update_cache(self) -> None:
        """After anything that may have compiled."""
        if self._cache and self._traces:
            self._traces.clear()
            count = sum(map(len, self._programs().values()))
            if count > self._cached_programs and self._cache_writes < _MOST_CACHE_WRITES:
                self._cached_programs, self._cache_writes = count, self._cache_writes + 1
                self._context.copy().run(self._cache.store, self._signatures, self._write)

    def _checked(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        check(isinstance(inputs, Mapping), f"expected a dict of arrays by name, got a {type(inputs).__name__}")
        check_names("model", self._inputs, inputs)
        arrays = {name: as_ndarray(inputs[name]) for name in self._inputs}
        for name, (dtype, pattern) in self._inputs.items():
            array = arrays[name]
            if array.dtype != dtype.numpy or (pattern is not None and not fits(array.shape, pattern)):
                expected = f"expected {'any shape' if pattern is None else tuple(pattern)} and {dtype.numpy}"
                raise InvalidArguments(f"input {name!r} has shape {array.shape} and type {array.dtype}, {expected}")
        return arrays

    @contextmanager
    def _noting_structural(self) -> Iterator[None]:
        """A trace may find one more input that shapes the graph; then the caller tries again."""
        try:
            yield
        except NeedsInput as need:
            with self._lock:
                self._structural.setdefault(need.name, need.cause)

    def _graph_for(self, arrays: Mapping[str, Array]) -> CompiledGraph:
        with self._lock:
            given = {name: arrays[name] for name in self._structural}
            for name, array in given.items():
                if array.size > MOST_HOST_ELEMENTS:
                    raise Unimplemented(
                        f"a shape depends on input {name!r}, which has over {MOST_HOST_ELEMENTS} elements"
                    )
            ranks = tuple(arrays[name].ndim for name, each in self._inputs.items() if each.pattern is None)
            key = ranks, tuple((name, array.shape, array.tobytes()) for name, array in given.items())
            if key not in self._graphs:
                self._graphs[key] = self._context.copy().run(self._graph, key)
                if len(self._graphs) > MOST_SPECIALIZATIONS:
                    self._graphs.popitem(last=False)
                self._warn_of_repeats(given)
            self._graphs.move_to_end(key)
            self._latest = self._graphs[key]
            return self._latest

    def _warn_of_repeats(self, given: Mapping[str, Array]) -> None:
        """Once, when an input has had several compilations that each serve one value of it."""
        for name, array in given.items():
            if self._compiled_values is None:
                return
            (values := self._compiled_values.setdefault(name, set())).add((array.shape, array.tobytes()))
            if len(values) >= _VALUES_BEFORE_A_WARNING:
                self._compiled_values = None
                message = (
                    f"the model compiles again for each value of input {name!r}, because {self._structural[name]} "
                    "takes a shape, an axis or a condition from it; keep to a few values to avoid that"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _graph(self, key: _Key, restored: Sequence[Any] = ()) -> CompiledGraph:
        definition, algorithm, traces, ranks = self._definition, self._algorithm, self._traces, iter(key[0])
        assert definition
        values = {
            name: np.frombuffer(data, self._inputs[name].dtype.numpy).reshape(dims) for name, dims, data in key[1]
        }
        ports = {}
        for name, (dtype, pattern) in self._inputs.items():
            pattern = [None] * next(ranks) if pattern is None else pattern
            ports[name] = Port(dtype, values[name].shape if name in values else pattern)

        def outline(dims: Mapping[str, Dims]) -> Outline:
            traces.append(key)
            return _traced(_decoded(definition), algorithm, values, dims)

        return CompiledGraph(ports, outline, self._settings, restored=restored)


def _decoded(definition: Definition | SavedDefinition) -> Definition:
    return definition.definition if isinstance(definition, SavedDefinition) else definition


def _traced(definition: Definition, algorithm: str, given: Mapping[str, Array], dims: Mapping[str, Dims]) -> Outline:
    from dnnl_runtime.onnx.tracing import trace

    return trace(definition, algorithm, given, dims)


def _checked_options(settings: Settings, algorithm: str) -> str:
    """The algorithm's own name."""
    from dnnl_runtime.graph.partitions.partitioning import POLICIES
    from dnnl_runtime.problems.convolution import CONVOLUTION_ALGORITHMS

    choose("policy", settings.policy, POLICIES)
    return choose("algorithm", algorithm, CONVOLUTION_ALGORITHMS)
