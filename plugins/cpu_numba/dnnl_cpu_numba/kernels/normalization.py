"""Softmax, and the statistics of batch normalization."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass

from dnnl_cpu_numba.ir import Spot, Vector, maths
from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.lines import Line, each_line
from dnnl_cpu_numba.runtime.program import Program, Tensor

_MOST_KEPT_VECTORS = 512  # On the stack. Longer lines compute their exponentials twice.


@dataclass(frozen=True)
class SoftmaxLines:
    src: Tensor
    epilogue: Epilogue
    axis: int
    takes_log: bool
    inf_as_zero: bool

    def __str__(self) -> str:
        return "softmax by lines"

    def emit(self, program: Program) -> None:
        for line in each_line(program, list(dict.fromkeys([self.src, *self.epilogue.tensors])), [self.axis]):
            self._emit_line(line)

    def _emit_line(self, line: Line) -> None:
        v, src = line.v, line.views[self.src]
        peak = line.fold(src.load, Vector.at_least, v.splat(-math.inf))  # It skips NaN, which the sum then meets.
        if self.inf_as_zero:
            peak = peak.replace(peak.equals(-math.inf), 0)
        keeps = not self.takes_log and line.vectors <= _MOST_KEPT_VECTORS
        kept, step = v.stack(line.vectors * v.lanes * keeps, "float"), v.lanes if line.side_by_side else 1

        def power(spot: Spot) -> Vector:
            value = maths.exp(src.load(spot) - peak)
            if keeps:
                (kept + spot.at[-1] * step).store(value)
            return value

        total = line.sum(power)
        if self.takes_log:
            log_total = maths.log(total)
            for spot in line.each_spot():
                self.epilogue.finish(src.load(spot) - peak - log_total, line.views, spot)
            return
        share = (1 / total).replace(total.equals(0), 0)  # Only inf_as_zero leads to a total of 0.
        for spot in line.each_spot():
            value = (kept + spot.at[-1] * step).load() if keeps else power(spot)
            self.epilogue.finish(value * share, line.views, spot)


@dataclass(frozen=True)
class ChannelStatistics:
    """The results have src's rank. `mean_error` is what f32 loses of the mean, which a small variance magnifies."""

    src: Tensor
    mean: Tensor
    mean_error: Tensor
    variance: Tensor

    def __str__(self) -> str:
        return "statistics in f64"

    def emit(self, program: Program) -> None:
        axes = [axis for axis in range(self.src.desc.ndims) if axis != 1]
        for line in each_line(program, [self.src, self.mean, self.mean_error, self.variance], axes):
            self._emit_channel(line)

    def _emit_channel(self, line: Line) -> None:
        src, zero = line.views[self.src], line.v.splat(0, "double")
        count = self.src.desc.size // self.src.desc.dims[1]
        mean = line.fold(src.load, operator.add, zero) / count

        def squared_distance(spot: Spot) -> Vector:
            distance = src.load(spot).cast("fpext", "double") - mean
            return distance * distance

        variance = line.fold(squared_distance, operator.add, zero) / count
        error = mean - mean.cast("fptrunc", "float").cast("fpext", "double")
        for tensor, value in ((self.mean, mean), (self.mean_error, error), (self.variance, variance)):
            line.views[tensor].store(line.result, value.cast("fptrunc", "float"))
