"""Converts all of src to the multiplier's words in advance. A convolution would otherwise do that for every tap."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_cpu_numba.ir import Span, View
from dnnl_cpu_numba.kernels.multipliers import Multiplier
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, Tiling, ceil_div, is_open
from dnnl_cpu_numba.runtime.program import KernelDraft, TensorRef


@dataclass(frozen=True)
class ToWords:
    src: TensorRef
    """[..., k]"""
    words: TensorRef
    """[..., step]"""
    multiplier: Multiplier

    def __str__(self) -> str:
        return f"copy {self.src.argument} into words"

    def emit(self, program: KernelDraft) -> None:
        (*outer, depth), terms = self.src.sized_dims, self.multiplier.terms
        tiling = (Tiling.of_open if is_open(*outer) else Tiling.of)(
            outer, ceil_div(JOB_ELEMENTS, max(depth // terms, 4))
        )
        v = program.step(tiling.boxes)
        src, words = v.view(self.src, raw=True), v.view(self.words, raw=True)
        with v.loops(tiling.box(v, v.job)) as at:
            for k, count in v.vectors(Span(0, depth), depth, width=v.lanes * terms):
                converted = self.multiplier.words(View(src.at([*at, k]), (1,), None), count)
                words.at([*at, k // terms]).store(converted, ceil_div(count, terms))
