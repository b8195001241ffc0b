"""An ONNX model as one callable."""

from __future__ import annotations

import contextvars
import warnings
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import MappingProxyType
from typing import Any, cast

from dnnl_runtime.api import Engine, EngineLike, Memory
from dnnl_runtime.api.binding import check_names
from dnnl_runtime.api.memory import as_ndarray
from dnnl_runtime.device import Launch
from dnnl_runtime.errors import InvalidArguments, Unimplemented, check, choose, suggest
from dnnl_runtime.graph import CompiledGraph, LogicalTensor, Partition, Step
from dnnl_runtime.graph.backends.numerics import Numerics
from dnnl_runtime.graph.building.folding import Array
from dnnl_runtime.graph.building.traced import MOST_HOST_ELEMENTS, NeedsInput
from dnnl_runtime.graph.partitions.partitioning import POLICIES
from dnnl_runtime.graph.running.compiled_graph import Port
from dnnl_runtime.graph.running.executable import Settings
from dnnl_runtime.graph.running.pickling import Origin
from dnnl_runtime.graph.sizes.variants import fits, is_open
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.locks import new_lock
from dnnl_runtime.onnx.definition import Definition, Input
from dnnl_runtime.onnx.files import ModelFiles
from dnnl_runtime.onnx.reading import Source, read, read_again
from dnnl_runtime.onnx.tracing import trace
from dnnl_runtime.problems.convolution import CONVOLUTION_ALGORITHMS

MOST_SPECIALIZATIONS = 16
_VALUES_BEFORE_A_WARNING = 4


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
    return CompiledModel(with_shapes(read(model), shapes), settings, algorithm)


def with_shapes(definition: Definition, shapes: Mapping[str, Sequence[int]]) -> Definition:
    check(isinstance(shapes, Mapping), f"shapes is {shapes!r}, expected a dict of dims by the name of the input")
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
    """Call it with arrays by name. Threads may share it, and its pickle compiles where it is loaded.

    Its queries are those of `CompiledGraph`. They describe the latest compilation, and are empty while that waits for
    a first call.
    """

    def __init__(self, definition: Definition, settings: Settings, algorithm: str = "auto") -> None:
        if definition.lacking:
            raise Unimplemented(f"the model uses what is not supported: {', '.join(definition.lacking)}")
        choose("policy", settings.policy, POLICIES)
        self.engine, self._settings = settings.engine, settings
        self._algorithm = choose("algorithm", algorithm, CONVOLUTION_ALGORITHMS)
        self._definition: Definition | None = definition
        self._files, self._origin = definition.files, Origin()
        self._inputs, self._output_names = definition.inputs, tuple(definition.body.outputs)
        self._context, self._lock = contextvars.copy_context(), new_lock()
        self._structural: dict[str, str] = {}
        """The inputs whose values shape the graph, each with the node that asked for them."""
        self._compiled_values: dict[str, set[Hashable]] | None = {}
        """Of those inputs; None once the user has been warned of their number."""
        self._graphs: OrderedDict[Hashable, CompiledGraph] = OrderedDict()
        self._latest: CompiledGraph | None = None

        patterns = [each.pattern for each in self._inputs.values()]
        if None not in patterns:
            with suppress(NeedsInput):
                self._graph_for({})
        if self._latest and self._files and not any(is_open(dim) for pattern in patterns for dim in pattern or ()):
            self._definition = None  # Nothing will be traced again, and a pickle can take the weights from the files.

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
                return self._graph_for(arrays).prepare({name: array.shape for name, array in arrays.items()})

    def __call__(self, inputs: Mapping[str, Any] = MappingProxyType({})) -> dict[str, Array]:
        """The outputs, as new arrays. The inputs are NumPy arrays or DLPack tensors of the declared dims and types."""
        arrays = self._checked(inputs)
        while True:
            with self._noting_structural():
                return self._graph_for(arrays)(arrays)

    def bind(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> list[Launch]:
        """Launches for `Stream.submit` that work on the caller's row-major memories, with no copy and no wait.

        An index outside its axis raises `InvalidArguments` when the caller waits for the launches, or reads an output.
        """
        if self._latest and not self._structural:
            with self._noting_structural():
                return self._latest.bind(inputs, outputs)
        raise Unimplemented("the host must see this model's inputs, to learn a rank or a shape")

    def __reduce__(self) -> tuple[Any, ...]:
        definition = self._definition or read_again(cast(ModelFiles, self._files))
        portable = definition._replace(inputs=self._inputs, files=None)
        return self._origin.reduced(CompiledModel, portable, self._settings, self._algorithm)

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
                self._graphs[key] = self._context.copy().run(self._compile, arrays, given)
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

    def _compile(self, arrays: Mapping[str, Array], given: Mapping[str, Array]) -> CompiledGraph:
        assert self._definition
        ports = {}
        for name, (dtype, pattern) in self._inputs.items():
            known = given[name].shape if name in given else pattern
            ports[name] = Port(dtype, [None] * arrays[name].ndim if known is None else known)
        values = {name: array.copy() for name, array in given.items()}
        tracer = partial(trace, self._definition, self._algorithm, values)
        return CompiledGraph(ports, tracer, self._settings)
