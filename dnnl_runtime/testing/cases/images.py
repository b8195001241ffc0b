"""Cases with a runtime batch and runtime spatial sizes. Each comes with several sizes for its one kernel to run at."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence

from dnnl_runtime import problems as p
from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems.window import SAME_PADDINGS, sized_window
from dnnl_runtime.testing.cases.draw import Draw, Keywords

IMAGE_PROBLEMS = (p.Convolution, p.Deconvolution, p.Lrn, p.Normalization, p.Pad, p.Pooling, p.Resampling)
Sizes = dict[str, MemoryDesc]
"""The descriptors of one execution, by argument name."""

_DRAWN_SIZES = 4
_LONGEST_SIDES = (300, 33, 9)  # For 1, 2 and 3 runtime spatial axes.
_LONGEST_REACH = 14  # An upper bound on the dilated size of the windows that are drawn.


def opened(draw: Draw, problem: p.Problem, keywords: Keywords) -> Keywords:
    """Give a static problem's keywords runtime dims, usually on all axes but the channels."""
    src = problem.tensors["src"]
    channels = problem.channel_axis(src) if isinstance(problem, p.Normalization) else 1
    others = [axis for axis in range(src.ndims) if axis != channels]
    axes = others if draw.random() < 0.7 else [axis for axis in others if draw.random() < 0.5]
    tag = "axb" if channels == 1 < src.ndims and draw.random() < 0.8 else "abx"

    def hide(desc: MemoryDesc, own: Collection[int]) -> MemoryDesc:
        return MemoryDesc([RUNTIME_DIM if axis in own else n for axis, n in enumerate(desc.dims)], desc.dtype, tag)

    operands = {
        name: hide(desc, [axis for axis in axes if desc.dims[axis] != 1])
        for name, desc in problem.attrs.operands.items()
    }
    changes: Keywords = {name: hide(problem.tensors[name], axes) for name in ("src", "dst")}
    changes["post_ops"] = problem.attrs.with_operands(operands).post_ops
    if isinstance(problem, p.Convolution | p.Pooling) and axes == others and draw.random() < 0.3:
        rounds_up = isinstance(problem, p.Pooling) and draw.random() < 0.5
        changes |= {"ceil_mode": True} if rounds_up else {"padding": draw.choice(SAME_PADDINGS)}
    return keywords | changes


def sizes_for(draw: Draw, problem: p.Problem) -> list[Sizes]:
    """Return a few random sizes, the smallest valid size, and an empty batch.

    The smallest valid size is often smaller than the window.
    """
    pattern = problem.tensors[_driver(problem)].dims
    spatial = sum(n == RUNTIME_DIM for n in pattern[1:])
    longest = _LONGEST_SIDES[min(max(spatial, 1), 3) - 1]

    def first_valid(candidates: Iterator[Sequence[int]]) -> list[Sizes]:
        for extents in candidates:
            dims = [own if known == RUNTIME_DIM else known for own, known in zip(extents, pattern, strict=True)]
            with contextlib.suppress(InvalidArguments):
                return [_sized(draw, problem, dims)]
        return []

    def drawn(batch: int) -> Iterator[Sequence[int]]:
        """Yield ever larger sizes, so that a later one fits the window if the first does not."""
        return ([batch, *(draw.extent(longest) + more for _ in pattern[1:])] for more in range(_LONGEST_REACH))

    found = [each for _ in range(_DRAWN_SIZES) for each in first_valid(drawn(draw.extent(3)))]
    found += first_valid([1, *[n] * len(pattern[1:])] for n in range(1, _LONGEST_REACH))
    return found + (first_valid(drawn(0)) if pattern[0] == RUNTIME_DIM else [])


def _driver(problem: p.Problem) -> str:
    """Return the name of the tensor whose dims determine those of the others."""
    return problem.window_tensors[0] if isinstance(problem, p.Windowed) else "src"


def _sized(draw: Draw, problem: p.Problem, dims: Sequence[int]) -> Sizes:
    others = list(dims)
    if isinstance(problem, p.Windowed):
        others[2:] = [axis.output for axis in sized_window(problem.axes, dims[2:], problem.padding_rule)["axes"]]
    elif isinstance(problem, p.Pad):
        others = list(p.Pad.dst_dims(MemoryDesc(dims), problem.padding))
    elif isinstance(problem, p.Resampling):
        others[2:] = [draw.choice((2 * n, n // 2 + 1, draw.extent(9))) for n in dims[2:]]
    src, dst = (dims, others) if _driver(problem) == "src" else (others, dims)

    def filled(desc: MemoryDesc, extents: Sequence[int]) -> MemoryDesc:
        own = [extent if n == RUNTIME_DIM else n for n, extent in zip(desc.dims, extents, strict=False)]
        return MemoryDesc(own, desc.dtype, desc.tag)

    stated = problem.tensors | problem.attrs.operands
    descs = {name: filled(desc, src if name == "src" else dst) for name, desc in stated.items() if desc.is_runtime}
    following = problem.with_descs(descs).attribute_values
    return descs | {
        name: filled(desc, following[name].dims) for name, desc in problem.attribute_values.items() if desc.is_runtime
    }
