"""The operands of a GEMM, and its division into tiles, cache blocks and jobs."""

from __future__ import annotations

import math
from typing import NamedTuple

from dnnl_cpu_numba.kernels.borders import segments
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.multipliers import Multiplier
from dnnl_cpu_numba.kernels.tiling import Tiling, ceil_div
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime.plugin import WindowAxis


class Product(NamedTuple):
    """The operands of a GEMM. Integer sums must fit s32.

    The depth is read in steps of one 32-bit word. If a word holds several terms, as for int8, src must be contiguous
    along k, and the weights must be in panels of words.
    """

    axes: tuple[WindowAxis, ...]
    """The window along each axis of the rows. The extents, and the padding that depends on them, may be open."""
    src: TensorRef
    """[input..., k], with any strides. An s32 src for a multiplier of a narrower type already holds packed words."""
    weights: TensorRef
    """[tap or batch..., k, n], with n contiguous or in panels. Trailing axes of `axes` may be missing.

    The weights are f32, unless they are integers or the multiplier takes several terms in a word.
    """
    epilogue: Epilogue
    """Its tensors are [output..., n]."""
    multiplier: Multiplier = Multiplier("f32")
    zero_point: TensorRef | None = None
    """The zero point of an 8-bit src."""
    packs_weights: bool = False
    """Whether each job packs its own weights. They may then have any float type, contiguous along k or n."""

    @property
    def n(self) -> int:
        return self.weights.desc.dims[-1]

    @property
    def k(self) -> int:
        return self.weights.desc.dims[-2]

    @property
    def steps(self) -> int:
        """The number of words along k for one tap, with padding."""
        return ceil_div(self.k, self.multiplier.terms * self.multiplier.granule) * self.multiplier.granule

    @property
    def step_stride(self) -> int:
        """The stride between steps in the weights, in elements."""
        if self.multiplier.terms == 1:
            return self.weights.strides[-2]
        return math.prod(block.size for block in self.weights.desc.inner_blocks[-2:])

    @property
    def copies_src(self) -> bool:
        """Whether a narrow src must be copied into words first. A partial word would read past the end of its row."""
        is_ready = self.multiplier.takes_src_as_it_lies and not self.k % self.multiplier.terms
        return not is_ready and self.src.desc.dtype.bits < 32

    @property
    def stays_integer(self) -> bool:
        return self.multiplier.element == "i32" and self.epilogue.keeps_s32

    @property
    def weights_strides(self) -> list[int]:
        """The weights' stride along each of `axes`, or 0 where they lack the axis."""
        leading = self.weights.sized_strides[:-2]
        return [*leading, *[0] * (len(self.axes) - len(leading))]

    @property
    def batch_strides(self) -> list[int]:
        """The weights' stride along each batch axis, and 0 along the axes whose outputs share weights."""
        return [stride * (axis.kernel == 1) for axis, stride in zip(self.axes, self.weights_strides, strict=True)]


class GemmSchedule(NamedTuple):
    height: int
    """The most rows in a register tile."""
    width: int
    """The columns of a register tile, and of a panel of weights."""
    rows: Tiling
    """The division of the output positions among jobs."""
    columns: Tiling
    """The division of the columns among jobs."""
    depth: Tiling
    """The division of [tap..., step] into blocks whose weights fit the cache."""
    rows_first: bool
    """Whether neighbouring jobs share their rows, rather than their columns."""
    limits: tuple[int, int] | None = None
    """The most rows and columns in a job, if its size is computed from open dims at each execution."""

    @property
    def most_rows(self) -> int:
        return self.limits[0] if self.limits else math.prod(self.rows.blocks)

    @property
    def most_columns(self) -> int:
        return self.limits[1] if self.limits else self.columns.blocks[0]

    def __str__(self) -> str:
        rows = "x".join(map(str, self.rows.blocks))
        return f"{rows} rows by {self.columns.blocks[0]} columns, sharing {'rows' if self.rows_first else 'columns'}"

    def describe(self, product: Product, jobs: str) -> str:
        blocks = f", {self.depth.boxes} blocks deep" if self.depth.boxes > 1 else ""
        packing = " that pack their weights" if product.packs_weights else ""
        return f"{product.multiplier.name} {self.height}x{self.width} tiles in {jobs}{packing}{blocks}".lstrip()

    def heights(self, axes: tuple[WindowAxis, ...]) -> list[int]:
        """List the heights of register tiles that can occur, tallest first."""
        if self.limits:
            return list(range(self.height, 0, -1))
        counts = {1}
        for axis, block in zip(axes, self.rows.blocks, strict=True):
            lengths = set().union(*(segment.lengths(block) for segment in segments(axis)))
            counts = {count * length for count in counts for length in lengths}
        tiles = {count: ceil_div(count, self.height) for count in counts}
        return sorted({h for count, n in tiles.items() for h in (count // n, ceil_div(count, n))}, reverse=True)
