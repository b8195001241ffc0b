"""Random numbers."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import check_dims, check_has_layout

DISTRIBUTIONS = ("uniform", "normal")
RANDOM_TYPES = ("f64", "f32", "f16", "bf16")


@dataclass(frozen=True, kw_only=True)
class Random(Problem):
    """Random numbers, uniform in [0, 1) or standard normal. Each depends only on `key` and its row-major position.

    `key` holds a key and an offset for Philox4x32-10, whose counter is that offset followed by a 64-bit number. Counter
    16 * b + i gives the elements 64 * b + i + 16 * j, for j from 0 to 3. In f64 an element takes two words, so it gives
    the elements 32 * b + i + 16 * j, for j of 0 and 1. Normal numbers come from pairs of uniform ones, by the
    Box-Muller transform.
    """

    kind = "random"
    allows_runtime_dims = True
    takes_post_ops = False
    takes_stochastic_rounding = False

    key: MemoryDesc
    dst: MemoryDesc
    algorithm: str

    def validate(self) -> None:
        check_has_layout("key", self.key)
        check_dims("key", self.key, (2,))
        check(self.key.dtype == "s64", f"key is {self.key.dtype}, expected s64")
        check(self.dst.dtype in RANDOM_TYPES, f"dst is {self.dst.dtype}, expected one of {', '.join(RANDOM_TYPES)}")
