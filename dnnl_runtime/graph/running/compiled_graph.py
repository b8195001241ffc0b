"""A whole graph as one callable."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api import Engine, EngineLike, Memory
from dnnl_runtime.api.binding import check_names, match_memory, overlap
from dnnl_runtime.api.memory import as_ndarray
from dnnl_runtime.device import Launch, batch
from dnnl_runtime.errors import InvalidArguments, check, choose
from dnnl_runtime.graph.backends.backend import Step
from dnnl_runtime.graph.backends.constants import private_copies
from dnnl_runtime.graph.backends.numerics import Numerics
from dnnl_runtime.graph.building.outline import Outline, outline_of
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.graph import Graph
from dnnl_runtime.graph.partitions.partition import Partition
from dnnl_runtime.graph.partitions.partitioning import POLICIES
from dnnl_runtime.graph.running import explanation
from dnnl_runtime.graph.running.checks import BoundChecks, without_checks
from dnnl_runtime.graph.running.executable import Executable, Piece, Settings
from dnnl_runtime.graph.running.pickling import Origin
from dnnl_runtime.graph.running.workspace import Resources, Workspace
from dnnl_runtime.graph.sizes.layouts import Dims, concrete
from dnnl_runtime.graph.sizes.symbols import is_symbolic
from dnnl_runtime.graph.sizes.variants import Pattern, Variants, fits, is_open
from dnnl_runtime.layout import DataType, MemoryDesc, integers
from dnnl_runtime.text import printable


class Port(NamedTuple):
    dtype: DataType
    pattern: Pattern


def compile(
    graph: Graph,
    engine: EngineLike | None = None,
    *,
    fallback: bool = True,
    policy: str = "fusion",
    blocked_layouts: bool = True,
    precision: str | None = None,
    fpmath: str | None = None,
    deterministic: bool = False,
) -> CompiledGraph:
    """All partitions of a graph as one callable, with its constants prepared. The graph is left as it is.

    Work that the engine cannot do runs on the CPU, with a warning; with `fallback=False` it is `Unimplemented`.
    With `precision="f16"` or `"bf16"`, f32 activations and weights are stored in that type, while inputs and outputs
    keep theirs. `fpmath`, by default the graph's, and `deterministic` go to every primitive.
    """
    check(isinstance(graph, Graph), f"expected a Graph, got a {type(graph).__name__}")
    outline, ports = outline_of(graph), {}
    for name, tensor in outline.inputs.items():
        assert tensor.dtype
        labels = graph._dim_names.get(name) or [None] * len(tensor.pattern)
        ports[name] = Port(tensor.dtype, [label or dim for label, dim in zip(labels, tensor.pattern, strict=True)])
    if any(is_open(dim) for port in ports.values() for dim in port.pattern):  # A later call may compile again.
        outline = outline._replace(constants=private_copies(outline.constants), has_private_constants=True)
    numerics = Numerics.parse(precision, fpmath, deterministic)
    settings = Settings(Engine.of(engine or graph.engine_kind), fallback, policy, blocked_layouts, numerics)
    return _compile_outline(ports, outline, settings)


def _compile_outline(ports: Mapping[str, Port], outline: Outline, settings: Settings) -> CompiledGraph:
    compiled = CompiledGraph(ports, lambda dims: outline, settings)
    compiled._reduce = partial(Origin(outline.constants).reduced, _compile_outline, ports, outline, settings)
    return compiled


class CompiledGraph:
    """What `compile` returns: call it with arrays by name. Threads may share it, and it can be pickled.

    With unknown dims, its queries describe the latest compilation, and are empty while that waits for a first call.
    """

    def __init__(
        self,
        ports: Mapping[str, Port],
        outline: Callable[[Mapping[str, Dims]], Outline],
        settings: Settings,
        resources: Resources | None = None,
    ) -> None:
        """An importer's graph depends on the dims of the inputs, so `outline` gets them, with symbols for open ones."""
        choose("policy", settings.policy, POLICIES)
        self._resources = resources or Resources()
        derived = self._resources.derived

        def compile_for(dims: Mapping[str, Dims]) -> Executable:
            executable = Executable(outline(dims), dims, settings, derived)
            if settings.fallback and not settings.engine.is_host:
                _announce_fallbacks(executable.pieces, settings.engine)
            return executable

        self.engine, self._ports = settings.engine, ports
        self._variants = Variants({name: port.pattern for name, port in ports.items()}, compile_for)
        self._reduce: Callable[[], tuple[Any, ...]] | None = None

    @property
    def inputs(self) -> Mapping[str, LogicalTensor]:
        latest = self._variants.latest
        ids = {name: latest.compiled.inputs[name].id if latest else n for n, name in enumerate(self._ports)}
        known = {
            name: [dim if isinstance(dim, int) else None for dim in port.pattern] for name, port in self._ports.items()
        }
        return {name: LogicalTensor(ids[name], port.dtype, known[name]) for name, port in self._ports.items()}

    @property
    def outputs(self) -> Mapping[str, LogicalTensor]:
        outputs = self._variants.latest.compiled.results if self._variants.latest else {}
        return {n: t.replace(dims=[None if is_symbolic(dim) else dim for dim in t.shape]) for n, t in outputs.items()}

    @property
    def partitions(self) -> tuple[Partition, ...]:
        return tuple(piece.partition for piece in self._pieces)

    @property
    def steps(self) -> tuple[Step, ...]:
        """What each call does, in order."""
        return tuple(step for piece in self._pieces for step in piece.built.steps)

    @property
    def preparation(self) -> tuple[Step, ...]:
        """What was done once, to the constants."""
        return tuple(step for piece in self._pieces for step in piece.built.preparation)

    @property
    def scratchpad_size(self) -> int:
        """Bytes that hold all intermediate tensors and the kernels' own scratch."""
        latest = self._variants.latest
        return latest.compiled.assembly.arena_bytes if latest else 0

    def prepare(self, dims: Mapping[str, Sequence[int]]) -> None:
        """Compile now for inputs of these dims, if a call would have to."""
        _check_by_name("dims", self._ports, dims)
        self._variants.serving({n: self._checked_dims(n, integers(f"input {n!r}", each)) for n, each in dims.items()})

    def explain(self) -> str:
        """The partitions, each with its one-time steps and those of every call."""
        if not self._variants.latest:
            return f"graph on {self.engine}: compiled when a call, or prepare(), gives the dims of its inputs"
        title = f"graph on {self.engine}: {len(self.steps)} steps, {self.scratchpad_size:,} bytes of scratchpad"
        return "\n".join([title, *explanation.lines(self._pieces)])

    def listing(self) -> str:
        """The program that a call runs: its guards, the arithmetic on sizes, and each kernel with its arguments."""
        if not (latest := self._variants.latest):
            return self.explain()
        guards = (f"require {condition}" for condition in latest.scope.conditions())
        return "\n".join(map(printable, (*guards, *latest.compiled.assembly.program.lines())))

    def to_dot(self) -> str:
        """The steps of a call and the tensors between them, for Graphviz to draw."""
        latest = self._variants.latest
        ports = (latest.compiled.inputs, latest.compiled.outputs) if latest else ({}, {})
        return explanation.dot(self._pieces, *ports)

    def __call__(self, inputs: Mapping[str, Any] = MappingProxyType({})) -> dict[str, NDArray[Any]]:
        """The outputs, as new arrays. The inputs are NumPy arrays or DLPack tensors of the declared dims and types."""
        _check_by_name("arrays", self._ports, inputs)
        arrays = [as_ndarray(inputs[name]) for name in self._ports]
        key = tuple([(array.shape, array.dtype) for array in arrays])
        workspace = self._idle_workspace()
        caller = workspace.caller_for(self, key, lambda: self._variants.serving(self._dims_of(key)))
        results = caller.on_arrays(arrays)
        self._resources.idle.append(workspace)
        return without_checks(results, caller.complaints)

    def bind(self, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]) -> list[Launch]:
        """Launches for `Stream.submit` that work on the caller's row-major memories, with no copy and no wait."""
        _check_by_name("memories", self._ports, inputs)
        for name, memory in inputs.items():
            check(isinstance(memory, Memory), f"input {name!r} is a {type(memory).__name__}, expected a Memory")
        executable, sizes = self._variants.serving({n: self._checked_dims(n, m.desc.dims) for n, m in inputs.items()})
        _check_by_name("memories", executable.results, outputs)
        descs = {id: concrete(layout, sizes) for id, layout in executable.assembly.ports.items()}
        checks = BoundChecks(executable, descs, self.engine)
        results, outputs = outputs.values(), {**outputs, **checks.memories}
        sides = (("input", executable.inputs, inputs), ("output", executable.outputs, outputs))
        named = {port.id: (f"{side} {n!r}", given[n]) for side, ports, given in sides for n, port in ports.items()}
        args = {id: match_memory(what, descs[id], memory, self.engine) for id, (what, memory) in named.items()}
        for name, port in executable.outputs.items():
            check(not args[port.id].storage.readonly, f"output {name!r} is read-only")
            for id, other in args.items():
                check(id == port.id or not overlap(args[port.id], other), f"output {name!r} overlaps {named[id][0]}")
        launches, _ = executable.assembly.bound(sizes, args, self.engine.device.allocate)
        return batch([*launches, *checks.launches(results)])

    def _idle_workspace(self) -> Workspace:
        try:
            return self._resources.idle.pop()
        except IndexError:
            return Workspace(self.engine)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._reduce is None:
            raise InvalidArguments("the graph of an importer cannot be pickled; pickle the model that it came from")
        return self._reduce()

    @property
    def _pieces(self) -> Sequence[Piece]:
        return self._variants.latest.compiled.pieces if self._variants.latest else ()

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


def _check_by_name(what: str, expected: Mapping[str, object], given: object) -> None:
    if not isinstance(given, Mapping):
        raise InvalidArguments(f"expected a dict of {what} by name, got a {type(given).__name__}")
    if given.keys() != expected.keys():
        for name in given:
            check(isinstance(name, str), f"names are strings, got {name!r}")
        check_names("graph", expected, given)


def _announce_fallbacks(pieces: Sequence[Piece], engine: Engine) -> None:
    steps = [step for piece in pieces for step in (*piece.built.preparation, *piece.built.steps)]
    if moved := [step.name for step in steps if step.pd and step.engine is not engine]:
        message = f"{engine} has no implementation for {', '.join(moved)}, which will run on the CPU"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
