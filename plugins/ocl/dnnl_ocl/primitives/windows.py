"""Depthwise convolution, and the sliding window that it shares with the other convolutions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import Step, header
from dnnl_ocl.codegen.tensors import Tensor, per_channel
from dnnl_ocl.implementation import OclImplementation, require_types
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import Convolution, Problem, Rank, WindowAxis, require


class DepthwiseConvolution(OclImplementation[Convolution]):
    name = "ocl:depthwise_convolution"
    family = Convolution
    rank = Rank.SPECIALIZED

    def resolve(self, problem: Convolution, caps: Capabilities) -> Convolution:
        require(problem.g > 1 and problem.ic == 1, "it needs groups of one input channel each")
        require_direct(problem)
        require_float_product(problem)
        groups_last = "bcdef"[: problem.weights.ndims - 1] + "a"
        return problem.resolve(src="axb", weights=groups_last, dst="axb" if problem.src.is_any else problem.src)

    def steps(self, problem: Convolution, caps: Capabilities) -> Iterator[Step]:
        problem = problem.normalized()
        tensors = tuple(
            replace(tensor, lane_axis=0) if tensor.name == "weights" else tensor
            for tensor in Tensor.all_of(convolution_descs(problem))
        )
        yield Step(
            "depthwise.cl",
            tensors,
            Grid.over(tensors, caps, lane_axes=(1,) if problem.oc == 1 else ()),
            {"MULTIPLIER": problem.oc} | window_macros(problem.axes),
            problem.attrs.post_ops,
            headers=(header("window.cl"),),
            reach=window_reach(problem.axes),
        )


def require_direct(problem: Convolution) -> None:
    require(problem.algorithm != "winograd", "it computes the direct sum, not Winograd's")


def require_float_product(problem: Problem) -> None:
    require_types(problem)
    is_float = problem.arguments["src"].dtype.is_float or problem.arguments["weights"].dtype.is_float
    require(is_float, "it sums in f32, where integer products would not be exact")


def convolution_descs(problem: Convolution) -> dict[str, MemoryDesc]:
    """The arguments, with the bias at the rank of dst, as the epilogue reads it."""
    bias = {} if problem.bias is None else {"bias": per_channel(problem.bias, problem.dst.ndims)}
    return {**problem.arguments, **bias}


def window_macros(axes: Sequence[WindowAxis]) -> dict[str, object]:
    """What kernels/include/window.cl needs."""
    macros: dict[str, object] = {}
    for letter, axis in zip("DHW", axes, strict=True):
        for name in ("input", "kernel", "stride", "dilation", "before"):
            macros[f"{name.upper()}_{letter}"] = getattr(axis, name)
        macros[f"IS_PADDED_{letter}"] = axis.before > 0 or axis.after > 0
    return macros


def window_reach(axes: Sequence[WindowAxis]) -> int:
    return max(axis.before + axis.input + axis.after for axis in axes)
