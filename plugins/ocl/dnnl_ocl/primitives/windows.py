"""Depthwise convolution, and the sliding window that it shares with the other convolutions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import estimate
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import Step, header
from dnnl_ocl.codegen.tensors import Tensor, per_channel
from dnnl_ocl.implementation import OclImplementation, require_types
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import Convolution, ConvolutionPass, Rank, WindowAxis, choose, require

_WIDTH = 4
_LONGEST_UNROLLED_KERNEL = 7
_BUSY_ITEMS = 256


class DepthwiseConvolution(OclImplementation[Convolution]):
    name = "ocl:depthwise_convolution"
    family = Convolution
    rank = Rank.SPECIALIZED

    def resolve(self, problem: Convolution, caps: Capabilities) -> Convolution:
        require(problem.g > 1 and problem.ic == 1, "it needs groups of one input channel each")
        require_direct(problem)
        require_types(problem)
        require_float_product(problem.src, problem.weights)
        groups_last = "bcdef"[: problem.weights.ndims - 1] + "a"
        return problem.resolve(src="axb", weights=groups_last, dst="axb" if problem.src.is_any else problem.src)

    def steps(self, problem: Convolution, caps: Capabilities) -> Iterator[Step]:
        problem = problem.normalized()
        tensors = tuple(
            replace(tensor, lane_axis=0) if tensor.name == "weights" else tensor
            for tensor in Tensor.all_of(convolution_descs(problem))
        )
        grid = Grid.over(tensors, caps, lane_axes=(1,) if problem.oc == 1 else ())
        run = choose("outputs per item", _runs(problem.axes[-1], grid, caps))
        yield Step(
            "depthwise.cl",
            tensors,
            grid.in_runs(_WIDTH, run, caps),
            {"MULTIPLIER": problem.oc, "RUN": run} | window_macros(problem.axes),
            problem.attrs.post_ops,
            headers=(header("runs.cl"), header("window.cl")),
            reach=window_reach(problem.axes),
        )


def _runs(width: WindowAxis, grid: Grid, caps: Capabilities) -> list[int]:
    """How many outputs along the width a work item may take, the likeliest first."""
    along = [digit for digit in grid.digits if digit.axis == _WIDTH]
    overlaps = width.dilation == 1 and width.stride < width.kernel <= _LONGEST_UNROLLED_KERNEL
    if not overlaps or len(along) != 1 or grid.digits[0] in along:
        return [1]
    most = estimate(grid.points) // (caps.compute_units * _BUSY_ITEMS)
    return sorted((4, 2, 1), key=lambda run: run > max(min(most, width.output), 1))


def require_direct(problem: ConvolutionPass) -> None:
    require(problem.algorithm != "winograd", "it computes the direct sum, not Winograd's")


def require_float_product(left: MemoryDesc, right: MemoryDesc) -> None:
    require(left.dtype.is_float or right.dtype.is_float, "it sums in f32, where integer products would not be exact")


def convolution_descs(problem: Convolution) -> dict[str, MemoryDesc]:
    """The arguments, with the bias at the rank of dst, as the epilogue reads it."""
    bias = {} if problem.bias is None else {"bias": per_channel(problem.bias, problem.dst.ndims)}
    return {**problem.arguments, **bias}


def window_macros(axes: Sequence[WindowAxis]) -> dict[str, object]:
    """What kernels/include/window.cl needs."""
    macros: dict[str, object] = {}
    for letter, axis in zip("DHW", axes, strict=True):
        for name in ("input", "output", "kernel", "stride", "dilation", "before"):
            macros[f"{name.upper()}_{letter}"] = getattr(axis, name)
        macros[f"IS_PADDED_{letter}"] = axis.before > 0 or axis.after > 0
    return macros


def window_reach(axes: Sequence[WindowAxis]) -> int:
    return max(axis.before + axis.input + axis.after for axis in axes)
