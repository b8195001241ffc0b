"""The interface between the narrow-weights kernel and its ways of multiplying."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from dnnl_cpu_numba.ir import Int, Pointer, Span, View
from dnnl_cpu_numba.isa import CACHE_LINE, Isa
from dnnl_cpu_numba.kernels.narrow.operands import NarrowOperands, WeightsPanel
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.runtime.program import JobFunction


class NarrowTile(NamedTuple):
    """One band of rows times one panel, over a span of pieces of the depth."""

    rows: Pointer
    """The first of the prepared rows."""
    height: Int
    """The number of real rows. The band is padded with zeros to its full height."""
    pieces: Span
    widened: Pointer
    """The widened weights of those pieces of the panel."""
    totals: Pointer
    """The sums to which the products are added, in rows of the panel's width."""
    prefetch: Callable[[Int], None]
    """Must be called once for each piece, with the piece's index within the tile."""


@dataclass(frozen=True)
class NarrowArithmetic(ABC):
    """A way of multiplying by narrow weights.

    `prepare` first converts the rows of src. A few rows are then multiplied by the stored weights in `multiply_rows`.
    For many rows, `widen` unpacks part of a panel once, and `multiply_band` reuses it.
    """

    operands: NarrowOperands
    isa: Isa

    box_rows: ClassVar[int] = 192
    """The most rows in a job."""
    cached_bytes: ClassVar[int] = 20 << 10
    """The most bytes of widened weights that a job holds at a time."""

    @property
    @abstractmethod
    def few_rows(self) -> int:
        """The most rows for `multiply_rows`. More rows repay widening the weights once and padding to a band."""

    @property
    @abstractmethod
    def height(self) -> int:
        """The number of rows in a band."""

    @property
    @abstractmethod
    def widened_bytes(self) -> int:
        """The size of one piece of a panel after widening."""

    @property
    @abstractmethod
    def least_row_bytes(self) -> int: ...

    @property
    def rows_at_once(self) -> int:
        """The number of rows that `multiply_rows` takes together, so that they share the unpacking of the weights."""
        return 1

    @property
    def row_bytes(self) -> int:
        """The stride of prepared rows. It is an odd number of cache lines, so a band's rows do not evict each other."""
        return (ceil_div(self.least_row_bytes, CACHE_LINE) | 1) * CACHE_LINE

    @abstractmethod
    def prepare(self, v: JobFunction, src: View, row: Pointer) -> None: ...

    @abstractmethod
    def multiply_rows(
        self, v: JobFunction, rows: Sequence[Pointer], panel: WeightsPanel, piece: Int, totals: Pointer
    ) -> None:
        """Add the products of one piece to `totals`, which has a row of the panel's width for each of `rows`."""

    @abstractmethod
    def widen(self, v: JobFunction, panel: WeightsPanel, piece: Int, widened: Pointer) -> None: ...

    @abstractmethod
    def multiply_band(self, v: JobFunction, tile: NarrowTile) -> None: ...

    def multiplying_bands(self, v: JobFunction) -> AbstractContextManager[None]:
        """Return a context that encloses all bands of a job, for instance to configure AMX."""
        return nullcontext()
