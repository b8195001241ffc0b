"""The instructions of a program, and the values that they read and write."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from dnnl_runtime.api import Engine, Memory, Primitive, PrimitiveDesc, Stream
from dnnl_runtime.device import CallLaunch, Launch
from dnnl_runtime.graph.backend import Step
from dnnl_runtime.graph.op import Op
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import PostOp


@dataclass(eq=False)
class Buffer:
    """Bytes that one instruction writes, or that the caller fills."""

    engine: Engine
    is_constant: bool
    port: int | None = None
    """The id of the input or output whose memory it is."""

    @property
    def is_temporary(self) -> bool:
        return self.port is None and not self.is_constant


class Value(NamedTuple):
    """A tensor at the start of a buffer. Reshapes and transposes are further values of the same buffer."""

    buffer: Buffer
    desc: MemoryDesc

    def within(self, memory: Memory) -> Memory:
        return Memory(self.desc.at_offset(memory.desc.offset0), memory.engine, buffer=memory)


@dataclass(eq=False, kw_only=True)
class Instruction(ABC):
    name: str
    ops: tuple[Op, ...]
    reads: Mapping[str, Value]
    writes: Mapping[str, Value]

    @property
    def values(self) -> list[Value]:
        return [*self.reads.values(), *self.writes.values()]

    @property
    def is_constant(self) -> bool:
        return all(value.buffer.is_constant for value in self.writes.values())

    def compile(self) -> None:  # noqa: B027
        """Build its kernel, if it has one, so that binding need not."""

    @property
    @abstractmethod
    def step(self) -> Step: ...

    @abstractmethod
    def bind(self, memory_of: Callable[[Value], Memory], scratchpad: Memory | None) -> list[Launch]: ...


@dataclass(eq=False, kw_only=True)
class PrimitiveCall(Instruction):
    pd: PrimitiveDesc
    post_ops: Sequence[PostOp]
    describe: Callable[..., PrimitiveDesc]
    """From `post_ops=` to the descriptor of the same problem with those."""

    def compile(self) -> None:
        self._primitive = Primitive(self.pd)

    @property
    def step(self) -> Step:
        pd, source = self.pd, next(iter(self.reads.values()))
        details = f"{source.desc} -> {self.writes['dst'].desc}"
        if self.post_ops:
            details += f", post-ops {'+'.join(map(str, self.post_ops))}"
        return Step(name=self.name, kind=pd.kind, ops=self.ops, impl=pd.impl, engine=pd.engine, pd=pd, details=details)

    def bind(self, memory_of: Callable[[Value], Memory], scratchpad: Memory | None) -> list[Launch]:
        memories = {name: memory_of(value) for name, value in {**self.reads, **self.writes}.items()}
        return self._primitive.bind(memories, scratchpad)


@dataclass(eq=False, kw_only=True)
class HostCall(Instruction):
    """A function from arrays by name to arrays by name, wherever its values live."""

    kind: str
    function: Callable[..., Mapping[str, NDArray[Any]]]

    @property
    def step(self) -> Step:
        source, target = next(iter(self.reads.values())), next(iter(self.writes.values()))
        route = f"{source.desc} from {source.buffer.engine} to {target.buffer.engine}"
        details = route if self.kind == "transfer" else str(target.desc)
        impl = f"graph:{self.kind}"
        return Step(name=self.name, kind=self.kind, ops=self.ops, impl=impl, engine=Engine("cpu"), details=details)

    def bind(self, memory_of: Callable[[Value], Memory], scratchpad: Memory | None) -> list[Launch]:
        sources = {name: memory_of(value) for name, value in self.reads.items()}
        targets = {name: memory_of(value) for name, value in self.writes.items()}

        def run() -> None:
            for name, array in self.function(**{name: memory.numpy() for name, memory in sources.items()}).items():
                targets[name].write(array)

        return [_BlockingLaunch(run)]


def from_host(launches: Sequence[Launch]) -> Launch:
    """Launches of the CPU as one that any device's queue can run."""
    stream = Stream("cpu")
    return _BlockingLaunch(lambda: stream.submit(launches))


class _BlockingLaunch(CallLaunch):
    is_blocking = True
