"""A plugin that adds one kernel for OpenCL devices, which outranks the `ocl` plugin's own ReLU."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from dnnl_ocl import Capabilities, Grid, OclImplementation, Step, Tensor
from dnnl_runtime.plugin import Eltwise, Implementation, Rank, hookimpl, require

DNNL_INTERFACE = 1


class Relu(OclImplementation[Eltwise]):
    name, family, rank = "ocl_relu:relu", Eltwise, Rank.SPECIALIZED

    def steps(self, problem: Eltwise, caps: Capabilities) -> Iterator[Step]:
        require(problem.function.algorithm == "relu" and not problem.function.alpha, "computes only the plain ReLU")
        tensors = tuple(Tensor.all_of(problem.arguments))
        yield Step(Path(__file__).with_name("relu.cl"), tensors, Grid.over(tensors, caps), {}, problem.attrs.post_ops)


@hookimpl
def dnnl_implementations() -> list[Implementation]:
    return [Relu()]
