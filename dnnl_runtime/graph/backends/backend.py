"""What a graph backend fills in. As with primitives, a plan builds a kernel, and a kernel binds launches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from dnnl_runtime.api import Engine, Memory, PrimitiveDesc
from dnnl_runtime.device import Arguments, Launch
from dnnl_runtime.formula.index import Given
from dnnl_runtime.graph.backends.constants import Constants
from dnnl_runtime.graph.backends.offer import Offer
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.sizes.symbols import Sizes
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.sequencer import Recorder, Slot
from dnnl_runtime.sequencer.recorder import with_scratchpad


class Claim(NamedTuple):
    """Ops that a backend will run as one partition."""

    ops: Sequence[Op]
    kind: str = "misc"
    """The backend's word for the pattern."""


@dataclass(frozen=True, kw_only=True)
class Subgraph:
    """A partition to compile. Every tensor of `dag` has its type and dims: ints, unless the backend `takes_symbols`."""

    dag: Dag
    kind: str
    inputs: Sequence[LogicalTensor]
    """With their layouts. `is_constant` marks those whose values `PartitionPlan.build` gets."""
    outputs: Sequence[LogicalTensor]
    """With the layouts asked for, which may be "any"."""
    engine: Engine
    fpmath: str
    fallback: bool
    """Whether work that the engine cannot do may move to the CPU."""
    scalars: Mapping[int, float]
    """The values of constant inputs of one number, as far as they are known before `build`."""
    deterministic: bool = False
    precision: DataType | None = None
    """The type in which f32 activations and weights are to be stored within the partition. Ports keep theirs."""
    magnitudes: Mapping[int, float] = field(default_factory=dict)
    """With a `precision`, the largest finite magnitude in each f32 constant."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """One piece of work, as `explain` shows it."""

    name: str
    kind: str
    """A primitive's kind, "transfer", "fold", or a backend's own word."""
    ops: tuple[Op, ...]
    """The ops that it carries out; none if it only moves data."""
    impl: str
    engine: Engine
    pd: PrimitiveDesc | None = None
    details: str = ""
    reads: tuple[Hashable, ...] = ()
    writes: tuple[Hashable, ...] = ()
    """For the picture: tensor ids, or any other mark of a buffer. If left out, they are the tensors of its ops."""

    @property
    def work(self) -> str:
        return "+".join(op.kind for op in self.ops) or self.kind

    def __str__(self) -> str:
        return f"{self.name}: {self.work} by {self.impl} on {self.engine}" + (
            f" ({self.details})" if self.details else ""
        )


class BuiltPartition(ABC):
    """A partition with its constants taken in, shared by all threads."""

    steps: Sequence[Step] = ()
    """What each execution does."""
    preparation: Sequence[Step] = ()
    """What was done once, to the constants."""

    @abstractmethod
    def record(self, recorder: Recorder, ports: Mapping[int, Slot], engine: Engine, *, stepwise: bool) -> None:
        """Add its work to a program. With `stepwise`, each step must be a launch of its own, which can be timed."""


class PartitionKernel(BuiltPartition):
    """A built partition that binds its launches in Python, whenever the sizes or the memories have changed."""

    scratchpad: int = 0
    """Bytes of temporary storage that an execution takes."""

    @abstractmethod
    def bind(self, memories: Mapping[int, Memory], scratchpad: Memory) -> list[Launch]:
        """The variable inputs and the outputs, by tensor id. The core has checked layouts, engine and overlap."""

    def sized(self, sizes: Sizes) -> PartitionKernel:
        """The kernel for these values of the symbols, if its subgraph has any."""
        return self

    def record(self, recorder: Recorder, ports: Mapping[int, Slot], engine: Engine, *, stepwise: bool) -> None:
        def bind(args: Arguments, given: Given) -> list[Launch]:
            kernel = self.sized(Sizes(cast(Sequence[int], given)))
            memories = {name: Memory.from_storage(desc, engine, storage) for name, (storage, desc) in args.items()}
            room = memories.get("scratchpad")
            if room is None or room.desc.size != kernel.scratchpad:
                room = Memory(MemoryDesc((kernel.scratchpad,), "u8"), engine)
            return kernel.bind({id: memories[str(id)] for id in ports}, room)

        slots = {str(id): slot for id, slot in ports.items()}
        recorder.bind(bind, with_scratchpad(slots, engine.device, self.scratchpad))


class PartitionPlan(ABC):
    """How a backend will run a subgraph, whatever the values of its constants."""

    outputs: Mapping[int, MemoryDesc]
    """The layout of each output, by tensor id. One whose dims are symbols is row-major, with runtime dims."""
    inplace_ports: Sequence[tuple[int, int]] = ()
    """Pairs of an input's id and an output's id that may be the very same memory."""

    @abstractmethod
    def build(self, constants: Constants) -> BuiltPartition:
        """On "cpu" the constants may be the caller's own arrays, so the kernel copies what it keeps."""


class GraphBackend(ABC):
    """Claims partitions of graphs and compiles them."""

    name: str
    rank: int
    """Higher ranks claim first. The built-in backend has `Rank.GENERIC`."""
    device_kind: str | None = None
    """The engine kind that it serves; None for all."""
    takes_symbols: bool = False
    """Whether one plan can serve many sizes. If not, it is asked for a plan for each."""
    interface: int = 2
    """The version of the plugin interface whose ops it understands; it is not offered those of a later one."""

    @abstractmethod
    def claim(self, offer: Offer) -> Iterable[Claim]:
        """Disjoint sets of the offered ops, each connected, that leave no cycle between partitions."""

    @abstractmethod
    def plan(self, subgraph: Subgraph) -> PartitionPlan:
        """A plan for one of its claims, or `Unimplemented`."""
