"""`CompiledGraph`, which runs a whole graph as one callable.

Running a saved graph needs no compiler, so the planning and binding modules are imported only where they are used.
"""

from __future__ import annotations

import contextvars
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api import Engine
from dnnl_runtime.api.memory import MemoryBase, as_ndarray
from dnnl_runtime.archive import Archive, ArchiveWriter
from dnnl_runtime.device import Launch
from dnnl_runtime.errors import InvalidArguments, check, check_names
from dnnl_runtime.graph.backends.profile import observers
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.running import explanation, saving
from dnnl_runtime.graph.running.callers import Arrays
from dnnl_runtime.graph.running.executable import Executable, Piece, Settings
from dnnl_runtime.graph.running.pairing import StateForm, state_pairs
from dnnl_runtime.graph.running.pickling import Origin
from dnnl_runtime.graph.running.state import State, call_with
from dnnl_runtime.graph.running.state_store import StateStore
from dnnl_runtime.graph.running.workspace import Resources, Workspace
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import Sizes, is_symbolic
from dnnl_runtime.graph.sizes.variants import Pattern, Variant, Variants, fits
from dnnl_runtime.layout import DataType, MemoryDesc, integers
from dnnl_runtime.text import printable

if TYPE_CHECKING:
    from dnnl_runtime.api import Memory
    from dnnl_runtime.graph.backends.backend import Step
    from dnnl_runtime.graph.building.outline import Outline
    from dnnl_runtime.graph.partitions.partition import Partition


class Port(NamedTuple):
    dtype: DataType
    pattern: Pattern


class CompiledGraph:
    """A compiled graph, as returned by `compile`. Call it with a dict of arrays by input name.

    Threads may share it, and it can be saved or pickled. A graph with unknown dims may be compiled more than once.
    Properties such as `steps` then describe the latest compilation, and are empty if compiling has to wait for the
    first call.
    """

    def __init__(
        self,
        ports: Mapping[str, Port],
        outline: Callable[[Mapping[str, Dims]], Outline],
        settings: Settings,
        resources: Resources | None = None,
        *,
        origin: Origin | None = None,
        restored: Sequence[Variant[Executable]] = (),
        numbers: Mapping[Any, Pattern] = MappingProxyType({}),
        waits: bool = False,
    ) -> None:
        """Use `compile` or `dnnl_runtime.load` rather than this constructor.

        `outline` builds the graph from the dims of the inputs, with symbols for open ones, since an importer's graph
        depends on them. A graph that is the same for all dims has an `origin`, and can be saved. `restored` holds
        earlier compilations from `programs_of`. `numbers` are extra sizes that each call supplies, which `outline` gets
        as if they were the dims of inputs.
        """
        self._resources = resources or Resources()
        derived = self._resources.derived

        def compile_for(dims: Mapping[str, Dims]) -> Executable:
            from dnnl_runtime.graph.running.planning import planned

            return planned(outline(dims), dims, settings, derived)

        self.engine, self._ports, self._settings = settings.engine, ports, settings
        self._source = origin and (origin, outline)
        patterns = {name: port.pattern for name, port in ports.items()} | dict(numbers)
        self._variants = Variants(patterns, compile_for, restored, waits=waits)
        self._stateful: dict[StateForm, CompiledGraph] = {}
        self._context = contextvars.copy_context()  # Later compilations must see the same order of implementations.

    @property
    def inputs(self) -> Mapping[str, LogicalTensor]:
        """The inputs by name, with their types and dims. A dim that may vary between calls is unknown."""
        latest = self._variants.latest
        ids = {name: latest.compiled.inputs[name].id if latest else n for n, name in enumerate(self._ports)}
        known = {
            name: [dim if isinstance(dim, int) else None for dim in port.pattern] for name, port in self._ports.items()
        }
        return {name: LogicalTensor(ids[name], port.dtype, known[name]) for name, port in self._ports.items()}

    @property
    def outputs(self) -> Mapping[str, LogicalTensor]:
        """The outputs by name, with their types and dims. A dim that depends on the call is unknown."""
        outputs = self._variants.latest.compiled.results if self._variants.latest else {}
        return {n: t.replace(dims=[None if is_symbolic(dim) else dim for dim in t.shape]) for n, t in outputs.items()}

    @property
    def partitions(self) -> tuple[Partition, ...]:
        """The partitions into which the graph was divided, in the order in which they run."""
        return tuple(piece.partition for piece in self._pieces)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps that each call runs, in order."""
        return tuple(step for piece in self._pieces for step in piece.built.steps)

    @property
    def preparation(self) -> tuple[Step, ...]:
        """The steps that ran once to prepare the constants, for instance by packing weights."""
        return tuple(step for piece in self._pieces for step in piece.built.preparation)

    @property
    def scratchpad_size(self) -> int:
        """The bytes needed for all intermediate tensors and the kernels' scratchpads."""
        latest = self._variants.latest
        return latest.compiled.assembly.arena_bytes if latest else 0

    @property
    def is_restored(self) -> bool:
        """Whether the latest program was read from a saved file or the disk cache, with no planning or compiling."""
        latest = self._variants.latest
        return latest is not None and latest.compiled.pieces is None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the ops, the constants and the programs compiled so far in one file, for `dnnl_runtime.load`."""
        saving.save_as(path, self._write)

    def prepare(self, dims: Mapping[str, Sequence[int]]) -> None:
        """Compile now for inputs with these dims, given by name, so that a later call does not have to."""
        _check_by_name("dims", self._ports, dims)
        self._variants.serving({n: self._checked_dims(n, integers(f"input {n!r}", each)) for n, each in dims.items()})

    def explain(self) -> str:
        """Return a text that lists each partition with its one-time steps and the steps of every call."""
        if not self._variants.latest:
            return f"graph on {self.engine}: compiled when a call, or prepare(), gives the dims of its inputs"
        title = f"graph on {self.engine}: {len(self.steps)} steps, {self.scratchpad_size:,} bytes of scratchpad"
        return "\n".join([title, *explanation.lines(self._pieces)])

    def listing(self) -> str:
        """Return the program of a call as text: its guards, its size arithmetic, and each kernel's arguments."""
        if not (latest := self._variants.latest):
            return self.explain()
        guards = (f"require {condition}" for condition in latest.scope.conditions())
        return "\n".join(map(printable, (*guards, *latest.compiled.assembly.program.lines())))

    def to_dot(self) -> str:
        """Return a Graphviz drawing, in the DOT language, of the steps of a call and the data flow between them."""
        pieces, latest = self._pieces, self._variants.latest
        ports = (latest.compiled.inputs, latest.compiled.outputs) if latest else ({}, {})
        return explanation.dot(pieces, *ports)

    def new_state(self, pairs: Mapping[str, str] | None = None) -> State:
        """Create a state that feeds outputs of one call to inputs of the next, paired as {output: input}.

        A call with `state=` neither takes those inputs nor returns those outputs. By default, an output with "present"
        in its name is paired with the input that has "past" or "past_key_values" in that place. Tensors start as zeros,
        and caches start with no tokens.
        """
        outputs = dict.fromkeys(self._own_outline("given a state").outputs)
        return State(self, StateStore(self.engine, state_pairs(pairs, self._ports, outputs)))

    def __call__(
        self, inputs: Mapping[str, Any] = MappingProxyType({}), *, state: State | None = None
    ) -> dict[str, NDArray[Any]]:
        """Run the graph, and return its outputs by name as new NumPy arrays.

        The inputs are NumPy arrays or DLPack tensors of the declared dims and types. `state` comes from `new_state`.
        """
        if state is None:
            return self._called(inputs, None)
        return call_with(state, self, inputs, lambda store: self._with_state(store.form)._called(inputs, store))

    def _called(self, inputs: Mapping[str, Any], store: StateStore | None) -> Arrays:
        _check_by_name("arrays", self._ports, inputs)
        arrays = [as_ndarray(inputs[name]) for name in self._ports]
        forms = tuple([(array.shape, array.dtype) for array in arrays])

        def find() -> tuple[Executable, Sizes]:
            return self._runnable(self._dims_of(forms) | (store.leaders_dims if store else {}))

        workspace = self._idle_workspace()
        caller = workspace.caller_for(self, (forms, store and store.dims), find)
        results = store.run(caller, lambda: caller.checked(arrays)) if store else caller.checked(arrays)
        self._resources.idle.append(workspace)
        return results

    def _with_state(self, form: StateForm) -> CompiledGraph:
        """Return the compiled graph for calls with such a state, which takes only the other inputs."""
        if form not in self._stateful:
            from dnnl_runtime.graph.running.state_outline import with_state

            whole, engine = self._own_outline("given a state"), self.engine
            held = {pair.input for pair in form.pairs}
            ports = {name: port for name, port in self._ports.items() if name not in held}

            def outline(dims: Mapping[str, Dims]) -> Outline:
                return with_state(whole.for_dims({**dims, **form.dims_of_all(dims)}), form, engine)

            graph = self._context.copy().run(
                CompiledGraph, ports, outline, self._settings, self._resources, numbers=form.patterns, waits=True
            )
            self._stateful.setdefault(form, graph)
        return self._stateful[form]

    def bind(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> list[Launch]:
        """Return launches for `Stream.submit` that run on the caller's row-major memories, with no copy or wait."""
        from dnnl_runtime.graph.running.binding import bound

        _check_by_name("memories", self._ports, inputs)
        for name, memory in inputs.items():
            check(isinstance(memory, MemoryBase), f"input {name!r} is a {type(memory).__name__}, expected a Memory")
        executable, sizes = self._runnable({n: self._checked_dims(n, m.desc.dims) for n, m in inputs.items()})
        _check_by_name("memories", executable.results, outputs)
        return bound(executable, sizes, inputs, outputs)

    def _runnable(self, dims: Mapping[str, Dims]) -> tuple[Executable, Sizes]:
        """Find the compilation for these dims. A restored one is compiled again if its steps are to be timed."""
        executable, sizes = self._variants.serving(dims)
        if executable.pieces is None and observers():
            for variant in self._variants.known:
                if variant.compiled is executable:
                    self._variants.renewed(variant)
            return self._runnable(dims)
        return executable, sizes

    def _idle_workspace(self) -> Workspace:
        try:
            return self._resources.idle.pop()
        except IndexError:
            return Workspace(self.engine)

    def __reduce__(self) -> tuple[Any, ...]:
        origin, outline = self._own_source("pickle")
        return origin.reduced(compiled_outline, self._ports, outline, self._settings)

    def _write(self, file: BinaryIO) -> None:
        from dnnl_runtime.graph.running.graph_source import write_outline

        (origin, outline), writer = self._own_source("save"), ArchiveWriter(file)
        header = saving.common_header(writer, self._settings, origin.overrides, programs_of(self) or None)
        ports = {"inputs": self._ports, "output_names": list(outline.outputs)}
        writer.finish(header | {"graph": {**ports, "outline": write_outline(writer, outline)}})

    def _own_outline(self, done: str) -> Outline:
        if not self._source:
            raise InvalidArguments(f"the graph of an importer cannot be {done}; use the model that it came from")
        return self._source[1]({})

    def _own_source(self, verb: str) -> tuple[Origin, Outline]:
        if not self._source:
            raise InvalidArguments(f"the graph of an importer cannot be {verb}d; {verb} the model that it came from")
        origin, outline = self._source
        origin.check_intact(verb)
        return origin, outline({})

    @property
    def _pieces(self) -> Sequence[Piece]:
        """The partitions of the latest compilation. A restored program lacks them, so it is compiled again."""
        latest = self._variants.latest
        while latest and latest.compiled.pieces is None:
            latest = self._variants.renewed(latest)
        return (latest and latest.compiled.pieces) or ()

    def _dims_of(self, arrays: Sequence[tuple[Dims, np.dtype[Any]]]) -> dict[str, Dims]:
        dims = {}
        for (name, (dtype, pattern)), (shape, given) in zip(self._ports.items(), arrays, strict=True):
            if given != dtype.numpy or not fits(shape, pattern):
                expected = f"expected {tuple(pattern)} and {dtype.numpy}"
                raise InvalidArguments(f"input {name!r} has shape {shape} and type {given}, {expected}")
            dims[name] = shape
        return dims

    def _checked_dims(self, name: str, dims: Dims) -> Dims:
        pattern = tuple(self._ports[name].pattern)
        check(fits(dims, pattern), f"input {name!r} has shape {dims}, expected {pattern}")
        return MemoryDesc(dims).dims


def compiled_outline(ports: Mapping[str, Port], outline: Outline, settings: Settings) -> CompiledGraph:
    return CompiledGraph(ports, lambda dims: outline, settings, origin=Origin(outline.constants))


def loaded_graph(archive: Archive, engine: Engine) -> CompiledGraph:
    stored = archive.header["graph"]

    @cache
    def outline() -> Outline:
        from dnnl_runtime.graph.running.graph_source import read_outline

        return read_outline(archive, stored["outline"])

    ports = {name: Port(DataType.of(dtype), pattern) for name, (dtype, pattern) in stored["inputs"].items()}
    settings, programs = saving.stored_settings(archive.header, engine), saving.stored_programs(archive, engine)
    return CompiledGraph(ports, lambda dims: outline(), settings, origin=Origin(), restored=programs or ())


def programs_of(graph: CompiledGraph) -> list[Variant[Executable]]:
    """Return the compilations that can be saved in a file, the latest first."""
    variants = graph._variants
    known = sorted(variants.known, key=lambda variant: variant is not variants.latest)
    return [variant for variant in known if variant.compiled.assembly.program.is_picklable]


def _check_by_name(what: str, expected: Mapping[str, object], given: object) -> None:
    if not isinstance(given, Mapping):
        raise InvalidArguments(f"expected a dict of {what} by name, got a {type(given).__name__}")
    if given.keys() != expected.keys():
        for name in given:
            check(isinstance(name, str), f"names are strings, got {name!r}")
        check_names("graph", expected, given)
