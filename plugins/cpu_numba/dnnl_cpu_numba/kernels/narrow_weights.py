"""A few float rows times 8-bit or 4-bit weights, which stay narrow until they are in registers.

Such a product takes as long as reading its weights does.
"""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Span, Spot, Variable, Vector
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.tiling import Tiling, ceil_div, even_block
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef
from dnnl_runtime.plugin import formula

_WHOLE = 2**23  # The low bits of this float count ones.
_BITS_OF_WHOLE = 0x4B000000
_JOB_WEIGHTS = 1 << 17
_WORDS_AHEAD = 512


@dataclass(frozen=True)
class NarrowProduct:
    src: TensorRef
    """[m, k], in f32."""
    weights: TensorRef
    """[k, n], in panels of `width` columns, with 32 bits of a column together."""
    width: int
    group: int
    """The terms of a partial sum: whole words, that share a scale and a zero point."""
    scales: TensorRef | None
    """[1 or groups, 1 or n], as are the zero points."""
    zero_points: TensorRef | None
    epilogue: Epilogue

    def __str__(self) -> str:
        return f"{self.weights.desc.dtype} widened in registers, {self.width} columns by {self.group} terms at a time"

    def emit(self, program: KernelDraft) -> None:
        (m, k), n = self.src.desc.dims, self.weights.desc.dims[1]
        columns = Tiling.of((n,), _JOB_WEIGHTS // k, (self.width,))
        v = program.step(columns.boxes)
        height = even_block(m, max(v.isa.registers // 2 * v.lanes // self.width - 1, 1))
        starts_mid_byte = self.weights.desc.dtype.bits == 4 and v.compare(
            0, "<", v.size(formula.size(self.weights.argument, "odd"))
        )
        for column, width in v.vectors(columns.box(v, v.job)[0], n, width=self.width):
            for row, rows in v.vectors(Span(0, m), m, width=height):
                for is_odd in v.either(starts_mid_byte):
                    self._emit_tile(v, row, rows, column, width, is_odd)

    def _emit_tile(self, v: JobFunction, row: Int, height: int, column: Int, width: int, is_odd: bool) -> None:
        k, bits = self.src.desc.dims[1], self.weights.desc.dtype.bits
        terms, lanes = 32 // bits, [(j, min(v.lanes, width - j)) for j in range(0, width, v.lanes)]
        src, panel = (
            v.view(self.src),
            v.address(formula.Buffer(self.weights.argument, "u8")).to("i32") + column * (k // terms),
        )
        totals = [[Variable(v.splat(0)) for _ in lanes] for _ in range(height)]
        with v.loop(k // self.group) as group:
            sums = [[Variable(v.splat(0)) for _ in lanes] for _ in range(height)]
            zeros = [self._parameter(v, self.zero_points, group, column + j, count) for j, count in lanes]
            with v.loop(self.group // terms) as word:
                first = group * (self.group // terms) + word
                for number, (j, _) in enumerate(lanes):
                    words = panel + (first * self.width + j)
                    (words + _WORDS_AHEAD).prefetch()
                    stored = words.load()
                    if is_odd:
                        stored = stored.shifted_down(4) | (words.to("i8") + 1).to("i32").load() << 4
                    for term, weight in enumerate(self._widened(stored, zeros[number])):
                        for i, row_sums in enumerate(sums):
                            row_sums[number].add_product(src.at([row + i, first * terms + term]).broadcast(), weight)
            for number, (j, count) in enumerate(lanes):
                scale = self._parameter(v, self.scales, group, column + j, count) or v.splat(1)
                for row_totals, row_sums in zip(totals, sums, strict=True):
                    row_totals[number].add_product(row_sums[number].value, scale)
        views = {tensor: v.view(tensor) for tensor in self.epilogue.tensors}
        for i, row_totals in enumerate(totals):
            for (j, count), total in zip(lanes, row_totals, strict=True):
                self.epilogue.finish(total.value, views, Spot([row + i, column + j], count))

    def _parameter(
        self, v: JobFunction, tensor: TensorRef | None, group: Int, column: Int, count: int
    ) -> Vector | None:
        if tensor is None:
            return None
        shared_by = ceil_div(self.src.desc.dims[1] // self.group, tensor.desc.dims[0])
        return v.view(tensor).load(Spot([group // shared_by, column], count))

    def _widened(self, words: Vector, zero_point: Vector | None) -> list[Vector]:
        """Each field becomes the low bits of a float, which a subtraction then leaves alone."""
        dtype = self.weights.desc.dtype
        bits, shifts = dtype.bits, range(0, 32, dtype.bits)
        half = (dtype in ("s8", "s4")) << bits - 1
        words = words ^ sum(half << shift for shift in shifts) if half else words
        fields = (
            (words.shifted_down(shift) & (1 << bits) - 1 | _BITS_OF_WHOLE).cast("bitcast", "float") for shift in shifts
        )
        if zero_point and self.zero_points and self.zero_points.desc.dtype.bits == 8:
            return [field - (zero_point + (_WHOLE + half)) for field in fields]
        return [field - (_WHOLE + half) - zero_point if zero_point else field - (_WHOLE + half) for field in fields]
