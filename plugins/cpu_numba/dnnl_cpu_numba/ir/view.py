"""Strided tensors inside a kernel. A view loads and stores f32 vectors by index, whatever its strides and type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dnnl_cpu_numba.ir.conversions import from_f32, to_f32
from dnnl_cpu_numba.ir.index import Int, dot
from dnnl_cpu_numba.ir.pointer import Pointer, gather, scatter
from dnnl_cpu_numba.ir.vector import Vector


class Spot(NamedTuple):
    """The elements that one vector holds: `lanes` consecutive ones along `axis`, starting at the index `at`."""

    at: Sequence[Int]
    lanes: int
    axis: int = -1


@dataclass(frozen=True)
class View:
    base: Pointer
    strides: tuple[Int, ...]
    dtype: str | None
    """The stored type. With None, elements are loaded and stored without conversion."""

    def at(self, index: Sequence[Int]) -> Pointer:
        return self.base + dot(index, self.strides)

    def shifted(self, elements: Int) -> View:
        return replace(self, base=self.base + elements)

    def load(self, spot: Spot) -> Vector:
        """Load the spot's elements. Lanes past `spot.lanes` hold unspecified values."""
        first, stride = self.at(spot.at), self.strides[spot.axis]
        if stride == 0 or spot.lanes == 1:
            stored = first.broadcast()
        elif stride == 1:
            stored = first.load(spot.lanes)
        elif stride == 2:
            stored = first.pick(range(0, 2 * spot.lanes, 2))
        else:
            stored = gather([first + lane * stride for lane in range(spot.lanes)])
        return stored if self.dtype is None else to_f32(stored, self.dtype)

    def stored(self, value: Vector) -> Vector:
        return value if self.dtype is None else from_f32(value, self.dtype)

    def store(self, spot: Spot, value: Vector) -> None:
        first, stride = self.at(spot.at), self.strides[spot.axis]
        stored = self.stored(value)
        if stride == 1 and spot.lanes > 1:
            first.store(stored, spot.lanes)
        else:
            scatter([first + lane * stride for lane in range(spot.lanes)], stored)
