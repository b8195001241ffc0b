"""The base class of the reference implementations, which lets each state only its maths, on arrays in logical order."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from dnnl_reference.boxes import Array, Box
from dnnl_reference.epilogue import finish
from dnnl_reference.quantization import dequantized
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
    features = tuple(Feature)
    interface = 5
    reads_quant_tags = True
    dequantizes = True
    """Whether `compute` gets its inputs with their scales and zero points already applied."""

    def __init__(self, family: type[P] | None = None) -> None:
        self.family = family or self.family
        self.name = f"reference:{self.family.kind}"

    def plan(self, problem: P, device: Device) -> Plan[P]:
        return ReferencePlan(self.resolve(problem), self)

    def resolve(self, problem: P) -> P:
        """Give each `any` a layout, or decline."""
        return problem.resolve()

    @abstractmethod
    def compute(self, problem: P, tensors: Tensors) -> Results:
        """Yield the result box by box, before the attributes are applied, and store any other outputs in `tensors`.

        Take the dims from the arrays.
        """

    def run(self, problem: P, tensors: Tensors) -> None:
        quantized = [name for name in problem.tensors if problem.is_quantized(name) and name != problem.result_name]
        with np.errstate(all="ignore"):
            real = {name: dequantized(tensors, name) for name in quantized if self.dequantizes}
            finish(problem, tensors, self.compute(problem, {**tensors, **real}))


def whole(values: Array) -> Results:
    """Yield the whole result as a single box."""
    yield (slice(None),) * np.ndim(values), np.asarray(values)


@dataclass(frozen=True)
class ReferencePlan(Plan[P]):
    implementation: Reference[P]

    def build(self) -> Kernel:
        return ReferenceKernel(self)


class ReferenceKernel(Kernel):
    def __init__(self, plan: ReferencePlan[Any]) -> None:
        self._problem, self._implementation = plan.problem, plan.implementation

    def bind(self, args: Arguments) -> Launch:
        return CallLaunch(lambda: self._run(args))

    def _run(self, args: Arguments) -> None:
        # Plain layouts are read and written in place. Blocked layouts and 4-bit types go through a copy.
        tensors = {name: read_array(_bytes(arg), arg.desc) for name, arg in args.items()}
        problem = self._problem
        if Feature.RUNTIME_DIMS in problem.features:
            problem = problem.with_descs({name: arg.desc for name, arg in args.items()})
        self._implementation.run(problem, tensors)
        for name in self._problem.output_names:
            if strided_view(_bytes(args[name]), args[name].desc) is None:
                write_array(_bytes(args[name]), args[name].desc, tensors[name])


def _bytes(arg: Argument) -> Array:
    assert isinstance(arg.storage, HostStorage)
    return arg.storage.data
