"""What the reference implementations share, so that each states only its maths, on arrays in logical order."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from dnnl_reference.boxes import Array, Box
from dnnl_reference.epilogue import finish
from dnnl_runtime.plugin import (
    Argument,
    Arguments,
    CallLaunch,
    Device,
    Feature,
    HostStorage,
    Implementation,
    Kernel,
    Launch,
    Plan,
    Problem,
    Rank,
    read_array,
    strided_view,
    write_array,
)

P = TypeVar("P", bound=Problem)
Tensors: TypeAlias = Mapping[str, Array]
Results: TypeAlias = Iterator[tuple[Box, Array]]


class Reference(Implementation[P]):
    device_kind = "cpu"
    rank = Rank.REFERENCE
    features = (Feature.ELTWISE_POST_OP, Feature.SUM_POST_OP, Feature.BINARY_POST_OP, Feature.RUNTIME_DIMS)

    def __init__(self) -> None:
        self.name = f"reference:{self.family.kind}"

    def plan(self, problem: P, device: Device) -> Plan[P]:
        return ReferencePlan(self.resolve(problem), self)

    def resolve(self, problem: P) -> P:
        """Give each `any` a layout. Unless a family knows better, dst follows src."""
        return problem.resolve(dst=problem.arguments["src"])

    @abstractmethod
    def compute(self, problem: P, tensors: Tensors) -> Results:
        """The values before post-ops, box by box of dst. Runtime dims are to be read from the arrays."""


@dataclass(frozen=True)
class ReferencePlan(Plan[P]):
    implementation: Reference[P]

    def build(self) -> Kernel:
        return ReferenceKernel(self)


class ReferenceKernel(Kernel):
    def __init__(self, plan: ReferencePlan[Any]) -> None:
        self._problem, self._compute = plan.problem, plan.implementation.compute

    def bind(self, args: Arguments) -> Launch:
        return CallLaunch(lambda: self._run(args))

    def _run(self, args: Arguments) -> None:
        # Plain layouts are read and written where they lie; the others go through a copy.
        tensors = {name: read_array(_bytes(arg), arg.desc) for name, arg in args.items()}
        with np.errstate(all="ignore"):
            for box, values in self._compute(self._problem, tensors):
                finish(self._problem, tensors, box, values)
        for name in self._problem.output_names:
            if strided_view(_bytes(args[name]), args[name].desc) is None:
                write_array(_bytes(args[name]), args[name].desc, tensors[name])


def _bytes(arg: Argument) -> Array:
    assert isinstance(arg.storage, HostStorage)
    return arg.storage.data
