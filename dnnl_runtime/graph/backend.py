"""What a graph backend fills in. As with primitives, a plan builds a kernel, and a kernel binds launches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from dnnl_runtime.api import Engine, Memory, PrimitiveDesc
from dnnl_runtime.device import Launch
from dnnl_runtime.graph.dag import Dag
from dnnl_runtime.graph.logical_tensor import LogicalTensor
from dnnl_runtime.graph.op import Op
from dnnl_runtime.layout import MemoryDesc

if TYPE_CHECKING:
    from dnnl_runtime.graph.offer import Offer


class Claim(NamedTuple):
    """Ops that a backend will run as one partition."""

    ops: Sequence[Op]
    kind: str = "misc"
    """The backend's word for the pattern."""


@dataclass(frozen=True, kw_only=True)
class Subgraph:
    """A partition to compile. Every tensor of `dag` has its type and dims."""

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

    def __str__(self) -> str:
        work = "+".join(op.kind for op in self.ops) or self.kind
        return f"{self.name}: {work} by {self.impl} on {self.engine}" + (f" ({self.details})" if self.details else "")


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


class PartitionPlan(ABC):
    """How a backend will run a subgraph, whatever the values of its constants."""

    outputs: Mapping[int, MemoryDesc]
    """The layout of each output, by tensor id."""
    inplace_ports: Sequence[tuple[int, int]] = ()
    """Pairs of an input's id and an output's id that may be the very same memory."""

    @abstractmethod
    def build(self, constants: Mapping[int, Memory]) -> PartitionKernel:
        """On "cpu" the constants may be the caller's own arrays, so the kernel copies what it keeps."""


class GraphBackend(ABC):
    """Claims partitions of graphs and compiles them."""

    name: str
    rank: int
    """Higher ranks claim first. The built-in backend has `Rank.GENERIC`."""
    device_kind: str | None = None
    """The engine kind that it serves; None for all."""

    @abstractmethod
    def claim(self, offer: Offer) -> Iterable[Claim]:
        """Disjoint sets of the offered ops, each connected, that leave no cycle between partitions."""

    @abstractmethod
    def plan(self, subgraph: Subgraph) -> PartitionPlan:
        """A plan for one of its claims, or `Unimplemented`."""
