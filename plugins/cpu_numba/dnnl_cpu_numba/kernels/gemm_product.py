"""What a GEMM multiplies, and how that is cut up."""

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
    """What is to be multiplied. Integer sums must fit s32.

    Where a word holds several terms, src is contiguous along k, and the weights are in panels of words.
    """

    axes: tuple[WindowAxis, ...]
    """Their extents, and the padding that follows from those, may be open."""
    src: TensorRef
    """[input..., k], with any strides. If it is s32 and the multiplier takes less, it holds the words already."""
    weights: TensorRef
    """[tap or batch..., k, n], with n contiguous or in panels. It may lack the last of the axes.

    They are f32, unless the multiplier packs them or they are integers.
    """
    epilogue: Epilogue
    """Of [output..., n]."""
    multiplier: Multiplier = Multiplier("f32")
    zero_point: TensorRef | None = None
    """The one of an 8-bit src."""
    packs_weights: bool = False
    """Whether each job packs its own. They may then be any floats, contiguous along k or n."""

    @property
    def n(self) -> int:
        return self.weights.desc.dims[-1]

    @property
    def k(self) -> int:
        return self.weights.desc.dims[-2]

    @property
    def steps(self) -> int:
        """The words of one tap."""
        return ceil_div(self.k, self.multiplier.terms * self.multiplier.granule) * self.multiplier.granule

    @property
    def step_stride(self) -> int:
        """In the weights."""
        if self.multiplier.terms == 1:
            return self.weights.strides[-2]
        return math.prod(block.size for block in self.weights.desc.inner_blocks[-2:])

    @property
    def copies_src(self) -> bool:
        """A word that is not full would reach into the next row, or past the last."""
        is_ready = self.multiplier.takes_src_as_it_lies and not self.k % self.multiplier.terms
        return not is_ready and self.src.desc.dtype.bits < 32

    @property
    def stays_integer(self) -> bool:
        return self.multiplier.element == "i32" and self.epilogue.keeps_s32

    @property
    def weights_strides(self) -> list[int]:
        """Along each of the axes."""
        leading = self.weights.sized_strides[:-2]
        return [*leading, *[0] * (len(self.axes) - len(leading))]

    @property
    def batch_strides(self) -> list[int]:
        """Where an output has weights of its own, the distance to the next one's."""
        return [stride * (axis.kernel == 1) for axis, stride in zip(self.axes, self.weights_strides, strict=True)]


class GemmSchedule(NamedTuple):
    height: int
    """The most rows of a register tile."""
    width: int
    """The columns of a register tile, and of a panel of weights."""
    rows: Tiling
    """The outputs of a job."""
    columns: Tiling
    """The columns of a job."""
    depth: Tiling
    """The blocks of [tap..., step] whose weights the cache holds at a time."""
    rows_first: bool
    """Whether neighbouring jobs share their rows, rather than their columns."""
    limits: tuple[int, int] | None = None
    """The most rows and columns of a job, if its box follows the sizes of each execution."""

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
        """Those that occur, tallest first."""
        if self.limits:
            return list(range(self.height, 0, -1))
        counts = {1}
        for axis, block in zip(axes, self.rows.blocks, strict=True):
            lengths = set().union(*(segment.lengths(block) for segment in segments(axis)))
            counts = {count * length for count in counts for length in lengths}
        tiles = {count: ceil_div(count, self.height) for count in counts}
        return sorted({h for count, n in tiles.items() for h in (count // n, ceil_div(count, n))}, reverse=True)
