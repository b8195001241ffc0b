"""A batch of matrix products, which is all that the kernels know of matmul, convolution and inner product."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import Extent, ceil_div, estimate, product
from dnnl_ocl.codegen.grid import Grid, group_size_for
from dnnl_ocl.codegen.step import Step, header
from dnnl_ocl.codegen.tensors import Scratchpad, Tensor
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import PostOp

BATCH, ROW, COLUMN, PART = range(4)
_WIDEST_VECTOR = 8
_SUMMING_LANES = 4
_MOST_PARTS = 128
_LAUNCH_CYCLES = 4000
_BYTES_PER_CYCLE = 12
"""Of one compute unit."""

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
    """Likewise for neighbouring terms of a sum."""
    is_padded: bool = False
    """Whether some terms fall in the padding of this tensor."""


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
    """What the epilogue reads and then dst, with vectors along the columns."""
    post_ops: tuple[PostOp, ...]
    headers: tuple[str, ...]
    macros: Mapping[str, object]
    has_groups: bool = False
    """Whether the channels of several batches lie side by side on one axis of an image."""
    reach: int = 0
    matrices: tuple[MemoryDesc, MemoryDesc] | None = None
    """src and the weights as [batch, lines, depth], where strides alone describe both."""
    parts: int = 1
    """How many work-groups share a tile's depth. If several, `results` is their partial sums alone."""

    @property
    def dims(self) -> tuple[Extent, Extent, Extent, int]:
        """Indexed by BATCH, ROW, COLUMN and PART."""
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
        """A kernel over this product; `operands` stand in for the tensors of src and the weights."""
        extents = {"M": self.m, "N": self.n, "K": self.k, "DEPTH": product((self.taps, self.k))}
        own = {
            "TAPS": f"((index_t){self.taps})",
            "PARTS": self.parts,
            "src_IS_PADDED": self.src.is_padded,
            "weights_IS_PADDED": self.weights.is_padded,
            "SUMS_INTEGERS": self.sums_integers,
            "KEEPS_INTEGERS": self.results[-1].desc.dtype == "s32",
        }
        straddles = self.has_groups and isinstance(self.n, int) and self.n % grid.lanes != 0
        return Step(
            file,
            (*(operands or (self.src.tensor, self.weights.tensor)), *self.results),
            grid,
            {**extents, **own, **self.macros, **macros},
            self.post_ops,
            headers=(header("runs.cl"), header("terms.cl"), *self.headers, *headers),
            starts_evenly=not straddles,
            reach=max(self.reach, *map(estimate, extents.values())),
            note=str(TileAndParts(note, self.parts)),
        )

    def item_per_tile(self, steps: tuple[tuple[int, int], ...], caps: Capabilities) -> Grid:
        grid = Grid.of_tiles(self.dims, steps, group_size=1)
        return replace(grid, group_size=group_size_for(estimate(grid.points), caps))

    def tiles(self, m: int, n: int) -> int:
        return estimate(self.batch) * ceil_div(estimate(self.m), m) * ceil_div(estimate(self.n), n)

    def summing_cycles(self, parts: int, caps: Capabilities) -> float:
        """What it costs to write partial sums, and to add them."""
        traffic = 8 * parts * self.tiles(1, 1) / (_BYTES_PER_CYCLE * caps.compute_units)
        return _LAUNCH_CYCLES + traffic if parts > 1 else 0

    def part_counts(self, steps: int, tiles: int, caps: Capabilities) -> list[int]:
        """The ways worth trying to share out the steps through the depth, so that no part is empty."""
        if not all(isinstance(extent, int) for extent in (*self.dims, self.k)):
            return [1]
        most = min(steps, _MOST_PARTS, 8 * caps.compute_units // max(tiles, 1))
        wanted = [1, *(count for power in range(1, 8) for count in (2**power, 3 << power - 1) if count <= most)]
        return sorted({ceil_div(steps, ceil_div(steps, count)) for count in wanted} if steps else {1})

    def in_parts(
        self, parts: int, multiply: Callable[[Gemm], Step], room: Scratchpad, caps: Capabilities
    ) -> Iterator[Step]:
        """Few tiles leave a device idle. So each part of the depth gets its own, and a last kernel adds them."""
        if parts == 1:
            yield multiply(self)
            return
        batch, m, n = map(estimate, (self.batch, self.m, self.n))
        dims = (batch, m, ceil_div(n, _WIDEST_VECTOR) * _WIDEST_VECTOR, parts)
        sums = replace(
            room.take("parts", MemoryDesc(dims, "s32" if self.sums_integers else "f32", "dabc")), lane_axis=2
        )
        yield multiply(replace(self, parts=parts, results=(replace(sums, name="dst", is_output=True),), post_ops=()))

        grid = self.item_per_tile(((COLUMN, _SUMMING_LANES), (ROW, 1), (BATCH, 1)), caps)
        yield self.step(
            "gemm_parts.cl",
            replace(grid, lanes=_SUMMING_LANES),
            {"TILE_M": 1, "TILE_N": _SUMMING_LANES, "PART_COUNT": parts},
            operands=(sums,),
            headers=(header("results.cl"),),
        )
