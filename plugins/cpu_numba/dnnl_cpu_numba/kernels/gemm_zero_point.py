"""Applies src's zero point after the products: sum((a - z) * w) = sum(a * w) - z * sum(w).

Packed weights store no sums, and a convolution's sums differ at each border, so each job computes its own.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from dnnl_cpu_numba.ir import Int, Span, Variable, Vector
from dnnl_cpu_numba.kernels.gemm_job import GemmJob
from dnnl_cpu_numba.kernels.multipliers import widened

_CHAINS = 8  # The number of independent accumulators, which hide each other's latency.
_ONES = {2: 0x00010001, 4: 0x01010101}


class ZeroPoint:
    def __init__(self, job: GemmJob) -> None:
        v, given = job.v, job.product.zero_point
        self._job, self._given = job, v.splat(0, "i32")
        self._sums, self._corrections = (v.stack(job.padded_columns, "i32") for _ in range(2))
        self._is_near: bool | str = True
        if given:
            self._given = widened(v.view(given, raw=True).base.broadcast(), given.desc.dtype)
            lowest = -128 * (job.product.multiplier.src_type == "s8")
            self._is_near = ((self._given >= lowest) & (self._given < lowest + 256)).scalar()

    def sum_weights(self, taps: list[Span]) -> None:
        """Compute the column sums of the weights over these taps, and the corrections that follow from them."""
        job, v, product = self._job, self._job.v, self._job.product
        multiplier = product.multiplier
        ones = v.splat(_ONES[multiplier.terms], "i32")
        for column, width in v.vectors(job.columns, product.n, width=job.schedule.width):
            offsets, weights_at = [j for j, _ in job.vectors(width)], job.weights_of(column)
            turns = max(_CHAINS // len(offsets), 1)
            chains = {j: [Variable(ones.like(0)) for _ in range(turns)] for j in offsets}
            with v.loops(taps) as tap:
                for turn, step in enumerate(v.unrolled(product.steps, turns)):
                    for j, chain in chains.items():
                        b = multiplier.weights(weights_at(tap, step) + j * multiplier.terms, v.lanes, "s8")
                        chain[turn % turns].value = multiplier.add_product(chain[turn % turns].value, ones, b)
            for j, chain in chains.items():
                total = functools.reduce(operator.add, (each.value for each in chain))
                place = column + j - job.columns.start
                (self._sums + place).store(total)
                (self._corrections + place).store(total * (self._given + multiplier.shift))

    def subtracted(self, sums: Sequence[Vector], column: Int, element: str) -> list[Vector]:
        """Correct one row of a tile. A zero point outside src's range could overflow s32, so it is applied in f64."""
        job, v = self._job, self._job.v
        results = [Variable(v.splat(0, element)) for _ in sums]
        for is_near in v.either(self._is_near):
            for j, (result, total) in enumerate(zip(results, sums, strict=True)):
                place = column + j * v.lanes - job.columns.start
                if is_near:
                    result.value = (total - (self._corrections + place).load()).converted(element)
                    continue
                zero_point = self._given.converted("double") + job.product.multiplier.shift
                wide = total.converted("double") - zero_point * (self._sums + place).load().converted("double")
                result.value = (wide if element == "float" else wide.at_least(-(2**31)).at_most(2**31 - 1)).converted(
                    element
                )
        return [result.value for result in results]
