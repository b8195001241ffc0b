"""The roofline plot: speed over arithmetic intensity, under what each engine can reach."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from dnnl_runtime.cli.speed.measurement import Measurement, Speed
from dnnl_runtime.testing.peaks import Peaks
from dnnl_runtime.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SUFFIXES = (".svg", ".png", ".pdf")
_MOST_NAMED, _LONGEST_NAME = 24, 56
_CLOSE = (0.35, 0.15)  # Points this close share a label. The distances are natural logarithms, in x and y.
# Names must not be parsed as formulas, whatever the user's matplotlibrc says.
_STYLE = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "font.size": 9}


class _Point(NamedTuple):
    name: str
    series: str
    intensity: float
    gflops: float
    seconds: float

    @property
    def place(self) -> tuple[float, float]:
        return self.intensity, self.gflops


def writer(suffix: str) -> Callable[[Sequence[Measurement], BinaryIO], None]:
    def write(measurements: Sequence[Measurement], file: BinaryIO) -> None:
        import matplotlib
        from matplotlib.figure import Figure

        with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
            figure = Figure(figsize=(11, 6), layout="constrained")
            _draw(figure.add_subplot(), measurements)
            figure.savefig(file, format=suffix.lower().lstrip("."), dpi=150)

    return write


def _draw(axes: Axes, measurements: Sequence[Measurement]) -> None:
    from matplotlib.ticker import NullFormatter, StrMethodFormatter

    points = [point for each in measurements for point in _points(each)]
    intensities = [point.intensity for point in points]
    span = np.geomspace(min([0.1, *intensities]) / 2, max([100, *intensities]) * 2, 400)
    for peaks in dict.fromkeys(each.peaks for each in measurements if each.peaks):
        _draw_roofs(axes, peaks, span)
    _draw_points(axes, points)
    axes.set(xscale="log", yscale="log", xlim=span[[0, -1]], xlabel="FLOP per byte", ylabel="GFLOP/s")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower right", fontsize=8)


def _draw_roofs(axes: Axes, peaks: Peaks, span: np.ndarray) -> None:
    """Draw the roofs. The solid slope is the bandwidth of memory, and the dashed one that of the fastest cache."""
    for arithmetic, flops in peaks.flops.items() if peaks.bandwidths else ():
        speeds = f"{flops / 1e9:.0f} GFLOP/s, {peaks.memory_bandwidth / 1e9:.0f} GB/s"
        label = f"peak of {peaks.engine} in {arithmetic}: {speeds}"
        (roof,) = axes.plot(span, np.minimum(span * peaks.memory_bandwidth, flops) / 1e9, label=label)
        axes.plot(span, np.minimum(span * peaks.cache_bandwidth, flops) / 1e9, "--", color=roof.get_color(), lw=0.8)


def _draw_points(axes: Axes, points: Sequence[_Point]) -> None:
    """Draw the points. Names would overlap, so the slowest points get numbers, with a key beside the plot."""
    series, seconds = defaultdict[str, list[_Point]](list), defaultdict[str, float](float)
    for point in points:
        series[point.series].append(point)
        seconds[point.name] += point.seconds
    for (label, members), marker in zip(series.items(), itertools.cycle("os^Dv<>p"), strict=False):
        x, y = zip(*(point.place for point in members), strict=True)
        axes.plot(x, y, marker, label=printable(label), markersize=5, alpha=0.8)
    named = sorted(seconds, key=seconds.__getitem__, reverse=True)[:_MOST_NAMED]
    numbers = {name: str(number) for number, name in enumerate(filter(named.__contains__, seconds), start=1)}
    for cluster in _clusters([point for point in points if point.name in numbers]):
        text, place = ",".join(dict.fromkeys(numbers[each.name] for each in cluster)), cluster[0].place
        axes.annotate(text, place, (0, 6), textcoords="offset points", horizontalalignment="center", size=7)
    key = "\n".join(f"{number}  {_shortened(printable(name))}" for name, number in numbers.items())
    axes.text(1.02, 1, key, transform=axes.transAxes, verticalalignment="top", size=8, linespacing=1.7)


def _clusters(points: Sequence[_Point]) -> list[list[_Point]]:
    """Group the points that are too close to have a label each."""
    clusters: list[list[_Point]] = []
    for point in points:
        near = (each for each in clusters if np.all(abs(np.log(np.divide(each[0].place, point.place))) < _CLOSE))
        if cluster := next(near, None):
            cluster.append(point)
        else:
            clusters.append([point])
    return clusters


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…"


def _points(measurement: Measurement) -> Iterator[_Point]:
    """Yield the point of a problem, or a point for each layer of a model."""
    result = measurement.result
    whole = f"{result.name}: {result.problem}" if result.name else result.problem
    parts: list[tuple[str, str, Speed | None]]
    parts = [(step.name, f"{step.kind} on {step.engine}", speed) for step, speed in measurement.layers]
    plugin = measurement.asked or str(result.impl).partition(":")[0]
    for name, series, speed in parts or [(whole, f"{plugin} on {result.engine}", measurement.speed)]:
        if speed and speed.flops and speed.nbytes:
            yield _Point(name, series, speed.flops / speed.nbytes, speed.flops / speed.seconds / 1e9, speed.seconds)
