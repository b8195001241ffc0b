"""The instructions of a lowered partition: calls of primitives, and of functions on the host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from numpy.typing import NDArray

from dnnl_runtime.api import Engine, Memory, Primitive, PrimitiveDesc, Stream
from dnnl_runtime.api.primitive import bind_trusted, check_layouts, kernel_of
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.device import Argument, Arguments, CallLaunch, Kernel, Launch
from dnnl_runtime.errors import Error
from dnnl_runtime.graph.backends.backend import Step
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.program.description import Description
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import at_hand
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.locks import cached_property
from dnnl_runtime.problems import Fused, PostOp
from dnnl_runtime.problems.terms import summary

Compiled: TypeAlias = dict[Hashable, Primitive]
"""The primitives of one partition, so that equal steps are compiled and checked once."""


@dataclass(eq=False, kw_only=True)
class Instruction(ABC):
    name: str
    ops: tuple[Op, ...]
    reads: Mapping[str, BufferView]
    writes: Mapping[str, BufferView]

    @cached_property
    def values(self) -> list[BufferView]:
        return [*self.reads.values(), *self.writes.values()]

    @property
    def named(self) -> dict[str, BufferView]:
        return {**self.reads, **self.writes}

    @property
    def is_constant(self) -> bool:
        return all(value.buffer.is_constant for value in self.writes.values())

    @property
    @abstractmethod
    def signature(self) -> Hashable:
        """A key that is equal for instructions that compute the same results from the same values."""

    @property
    @abstractmethod
    def step(self) -> Step: ...

    def compile(self, compiled: Compiled) -> None:  # noqa: B027
        """Compile the instruction's kernel, if it has one. This must be called before `bind`."""

    @abstractmethod
    def bind(self, args: Arguments, engine: Engine) -> Launch:
        """Return a launch for a queue of `engine`. `args` has the keys of `named`, and "scratchpad" if needed."""


@dataclass(eq=False, kw_only=True)
class PrimitiveCall(Instruction):
    pd: PrimitiveDesc
    post_ops: Sequence[PostOp]
    describe: Description
    overwrites: BufferView | None = None
    """The value that dst already holds, for a sum post-op or a scatter without src."""
    primitive: Primitive = field(init=False, repr=False)

    @property
    def kernel(self) -> Kernel | None:
        return kernel_of(self.primitive)

    @property
    def result(self) -> BufferView:
        return self.writes[self.pd.outputs[0]]

    @property
    def signature(self) -> Hashable:
        return self.pd

    @property
    def step(self) -> Step:
        pd, sources = self.pd, [*self.reads.values(), *filter(None, [self.overwrites])]
        details = f"{sources[0].layout if sources else 'sizes'} -> {self.result.layout}"
        if isinstance(problem := problem_of(pd), Fused):
            details += f", {summary(problem.terms)}"
        if self.post_ops:
            details += f", post-ops {'+'.join(map(str, self.post_ops))}"
        fields: dict[str, Any] = {"reads": _marks(sources), "writes": _marks(self.writes.values()), "details": details}
        return Step(name=self.name, kind=pd.kind, ops=self.ops, impl=pd.impl, engine=pd.engine, pd=pd, **fields)

    def compile(self, compiled: Compiled) -> None:
        """Create the primitive, and check the layouts once. Calls differ only in addresses and symbols' values."""
        named = self.named
        key = (id(self.pd), *named, *[(value.layout, value.buffer.layout) for value in named.values()])
        if key not in compiled:
            check_layouts(self.pd, {name: _within_buffer(value) for name, value in named.items()})
            compiled[key] = compiled[id(self.pd)] = compiled.get(id(self.pd)) or Primitive(self.pd)
        self.primitive = compiled[key]

    def bind(self, args: Arguments, engine: Engine) -> Launch:
        launch, own = bind_trusted(self.primitive, args), self.pd.engine
        if own is engine:
            return launch
        stream = Stream(own)
        return _BlockingLaunch(lambda: stream.submit([launch]).wait())


@dataclass(eq=False, kw_only=True)
class HostCall(Instruction):
    """A Python function from named arrays to named arrays. It runs on the host, wherever its values are stored."""

    kind: str
    function: Callable[..., Mapping[str, NDArray[Any]]]
    parameters: Hashable = None
    """Everything that distinguishes this function from others of the same kind."""

    @property
    def signature(self) -> Hashable:
        return self.kind, self.parameters

    @property
    def step(self) -> Step:
        target = next(iter(self.writes.values()))
        details = str(target.layout)
        if self.kind == "transfer":
            details += f" from {self.values[0].buffer.engine} to {target.buffer.engine}"
        fields: dict[str, Any] = {"reads": _marks(self.reads.values()), "writes": _marks(self.writes.values())}
        impl, host = f"graph:{self.kind}", Engine("cpu")
        return Step(name=self.name, kind=self.kind, ops=self.ops, impl=impl, engine=host, details=details, **fields)

    @property
    def named(self) -> dict[str, BufferView]:
        return {**self.reads, **{f"new {name}": value for name, value in self.writes.items()}}

    def bind(self, args: Arguments, engine: Engine) -> Launch:
        sources = {name: _memory(args[name], value.buffer.engine) for name, value in self.reads.items()}
        targets = {name: _memory(args[f"new {name}"], value.buffer.engine) for name, value in self.writes.items()}

        def run() -> None:
            for name, array in self.function(**{name: memory.numpy() for name, memory in sources.items()}).items():
                targets[name].write(array)

        return _BlockingLaunch(run)


class _BlockingLaunch(CallLaunch):
    is_blocking = True


def _within_buffer(value: BufferView) -> MemoryDesc:
    """Return the view's descriptor at the current sizes, after checking that it lies within its buffer.

    Kernels work on raw pointers, so a bug in the compiler must be caught here.
    """
    view, whole = (at_hand(layout) for layout in (value.layout, value.buffer.layout))
    if view.size and view.dtype.nbytes(view.offset0 + view.span) > whole.dtype.nbytes(whole.offset0) + whole.nbytes:
        raise Error(f"the graph was compiled to a view {view} that reaches beyond its buffer, {whole}")
    return view


def _memory(arg: Argument, engine: Engine) -> Memory:
    return Memory.from_storage(arg.desc, engine, arg.storage)


def _marks(values: Iterable[BufferView]) -> tuple[Hashable, ...]:
    return tuple(value.buffer if value.buffer.port is None else value.buffer.port for value in values)
