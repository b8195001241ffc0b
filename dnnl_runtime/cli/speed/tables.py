"""The tables that `bench` prints."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from dnnl_runtime.cli.speed.measurement import LayerSpeed, Measurement, answers
from dnnl_runtime.cli.terminal import Part, show, show_table


def show_layers(layers: Sequence[LayerSpeed]) -> None:
    total, rows = sum(layer.speed.seconds for layer in layers), list[list[Part]]()
    for step, speed in layers:
        milliseconds, *rates = speed.cells()
        rows.append([milliseconds, f"{speed.seconds / total:.1%}", *rates, (step.impl, "cyan"), step.name, step.work])
    rows.append([(f"{total * 1e3:.4f}", "bold"), "100.0%", "", "", "", f"{len(layers)} steps, each alone", "", ""])
    header = ["ms", "time", "GFLOP/s", "GB/s", "of peak", "implementation", "step", "ops"]
    show_table(header, rows, numeric=5, indent="  ")


def show_side_by_side(rows: Sequence[Sequence[Measurement]], patterns: Sequence[str]) -> None:
    """Print a row for each problem, with each contender's milliseconds and their ratio to the fastest."""
    names_engines = len({each.result.engine for row in rows for each in row}) > 1
    timed = [(row[0], times) for row in rows if (times := _by_column(row, patterns, names_engines))]
    columns = list(dict.fromkeys(column for _, times in timed for column in times))
    if not any(len(times) > 1 for _, times in timed):
        return
    table: list[list[Part]] = []
    for first, times in timed:
        cells = [_cell(times.get(column), min(times.values())) for column in columns]
        table.append([*cells, f"{first.result.problem}  {first.result.name}".rstrip()])
    if len(complete := [times for _, times in timed if len(times) == len(columns)]) > 1:
        means = [statistics.geometric_mean(times[column] for times in complete) for column in columns]
        table.append([*(_cell(mean, min(means)) for mean in means), f"geometric mean of the {len(complete)} full rows"])
    show()
    show_table([*columns, "milliseconds"], table, numeric=len(columns))
    show()


def show_peaks(measurements: Sequence[Measurement]) -> None:
    for peaks in dict.fromkeys(each.peaks for each in measurements if each.peaks):
        speeds = [f"{flops / 1e9:.1f} GFLOP/s in {arithmetic}" for arithmetic, flops in peaks.flops.items()]
        if peaks.bandwidths:
            speeds.append(
                f"{peaks.cache_bandwidth / 1e9:.1f} GB/s in cache, {peaks.memory_bandwidth / 1e9:.1f} in memory"
            )
        show((f"peak of {peaks.engine}: {'; '.join(speeds) or 'unknown, for lack of a matmul and a copy'}", "dim"))


def _by_column(row: Sequence[Measurement], patterns: Sequence[str], names_engines: bool) -> dict[str, float]:
    """Return a row's times by column. Several patterns get a column each; a single one gets a column per match."""
    times: dict[str, float] = {}
    for each in row:
        matched = [pattern for pattern in patterns if answers(each.asked, pattern, is_model=each.is_model)]
        for variant in matched if len(patterns) > 1 else [each.asked]:
            column = " on ".join(filter(None, [variant, each.result.engine * names_engines]))
            if each.speed:
                times[column] = min(each.speed.seconds, times.get(column, each.speed.seconds))
    return times


def _cell(seconds: float | None, fastest: float) -> Part:
    if seconds is None:
        return "-"
    return f"{seconds * 1e3:.4f} {seconds / fastest:6.2f}x", "bold green" if seconds == fastest else ""
