"""The classes that a graph backend implements. As with primitives, a plan builds a kernel, which binds launches."""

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
    """The backend's name for the matched pattern."""


@dataclass(frozen=True, kw_only=True)
class Subgraph:
    """A partition for a backend to compile.

    Every tensor of `dag` has its type and dims. The dims are plain ints unless the backend sets `takes_symbols`.
    """

    dag: Dag
    kind: str
    inputs: Sequence[LogicalTensor]
    """The inputs with their layouts. `PartitionPlan.build` gets the values of those marked `is_constant`."""
    outputs: Sequence[LogicalTensor]
    """The outputs with the requested layouts, which may be "any"."""
    engine: Engine
    fpmath: str
    fallback: bool
    """Whether work that the engine cannot do may move to the CPU."""
    scalars: Mapping[int, float]
    """The values of the one-element constant inputs that are known before `build`, by tensor id."""
    deterministic: bool = False
    precision: DataType | None = None
    """The type in which to store f32 activations and weights inside the partition. Ports keep their own types."""
    magnitudes: Mapping[int, float] = field(default_factory=dict)
    """With a `precision`, the largest finite magnitude in each f32 constant."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """One step of a compiled graph, usually a kernel launch, as `explain` lists it."""

    name: str
    kind: str
    """The kind of a primitive, "transfer", "fold", or a name that the backend chooses."""
    ops: tuple[Op, ...]
    """The graph ops that the step computes. It is empty if the step only moves data."""
    impl: str
    engine: Engine
    pd: PrimitiveDesc | None = None
    details: str = ""
    reads: tuple[Hashable, ...] = ()
    writes: tuple[Hashable, ...] = ()
    """`reads` and `writes` name buffers, by tensor id or any key, for drawing. They default to the ops' tensors."""

    @property
    def work(self) -> str:
        return "+".join(op.kind for op in self.ops) or self.kind

    def __str__(self) -> str:
        return f"{self.name}: {self.work} by {self.impl} on {self.engine}" + (
            f" ({self.details})" if self.details else ""
        )


class BuiltPartition(ABC):
    """A compiled partition whose constants are prepared. All threads share it."""

    steps: Sequence[Step] = ()
    """The steps of each execution."""
    preparation: Sequence[Step] = ()
    """The steps that ran once, to prepare the constants."""

    @abstractmethod
    def record(self, recorder: Recorder, ports: Mapping[int, Slot], engine: Engine, *, stepwise: bool) -> None:
        """Record the partition's work in a program. With `stepwise`, each step must be its own launch, for timing."""


class PartitionKernel(BuiltPartition):
    """A built partition that binds its launches in Python, whenever the sizes or the memories have changed."""

    scratchpad: int = 0
    """The bytes of temporary storage that an execution needs."""

    @abstractmethod
    def bind(self, memories: Mapping[int, Memory], scratchpad: Memory) -> list[Launch]:
        """Return the launches for these memories: the non-constant inputs and the outputs, by tensor id.

        The core has already checked their layouts and engine, and that they do not overlap.
        """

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
    """How a backend will run a subgraph. It is made before `build` gets the values of the constants."""

    outputs: Mapping[int, MemoryDesc]
    """The layout of each output, by tensor id. One whose dims are symbols is row-major, with runtime dims."""
    inplace_ports: Sequence[tuple[int, int]] = ()
    """Pairs of an input's id and an output's id for which the caller may pass the same memory."""

    @abstractmethod
    def build(self, constants: Constants) -> BuiltPartition:
        """Compile the plan.

        On "cpu" the constants may be the caller's own arrays, so copy any that the kernel keeps.
        """


class GraphBackend(ABC):
    """The base class of graph backends, which claim partitions of a graph and compile them."""

    name: str
    rank: int
    """Higher ranks claim first. The built-in backend has `Rank.GENERIC`."""
    device_kind: str | None = None
    """The engine kind that the backend serves, or None for all kinds."""
    takes_symbols: bool = False
    """Whether one plan can serve many sizes, given as symbols. If not, `plan` is called for each size."""
    interface: int = 2
    """The version of the plugin interface that the backend knows. It is not offered ops that need a later one."""

    @abstractmethod
    def claim(self, offer: Offer) -> Iterable[Claim]:
        """Choose partitions from the offered ops. They must be disjoint, each connected, and form no cycle."""

    @abstractmethod
    def plan(self, subgraph: Subgraph) -> PartitionPlan:
        """Return a plan for one of the backend's claims, or raise `Unimplemented`."""
