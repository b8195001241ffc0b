"""Matmul, convolution and inner product, seen as one thing: a batch of matrix products."""

from __future__ import annotations

import contextlib
import math
import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from dnnl_ocl.codegen.extents import Extent, estimate, product
from dnnl_ocl.codegen.grid import Digit, Grid, unravel
from dnnl_ocl.codegen.step import Step, header
from dnnl_ocl.codegen.tensors import Tensor
from dnnl_ocl.primitives.windows import convolution_descs, window_macros, window_reach
from dnnl_runtime import InvalidArguments
from dnnl_runtime.plugin import Convolution, InnerProduct, Matmul, PostOp

Product: TypeAlias = Matmul | Convolution | InnerProduct
BATCH, ROW, COLUMN = range(3)


class Operand(NamedTuple):
    """One side of the product."""

    tensor: Tensor
    line_axis: int | None
    """The axis along which neighbouring rows of src, or columns of the weights, lie; None if there is no such axis."""
    depth_axis: int


@dataclass(frozen=True)
class Gemm:
    """`batch` products of m x (taps * k) and (taps * k) x n. The headers say where each element of them lies."""

    batch: Extent
    m: Extent
    n: Extent
    k: Extent
    taps: int
    src: Operand
    weights: Operand
    results: tuple[Tensor, ...]
    """dst and what the epilogue reads, with vectors along the columns."""
    post_ops: tuple[PostOp, ...]
    headers: tuple[str, ...]
    macros: Mapping[str, object]
    batches_share_columns: bool = False
    """Whether the columns of all batches lie side by side on one axis of dst, as those of groups do."""
    reach: int = 0

    @staticmethod
    def of(problem: Product) -> Gemm:
        if isinstance(problem, Matmul):
            return _of_matmul(problem)
        return _of_convolution(problem.normalized() if isinstance(problem, Convolution) else _as_convolution(problem))

    @property
    def dims(self) -> tuple[Extent, Extent, Extent]:
        """Indexed by BATCH, ROW and COLUMN."""
        return self.batch, self.m, self.n

    def step(
        self,
        file: str,
        grid: Grid,
        macros: Mapping[str, object],
        *,
        src: Tensor | None = None,
        weights: Tensor | None = None,
        headers: tuple[str, ...] = (),
        note: str = "",
    ) -> Step:
        """A kernel over this product; `src` and `weights` stand in for the operands' own tensors."""
        extents = {"M": self.m, "N": self.n, "K": self.k, "DEPTH": product((self.taps, self.k))}
        straddles = self.batches_share_columns and isinstance(self.n, int) and self.n % grid.lanes != 0
        return Step(
            file,
            (src or self.src.tensor, weights or self.weights.tensor, *self.results),
            grid,
            {**extents, **self.macros, **macros, "SUMS_INTEGERS": self.results[-1].desc.dtype == "s32"},
            self.post_ops,
            headers=(header("terms.cl"), *self.headers, *headers),
            starts_evenly=not straddles,
            reach=max(self.reach, *map(estimate, extents.values())),
            note=note,
        )


def resolve_layouts(problem: Product, panel: int | None = None) -> Product:
    """Channels last, and weights depth by depth: in panels of that many columns if `panel` is given."""
    rank = problem.weights.ndims
    if isinstance(problem, Matmul):
        return problem.resolve(weights=weights_tag(rank, rank - 1, rank - 2, panel))
    first = int(isinstance(problem, Convolution) and problem.has_group_axis)
    return problem.resolve(src="axb", dst="axb", weights=weights_tag(rank, first, first + 1, panel))


def weights_tag(rank: int, column_axis: int, depth_axis: int, panel: int | None) -> str:
    """The batch axes, the panels, the taps, the depth, and the columns of a panel."""
    letters, first = string.ascii_lowercase[:rank], min(column_axis, depth_axis)
    batch, taps, column, depth = letters[:first], letters[first + 2 :], letters[column_axis], letters[depth_axis]
    return f"{batch}{column.upper()}{taps}{depth}{panel}{column}" if panel else f"{batch}{taps}{depth}{column}"


def _of_matmul(problem: Matmul) -> Gemm:
    src, weights, *results = Tensor.all_of(problem.arguments)
    dims, last = results[-1].dims, problem.dst.ndims - 1
    batch_axes = [axis for axis in range(last - 1) if problem.weights.dims[axis] != 1]
    row_axes = [axis for axis in range(last) if axis not in batch_axes]
    return Gemm(
        batch=product(dims[axis] for axis in batch_axes),
        m=product(dims[axis] for axis in row_axes),
        n=_known(dims[last], weights.dims[last]),
        k=_known(src.dims[last], weights.dims[last - 1]),
        taps=1,
        src=Operand(src, last - 1, last),
        weights=Operand(weights, last, last - 1),
        results=tuple(replace(tensor, lane_axis=last) for tensor in results),
        post_ops=problem.attrs.post_ops,
        headers=(header("matmul.cl"),),
        macros={
            "LAST_AXIS": last,
            "MOVE_TO_BATCH(at, number)": _unravel_axes(dims, batch_axes),
            "MOVE_TO_ROW(at, number)": _unravel_axes(dims, row_axes),
        },
    )


def _of_convolution(problem: Convolution) -> Gemm:
    src, weights, *results = Tensor.all_of(convolution_descs(problem))
    dims, row_axes = problem.dst.dims, (0, 2, 3, 4)
    return Gemm(
        batch=problem.g,
        m=math.prod(dims[axis] for axis in row_axes),
        n=problem.oc,
        k=problem.ic,
        taps=math.prod(axis.kernel for axis in problem.axes),
        src=Operand(src, None, 1),
        weights=Operand(weights, 1, 2),
        results=tuple(replace(tensor, lane_axis=1) for tensor in results),
        post_ops=problem.attrs.post_ops,
        headers=(header("window.cl"), header("convolution.cl")),
        macros={"MOVE_TO_ROW(at, number)": _unravel_axes(dims, row_axes), **window_macros(problem.axes)},
        batches_share_columns=problem.g > 1,
        reach=window_reach(problem.axes),
    )


def _as_convolution(problem: InnerProduct) -> Convolution:
    with contextlib.suppress(InvalidArguments):  # Row-major images are better read as one long axis than tap by tap.
        depth = math.prod(problem.src.dims[1:])
        src, weights = (desc.reshape((desc.dims[0], depth)) for desc in (problem.src, problem.weights))
        problem = problem.replace(src=src, weights=weights)
    return problem.as_convolution().normalized()


def _known(a: Extent, b: Extent) -> Extent:
    """Of two extents that must agree, the one that planning knows, if any."""
    return b if isinstance(b, int) else a


def _unravel_axes(dims: tuple[Extent, ...], axes: Iterable[int]) -> str:
    return unravel([Digit(axis, 1, dims[axis]) for axis in sorted(axes, reverse=True)])
