"""Layer normalization backward, which reads each row from memory once for all three gradients."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_cpu_numba.ir import Int, Span, Spot, Variable, Vector, View
from dnnl_cpu_numba.kernels.output_parts import OutputParts, PartialSums
from dnnl_cpu_numba.kernels.tiling import ceil_div, unravel
from dnnl_cpu_numba.runtime.program import JobFunction, KernelDraft, TensorRef

MOST_CHANNELS = 4096
_CHAINS = 4  # With this many accumulators, no lane sums more than 256 terms.
_ROWS_IN_F32 = 128


@dataclass(frozen=True)
class LayerGradient:
    parts: OutputParts
    """The division of the rows among jobs."""
    src: TensorRef
    diff_dst: TensorRef
    diff_src: TensorRef
    mean: TensorRef | None
    variance: TensorRef
    scale: TensorRef | None
    epsilon: float
    diff_scale: PartialSums | None
    diff_shift: PartialSums | None

    def __str__(self) -> str:
        return "rows with the sums of their columns"

    def emit(self, program: KernelDraft) -> None:
        v, channels = program.step(self.parts.number), self.src.desc.dims[-1]
        pitch, box = ceil_div(channels, v.lanes) * v.lanes, self.parts.box(v, v.job)
        recent, totals = (View(v.stack(2 * pitch, each), (pitch, 1), None) for each in ("float", "double"))
        with v.loop(2 * pitch // v.lanes) as vector:
            for sums in (recent, totals):
                (sums.base + vector * v.lanes).store(v.splat(0, sums.base.element))
        rows: Int = 1
        for span in box:
            rows *= span.length
        with v.loop((rows + (_ROWS_IN_F32 - 1)) // _ROWS_IN_F32) as run:
            with v.loop(run * _ROWS_IN_F32, v.minimum((run + 1) * _ROWS_IN_F32, rows)) as number:
                within = unravel(number, [span.length for span in box])
                self._emit_row(v, [span.start + at for span, at in zip(box, within, strict=True)], recent)
            with v.loop(2 * pitch // v.lanes) as vector:
                new, total = (sums.base + vector * v.lanes for sums in (recent, totals))
                total.store(total.load() + new.load().converted("double"))
                new.store(v.splat(0))
        for line, result in enumerate((self.diff_scale, self.diff_shift)):
            for write in result.writers(v, v.job) if result else ():
                for channel, lanes in v.vectors(Span(0, channels), channels):
                    write(Spot([channel], lanes), totals.at([line, channel]).load().converted("float"))

    def _emit_row(self, v: JobFunction, row: list[Int], sums: View) -> None:
        channels = self.src.desc.dims[-1]
        src, diff_dst, diff_src = (v.view(each) for each in (self.src, self.diff_dst, self.diff_src))
        mean = v.view(self.mean).load(Spot(row, 1)) if self.mean else v.splat(0)
        gain = 1 / (v.view(self.variance).load(Spot(row, 1)) + self.epsilon).intrinsic("sqrt")

        def terms(channel: Int, lanes: int) -> tuple[Vector, Vector, Vector]:
            """Return the normalized src, diff_dst, and diff_dst times the scale."""
            spot = Spot([*row, channel], lanes)
            normal, plain = (src.load(spot) - mean) * gain, diff_dst.load(spot)
            return normal, plain, plain * v.view(self.scale).load(Spot([channel], lanes)) if self.scale else plain

        chains = [(Variable(v.splat(0)), Variable(v.splat(0))) for _ in range(_CHAINS)]
        for first, size in v.vectors(Span(0, channels), channels, width=_CHAINS * v.lanes):
            for j, (total, moment) in zip(range(0, size, v.lanes), chains, strict=False):
                normal, _, scaled = terms(first + j, lanes := min(v.lanes, size - j))
                if lanes < v.lanes:
                    normal, scaled = (each.where(v.first_lanes(lanes), 0) for each in (normal, scaled))
                total.value += scaled
                moment.add_product(scaled, normal)
        offset, slope = (
            sum((each.value for each in own[1:]), own[0].value).fold(Vector.__add__) / channels
            for own in zip(*chains, strict=True)
        )
        for channel, lanes in v.vectors(Span(0, channels), channels, unroll=2):
            normal, plain, scaled = terms(channel, lanes)
            diff_src.store(
                Spot([*row, channel], lanes), ((scaled - offset if self.mean else scaled) - normal * slope) * gain
            )
            for line, term in enumerate((plain * normal, plain)):
                sums.at([line, channel]).store(sums.at([line, channel]).load() + term)
            for tensor in (src, diff_dst):
                tensor.at([*row[:-1], row[-1] + 1, channel]).prefetch(level=2)
