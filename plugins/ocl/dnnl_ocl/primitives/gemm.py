"""A batch of matrix products, which is all that the kernels know of matmul, convolution and inner product."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import Extent, ceil_div, estimate, index_of, known_factor, passed, product
from dnnl_ocl.codegen.grid import Grid, group_size_for
from dnnl_ocl.codegen.step import JobTraits, Step, header
from dnnl_ocl.codegen.tensors import Scratchpad, Tensor
from dnnl_runtime import DataType
from dnnl_runtime.plugin import PostOp, formula

BATCH, ROW, COLUMN, PART = range(4)
WIDEST_VECTOR = 8
_SUMMING_LANES = 4
_MOST_PARTS = 128
LAUNCH_CYCLES = 4000
_BYTES_PER_CYCLE = 12
"""The bandwidth of one compute unit."""

T = TypeVar("T")


class TileAndParts(NamedTuple, Generic[T]):
    tile: T
    parts: int

    def __str__(self) -> str:
        return f"{self.tile}" + f", {self.parts} parts" * (self.parts > 1)


class GemmOperand(NamedTuple):
    """One side of the product."""

    tensor: Tensor
    line_axis: int | None
    """The axis along which neighbouring rows of src, or columns of the weights, lie; None if there is no such axis."""
    depth_axis: int | None
    """The axis along which neighbouring terms of a sum lie, or None."""
    is_padded: bool = False
    """Whether some terms fall in the padding of this tensor."""


class Matrix(NamedTuple):
    """An operand as [batch, lines, depth], where strides alone describe it."""

    dims: tuple[Extent, ...]
    strides: tuple[int, ...]
    gaps: formula.Int = 0
    """A number that is 0 where the runtime strides of the argument allow this view."""


@dataclass(frozen=True)
class Gemm:
    """`batch` products of m x (taps * k) and (taps * k) x n. The headers say where each element of them lies."""

    batch: Extent
    m: Extent
    n: Extent
    k: Extent
    taps: int
    src: GemmOperand
    weights: GemmOperand
    results: tuple[Tensor, ...]
    """The tensors that the epilogue reads, followed by dst. Their vectors run along the columns."""
    post_ops: tuple[PostOp, ...]
    headers: tuple[str, ...]
    macros: Mapping[str, object]
    has_groups: bool = False
    """Whether the channels of several batches lie side by side on one axis of an image."""
    reach: formula.Int = 0
    matrices: tuple[Matrix, Matrix] | None = None
    """src and the weights as plain matrices, if strides alone describe both."""
    parts: Extent = 1
    """How many work-groups share a tile's depth. If several, `results` is their partial sums alone."""

    @property
    def dims(self) -> tuple[Extent, Extent, Extent, Extent]:
        """The extents, indexed by BATCH, ROW, COLUMN and PART."""
        return self.batch, self.m, self.n, self.parts

    @property
    def sums_integers(self) -> bool:
        return not (self.src.tensor.desc.dtype.is_float or self.weights.tensor.desc.dtype.is_float)

    def step(
        self,
        file: str,
        grid: Grid,
        macros: Mapping[str, object],
        *,
        operands: tuple[Tensor, ...] | None = None,
        headers: tuple[str, ...] = (),
        note: str = "",
    ) -> Step:
        """Return a kernel for this product. `operands`, if given, replace the tensors of src and the weights."""
        extents = {"M": self.m, "N": self.n, "K": self.k, "DEPTH": product((self.taps, self.k))}
        own = {
            "TAPS": f"((index_t){self.taps})",
            "M_FACTOR": known_factor(self.m),
            "N_FACTOR": known_factor(self.n),
            "IS_SPLIT": self.parts != 1,
            "src_IS_PADDED": self.src.is_padded,
            "weights_IS_PADDED": self.weights.is_padded,
            "SUMS_INTEGERS": self.sums_integers,
            "IS_COMPENSATED": self.results[0].name == "compensation",
            "KEEPS_INTEGERS": self.results[-1].desc.dtype == "s32",
        }
        straddles = self.has_groups and isinstance(self.n, int) and self.n % grid.lanes != 0
        return Step(
            file,
            (*(operands or (self.src.tensor, self.weights.tensor)), *self.results),
            grid,
            {**{name: passed(name.lower(), each) for name, each in extents.items()}, **own, **self.macros, **macros},
            self.post_ops,
            headers=(header("runs.cl"), header("terms.cl"), *self.headers, header("src_point.cl"), *headers),
            starts_evenly=not straddles,
            reach=functools.reduce(formula.greatest, map(index_of, extents.values()), self.reach),
            note=str(TileAndParts(note, self.parts)) if isinstance(self.parts, int) else f"{note}, in parts",
        )

    def item_per_tile(self, steps: tuple[tuple[int, int], ...], caps: Capabilities) -> Grid:
        grid = Grid.of_tiles(self.dims, steps, group_size=1)
        return replace(grid, group_size=group_size_for(grid.points, caps))

    def tiles(self, m: int, n: int) -> int:
        return estimate(self.batch) * ceil_div(estimate(self.m), m) * ceil_div(estimate(self.n), n)

    def summing_cycles(self, parts: int, caps: Capabilities) -> float:
        """Return the cost of writing partial sums and adding them up."""
        traffic = 8 * parts * self.tiles(1, 1) / (_BYTES_PER_CYCLE * caps.compute_units)
        return LAUNCH_CYCLES + traffic if parts > 1 else 0

    def part_counts(self, steps: int, tiles: int, caps: Capabilities) -> list[int]:
        """Return the numbers of parts into which the depth might be split. None of them leaves a part empty."""
        if not all(isinstance(extent, int) for extent in (*self.dims, self.k)):
            return [1]
        most = min(steps, _MOST_PARTS, 8 * caps.compute_units // max(tiles, 1))
        wanted = [1, *(count for power in range(1, 8) for count in (2**power, 3 << power - 1) if count <= most)]
        if steps > _MOST_PARTS:  # So long a sum can fill the last wave of work-groups exactly.
            filling = (waves * caps.compute_units // max(tiles, 1) for waves in range(1, 5))
            wanted += [count for count in filling if 1 < count <= steps // 4]
        return sorted({ceil_div(steps, ceil_div(steps, count)) for count in wanted} if steps else {1})

    def steps_of_a_part(self, steps: int) -> formula.Int:
        parts = index_of(self.parts)
        return (steps + parts - 1) // parts

    def in_parts(
        self, parts: int, multiply: Callable[[Gemm], Step], room: Scratchpad, caps: Capabilities
    ) -> Iterator[Step]:
        """Yield the kernel that multiplies, and one that adds the parts if the depth is split to fill the device."""
        split = self if parts == 1 else self.split(parts, room)
        yield multiply(split)
        if parts > 1:
            yield self.summing(split, caps)

    def split(self, parts: Extent, room: Scratchpad, runs: formula.Int = 1) -> Gemm:
        """Return the product that stores partial sums. They take no room at the sizes for which `runs` is 0."""
        columns = formula.ceil_div(index_of(self.n), WIDEST_VECTOR) * WIDEST_VECTOR
        dims = (index_of(self.batch), index_of(self.m) * runs, columns, index_of(parts))
        sums = room.dense(
            "parts", dims, DataType.s32 if self.sums_integers else DataType.f32, (PART, BATCH, ROW, COLUMN)
        )
        return replace(
            self, parts=parts, results=(replace(sums, name="dst", is_output=True, lane_axis=2),), post_ops=()
        )

    def summing(self, split: Gemm, caps: Capabilities) -> Step:
        """Return the kernel that adds the parts. With few results and many parts, a work item takes a single sum."""
        is_deep = isinstance(split.parts, int) and split.parts > 8 and self.tiles(1, 1) < 512 * caps.compute_units
        lanes = 1 if is_deep else _SUMMING_LANES
        grid = self.item_per_tile(((COLUMN, lanes), (ROW, 1), (BATCH, 1)), caps)
        step = self.step(
            "gemm_parts.cl",
            replace(grid, lanes=lanes),
            {"TILE_M": 1, "TILE_N": lanes, "PART_COUNT": split.parts},
            operands=(replace(split.results[0], name="parts", is_output=False),),
            headers=(header("results.cl"),),
        )
        return replace(step, traits=JobTraits(effort=index_of(split.parts)))
