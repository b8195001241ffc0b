"""What the kernel asks of a way of multiplying."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from dnnl_cpu_numba.ir import Int, Pointer, Span, View
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.narrow.operands import CACHE_LINE, NarrowOperands, WeightsPanel
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.runtime.program import JobFunction


class NarrowTile(NamedTuple):
    """A band of rows and a panel, over some pieces of the depth."""

    rows: Pointer
    """The first of the prepared rows."""
    height: Int
    """How many of them count. The band is padded with zeros to its full height."""
    pieces: Span
    widened: Pointer
    """Those pieces of the panel."""
    totals: Pointer
    """Rows of the panel's width, to which the products are added."""
    prefetch: Callable[[Int], None]
    """To be called once for each piece, with its number within the tile."""


@dataclass(frozen=True)
class NarrowArithmetic(ABC):
    """Rows of src are first prepared. A few then meet the stored weights, and many meet a widened part of them."""

    operands: NarrowOperands
    isa: Isa

    box_rows: ClassVar[int] = 192
    """The most of a job."""
    cached_bytes: ClassVar[int] = 20 << 10
    """The most of a panel that is widened at a time."""

    @property
    @abstractmethod
    def few_rows(self) -> int:
        """More repay widening the weights once, and padding to a band."""

    @property
    @abstractmethod
    def height(self) -> int:
        """Of a band."""

    @property
    @abstractmethod
    def widened_bytes(self) -> int:
        """Of a piece of a panel."""

    @property
    @abstractmethod
    def least_row_bytes(self) -> int: ...

    @property
    def rows_at_once(self) -> int:
        """How many of a few rows share the work of unpacking the weights."""
        return 1

    @property
    def row_bytes(self) -> int:
        """An odd count of cache lines, so that the rows of a band do not evict each other."""
        return (ceil_div(self.least_row_bytes, CACHE_LINE) | 1) * CACHE_LINE

    @abstractmethod
    def prepare(self, v: JobFunction, src: View, row: Pointer) -> None: ...

    @abstractmethod
    def multiply_rows(
        self, v: JobFunction, rows: Sequence[Pointer], panel: WeightsPanel, piece: Int, totals: Pointer
    ) -> None:
        """Add the products of one piece to as many rows of the panel's width."""

    @abstractmethod
    def widen(self, v: JobFunction, panel: WeightsPanel, piece: Int, widened: Pointer) -> None: ...

    @abstractmethod
    def multiply_band(self, v: JobFunction, tile: NarrowTile) -> None: ...

    def multiplying_bands(self, v: JobFunction) -> AbstractContextManager[None]:
        """It encloses all bands of a job."""
        return nullcontext()
