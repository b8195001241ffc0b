"""The instructions of a program."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from numpy.typing import NDArray

from dnnl_runtime.api import Engine, Memory, Primitive, PrimitiveDesc, Stream
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.device import Argument, CallLaunch, Launch
from dnnl_runtime.graph.backends.backend import Step
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.program.values import Value
from dnnl_runtime.locks import cached_property
from dnnl_runtime.problems import Fused, PostOp
from dnnl_runtime.problems.terms import summary

Locate: TypeAlias = Callable[[Value], Argument]


@dataclass(eq=False, kw_only=True)
class Instruction(ABC):
    name: str
    ops: tuple[Op, ...]
    reads: Mapping[str, Value]
    writes: Mapping[str, Value]

    @cached_property
    def values(self) -> list[Value]:
        return [*self.reads.values(), *self.writes.values()]

    @property
    def is_constant(self) -> bool:
        return all(value.buffer.is_constant for value in self.writes.values())

    @property
    @abstractmethod
    def signature(self) -> Hashable:
        """Equal for instructions that make the same of the same values."""

    @property
    @abstractmethod
    def step(self) -> Step: ...

    @abstractmethod
    def bind(self, locate: Locate, scratchpad: Argument | None, engine: Engine) -> Launch:
        """For a queue of `engine`."""


@dataclass(eq=False, kw_only=True)
class PrimitiveCall(Instruction):
    pd: PrimitiveDesc
    post_ops: Sequence[PostOp]
    describe: Callable[..., PrimitiveDesc]
    """From `post_ops=` to the descriptor of the same problem with those."""
    overwrites: Value | None = None
    """What a sum post-op finds in dst."""
    _is_checked: bool = False

    @cached_property
    def primitive(self) -> Primitive:
        return Primitive(self.pd)

    @property
    def result(self) -> Value:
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

    def bind(self, locate: Locate, scratchpad: Argument | None, engine: Engine) -> Launch:
        """Only the first binding is checked: later ones differ in no more than places and the values of symbols."""
        args, own = {name: locate(value) for name, value in {**self.reads, **self.writes}.items()}, self.pd.engine
        if self._is_checked and (scratchpad or not self.pd.scratchpad_size):
            launch = self.primitive._bind_unchecked(args | {"scratchpad": scratchpad} if scratchpad else args)
        else:
            memories = {name: _memory(arg, own) for name, arg in args.items()}
            (launch,) = self.primitive.bind(memories, scratchpad and _memory(scratchpad, own))
            self._is_checked = True
        if own is engine:
            return launch
        stream = Stream(own)
        return _BlockingLaunch(lambda: stream.submit([launch]).wait())


@dataclass(eq=False, kw_only=True)
class HostCall(Instruction):
    """A function from arrays by name to arrays by name, wherever its values live."""

    kind: str
    function: Callable[..., Mapping[str, NDArray[Any]]]
    parameters: Hashable = None
    """All that tells it from another function of its kind."""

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

    def bind(self, locate: Locate, scratchpad: Argument | None, engine: Engine) -> Launch:
        sources = {name: _memory(locate(value), value.buffer.engine) for name, value in self.reads.items()}
        targets = {name: _memory(locate(value), value.buffer.engine) for name, value in self.writes.items()}

        def run() -> None:
            for name, array in self.function(**{name: memory.numpy() for name, memory in sources.items()}).items():
                targets[name].write(array)

        return _BlockingLaunch(run)


class _BlockingLaunch(CallLaunch):
    is_blocking = True


def _memory(arg: Argument, engine: Engine) -> Memory:
    return Memory.from_storage(arg.desc, engine, arg.storage)


def _marks(values: Iterable[Value]) -> tuple[Hashable, ...]:
    return tuple(value.buffer if value.buffer.port is None else value.buffer.port for value in values)
