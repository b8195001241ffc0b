"""Depthwise convolution, and the sliding window that it shares with the other convolutions."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import estimate, known_factor, passed, reaches
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import JobTraits, Step, header, register_budget
from dnnl_ocl.codegen.tensors import Tensor, per_channel
from dnnl_ocl.implementation import OclImplementation, require_types
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import Convolution, ConvolutionPass, Rank, WindowAxis, choose, formula, require

_HEIGHT, _WIDTH = 3, 4
_MOST_UNROLLED_TAPS = 9
_LONGEST_UNROLLED_KERNEL = 7
_MOST_TAPS_OF_A_BLOCK = 1024
"""A sum of more taps must be accumulated in blocks for accuracy, which only the code for a single output does.

See kernels/include/runs.cl.
"""
_BUSY_ITEMS = 256


class Windows(NamedTuple):
    """The geometry of a convolution, extended to three spatial axes.

    The extents of a runtime axis are size expressions, and so is a padding that depends on them.
    """

    axes: tuple[WindowAxis, ...]
    are_padded: tuple[bool, ...]
    is_pointwise: bool
    """Whether each output reads only the input at its own position."""

    @staticmethod
    def of(problem: ConvolutionPass) -> Windows:
        extents = (formula.Tensor(name, problem.tensors[name]).dims[2:] for name in problem.window_tensors)
        missing = (WindowAxis(),) * (3 - len(problem.axes))
        are_padded = tuple(axis.before != 0 or axis.after > 0 for axis in missing + problem.axes)
        is_pointwise = all(axis == WindowAxis(axis.input) for axis in problem.axes)
        return Windows(missing + formula.sized_axes(problem, *extents), are_padded, is_pointwise)

    def macros(self) -> dict[str, object]:
        """Return the macros that kernels/include/window.cl needs."""
        macros: dict[str, object] = {}
        for letter, axis, is_padded in zip("DHW", self.axes, self.are_padded, strict=True):
            for name in ("input", "output", "kernel", "stride", "dilation", "before"):
                macros[f"{name.upper()}_{letter}"] = passed(f"{name}_{letter}", getattr(axis, name))
            macros[f"INPUT_{letter}_FACTOR"] = known_factor(axis.input)
            macros[f"OUTPUT_{letter}_FACTOR"] = known_factor(axis.output)
            macros[f"IS_PADDED_{letter}"] = is_padded
        return macros

    @property
    def reach(self) -> formula.Int:
        ends = (axis.before + axis.input + formula.greatest(axis.after, 0) for axis in self.axes)
        return functools.reduce(formula.greatest, ends)


class DepthwiseConvolution(OclImplementation[Convolution]):
    name = "ocl:depthwise_convolution"
    family = Convolution
    rank = Rank.SPECIALIZED
    additions = (*OclImplementation.additions, "runtime dims in convolution")

    def resolve(self, problem: Convolution, caps: Capabilities) -> Convolution:
        require(problem.g > 1 and problem.ic == 1, "it needs groups of one input channel each")
        require_direct(problem)
        require_types(problem)
        require_float_product(problem.src, problem.weights)
        groups_last = "bcdef"[: problem.weights.ndims - 1] + "a"
        return problem.resolve(src="axb", weights=groups_last, dst="axb" if problem.src.is_any else problem.src)

    def steps(self, problem: Convolution, caps: Capabilities) -> Iterator[Step]:
        windows, weights = Windows.of(problem), problem.weights
        weights = weights.insert_axes(3, 6 - weights.ndims)
        tensors = tuple(
            replace(tensor, desc=weights, lane_axis=0)
            if tensor.name == "weights"
            else replace(tensor.with_rank(5, 2), may_broadcast=tensor.name not in ("src", "dst"))
            for tensor in Tensor.all_of(convolution_descs(problem))
        )
        grid = Grid.over(tensors, caps, lane_axes=(1,) if problem.oc == 1 else ())
        block = choose("outputs per item", _blocks(windows, grid, caps))
        step = functools.partial(_step, problem, tensors, grid, caps)
        if block.outputs == 1 or isinstance(grid.points, int) or caps.is_cpu:
            yield step(block)
        else:  # Blocks of outputs would leave much of a GPU idle on a small image.
            is_large = reaches(grid.points.index, block.outputs * caps.compute_units * _BUSY_ITEMS)
            yield from (step(block).only_if(is_large), step(_Block(1, 1)).only_if(1 - is_large))


class _Block(NamedTuple):
    """The block of outputs that one work item computes: `rows` along the height and `run` along the width."""

    rows: int
    run: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.run}"

    @property
    def outputs(self) -> int:
        return self.rows * self.run


def _step(problem: Convolution, tensors: tuple[Tensor, ...], grid: Grid, caps: Capabilities, block: _Block) -> Step:
    windows, is_single = Windows.of(problem), block.outputs == 1
    taps = math.prod(axis.kernel for axis in windows.axes)
    points = grid.in_runs(_WIDTH, block.run, caps).in_runs(_HEIGHT, block.rows, caps)
    is_small = is_single and taps <= _MOST_UNROLLED_TAPS
    has_short_rows = is_single and windows.axes[-1].kernel <= _MOST_UNROLLED_TAPS and not caps.is_cpu
    # With runtime extents, NVIDIA's assembler would serialize a block's loads to save registers.
    needs_budget = not is_single and not isinstance(grid.points, int)
    macros = {
        "MULTIPLIER": problem.oc,
        "TRUSTS_NATIVES": bool(caps.tensor_cores) and problem.dst.dtype.bits <= 16,
        "ROWS": block.rows,
        "RUN": block.run,
        "UNROLL_LINES": "UNROLL" if taps <= _MOST_UNROLLED_TAPS and not caps.is_cpu else "NO_UNROLL",
        "UNROLL_ROWS": "UNROLL" if is_small else "",
        "UNROLL_TAPS": "UNROLL" if is_small or has_short_rows else "",
        "ALWAYS_LOADS": has_short_rows,
        "REGISTER_BUDGET": register_budget(2, points.group_size, caps) if needs_budget else "",
    }
    headers, post_ops = (header("runs.cl"), header("window.cl")), problem.attrs.post_ops
    step = Step(
        "depthwise.cl", tensors, points, macros | windows.macros(), post_ops, headers=headers, reach=windows.reach
    )
    job = replace(step, macros={**step.macros, "REGISTER_BUDGET": ""}, traits=JobTraits(effort=block.outputs * taps))
    return replace(step, job=job)


def _blocks(windows: Windows, grid: Grid, caps: Capabilities) -> list[_Block]:
    """Return the candidate blocks, the likely fastest first.

    A large window gets wider blocks, since its neighbouring outputs share more inputs. Of the two widths, the one that
    overhangs the image less comes first.
    """
    taps = math.prod(axis.kernel for axis in windows.axes)

    def overlaps(axis: int) -> bool:
        window, along = windows.axes[axis - 2], [digit for digit in grid.digits if digit.axis == axis]
        is_short = window.dilation == 1 and window.stride < window.kernel <= _LONGEST_UNROLLED_KERNEL
        return is_short and len(along) == 1 and grid.digits[0] not in along

    if not overlaps(_WIDTH) or taps > _MOST_TAPS_OF_A_BLOCK:
        return [_Block(1, 1)]
    blocks = [_Block(1, 4), _Block(1, 2), _Block(1, 1)]
    if overlaps(_HEIGHT) and not caps.is_cpu:
        blocks.insert(0, _Block(2, 2 if taps <= _MOST_UNROLLED_TAPS else 4))
        width, is_dense = grid.dims[_WIDTH], windows.axes[-1].stride == 1
        if taps > _MOST_UNROLLED_TAPS and is_dense and isinstance(width, int) and -width % 7 <= -width % 4:
            blocks.insert(0, _Block(1, 7))
    most = max(grid.points // (caps.compute_units * _BUSY_ITEMS), 1) if isinstance(grid.points, int) else math.inf
    rows, columns = (max(estimate(grid.dims[axis]), 1) for axis in (_HEIGHT, _WIDTH))
    return sorted(blocks, key=lambda block: block.outputs > most or block.rows > rows or block.run > columns)


def require_direct(problem: ConvolutionPass) -> None:
    require(problem.algorithm != "winograd", "it computes the direct sum, not Winograd's")


def require_float_product(left: MemoryDesc, right: MemoryDesc) -> None:
    require(left.dtype.is_float or right.dtype.is_float, "it sums in f32, where integer products would not be exact")


def convolution_descs(problem: Convolution) -> dict[str, MemoryDesc]:
    """Return the problem's arguments, with the bias reshaped to the rank of dst for the epilogue to broadcast."""
    bias = {} if problem.bias is None else {"bias": per_channel(problem.bias, problem.dst.ndims)}
    return {**problem.arguments, **bias}
