"""What a graph backend fills in. As with primitives, a plan builds a kernel, and a kernel binds launches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from dnnl_runtime.api import Engine, Memory, PrimitiveDesc
from dnnl_runtime.device import Launch
from dnnl_runtime.graph.backends.constants import Constants
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.sizes.symbols import Sizes
from dnnl_runtime.layout import DataType, MemoryDesc

if TYPE_CHECKING:
    from dnnl_runtime.graph.backends.offer import Offer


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


class PartitionKernel(ABC):
    """A partition with its constants taken in, shared by all threads."""

    steps: Sequence[Step] = ()
    """What each execution does."""
    preparation: Sequence[Step] = ()
    """What was done once, to the constants."""
    scratchpad: int = 0
    """Bytes of temporary storage that an execution takes."""

    @abstractmethod
    def bind(self, memories: Mapping[int, Memory], scratchpad: Memory) -> list[Launch]:
        """The variable inputs and the outputs, by tensor id. The core has checked layouts, engine and overlap."""

    def binder(self, scratchpad: Memory) -> Callable[[Mapping[int, Memory]], list[Launch]]:
        """`bind` for many calls with one scratchpad, which a backend may make cheaper."""
        return lambda memories: self.bind(memories, scratchpad)

    def sized(self, sizes: Sizes) -> PartitionKernel:
        """The kernel for these values of the symbols, if its subgraph has any."""
        return self


class PartitionPlan(ABC):
    """How a backend will run a subgraph, whatever the values of its constants."""

    outputs: Mapping[int, MemoryDesc]
    """The layout of each output, by tensor id. One whose dims are symbols is row-major, with runtime dims."""
    inplace_ports: Sequence[tuple[int, int]] = ()
    """Pairs of an input's id and an output's id that may be the very same memory."""

    @abstractmethod
    def build(self, constants: Constants) -> PartitionKernel:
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
