"""The reports that `bench` prints, and the files that it writes."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeAlias

from dnnl_runtime.cli import terminal
from dnnl_runtime.cli.results import show_summary
from dnnl_runtime.cli.speed import roofline, saved_runs, sheets, tables, traces
from dnnl_runtime.cli.speed.measurement import Measurement
from dnnl_runtime.cli.tasks import CommandTask
from dnnl_runtime.config import ConfigValue, Model
from dnnl_runtime.dispatch.hints import installing_extra
from dnnl_runtime.errors import ConfigError
from dnnl_runtime.files import check_writable, replacing

Writer: TypeAlias = Callable[[Sequence[Measurement], BinaryIO], None]


@dataclass(frozen=True, kw_only=True)
class Reports:
    save: Path | None
    csv: Path | None
    plot: Path | None
    trace: Path | None
    profile: bool
    peak: bool
    as_json: bool

    @property
    def needs_layers(self) -> bool:
        return bool(self.profile or self.trace or self.plot)

    def validate(self, tasks: Sequence[CommandTask], inputs: Sequence[Path]) -> None:
        """Check the report options before any work, so that a mistake wastes no run and overwrites no file."""
        for flag, is_given in (("--profile", self.profile), ("--trace", self.trace)):
            if is_given and not any(isinstance(task.subject, Model) for task in tasks):
                raise ConfigError(f"{flag}: applies to a [model], and there is none")
        if self.plot:
            self._validate_plot(self.plot)
        taken = {os.path.realpath(path): "an input" for path in inputs}
        for flag, path, _ in self._files():
            if (real := os.path.realpath(path)) in taken:
                raise ConfigError(f"{flag}: {path} is {taken[real]} too, and would be overwritten")
            taken[real] = f"the file of {flag}"
            if path.suffix.lower() == ".toml":
                raise ConfigError(f"{flag}: expected a file to write, got the config {path}")
            with ConfigValue(None, flag).blamed():
                check_writable(path)

    def show(self, measurement: Measurement) -> None:
        if not self.as_json:
            measurement.show()
            if self.profile and measurement.layers:
                tables.show_layers(measurement.layers)

    def finish(self, rows: Sequence[Sequence[Measurement]], patterns: Sequence[str]) -> None:
        measurements = [each for row in rows for each in row]
        if self.as_json:
            terminal.show_json([each.as_json() for each in measurements])
        else:
            tables.show_side_by_side(rows, patterns)
            tables.show_peaks(measurements)
            if len(measurements) > 1:
                show_summary([each.result for each in measurements])
        for _, path, write in self._files():
            with replacing(path) as file:
                write(measurements, file)

    def _validate_plot(self, path: Path) -> None:
        if path.suffix.lower() not in roofline.SUFFIXES:
            raise ConfigError(f"--plot: expected a name that ends in {', '.join(roofline.SUFFIXES)}, got {path}")
        if not self.peak:
            raise ConfigError("--plot: a roofline needs the peaks, which --no-peak leaves out")
        if not importlib.util.find_spec("matplotlib"):
            raise ConfigError(f"--plot: needs matplotlib; install the extra: {installing_extra('plots')}")

    def _files(self) -> list[tuple[str, Path, Writer]]:
        files: list[tuple[str, Path | None, Writer]] = [
            ("--save", self.save, saved_runs.write),
            ("--csv", self.csv, sheets.write),
            ("--trace", self.trace, traces.write),
            ("--plot", self.plot, roofline.writer(self.plot.suffix if self.plot else "")),
        ]
        return [(flag, path, write) for flag, path, write in files if path]
