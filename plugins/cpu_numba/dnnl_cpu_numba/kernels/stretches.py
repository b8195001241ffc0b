"""Prefetching for kernels that take a stretch of a few pixels of a row at a time, and loop over its channels."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_cpu_numba.ir import Int, View
from dnnl_cpu_numba.isa import CACHE_LINE_FLOATS
from dnnl_cpu_numba.runtime.program import JobFunction

_LONGEST = 32


def fetch_next_stretch(v: JobFunction, image: View, first: Sequence[Int], pixels: int) -> None:
    """Prefetch one channel vector's share of the next stretch, in address order, which memory serves fastest."""
    *outer, position, channel = first
    start = image.at([*outer, position + pixels, 0]) + channel * pixels
    for element in range(0, pixels * v.lanes if 1 < pixels <= _LONGEST else 0, CACHE_LINE_FLOATS):
        (start + element).prefetch(level=2)
