"""The measurements of `bench` for a problem or a model, on one engine and implementation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from dnnl_runtime.cli.results import Result
from dnnl_runtime.graph import Step
from dnnl_runtime.graph.backends.profile import StepSpan
from dnnl_runtime.testing.peaks import Peaks, Work


class Speed(NamedTuple):
    seconds: float
    flops: int
    parts: Sequence[Work]
    peaks: Peaks | None

    @staticmethod
    def of(seconds: float, parts: Sequence[Work], peaks: Peaks | None) -> Speed:
        seconds = max(seconds, 1e-9)  # A device's clock may not tick during a short step.
        if peaks:
            peaks.confirm(parts, seconds)
        return Speed(seconds, sum(part.flops for part in parts), parts, peaks)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    def figures(self) -> dict[str, Any]:
        return {
            "seconds": self.seconds,
            "gflops": self.flops / self.seconds / 1e9,
            "gbytes_per_second": self.nbytes / self.seconds / 1e9,
            "share_of_peak": self.peaks and self.peaks.share(self.parts, self.seconds),
        }

    def cells(self) -> list[str]:
        """Milliseconds, GFLOP/s, GB/s and the share of the peak."""
        seconds, gflops, gbytes, share = self.figures().values()
        return [f"{seconds * 1e3:.4f}", f"{gflops:.1f}", f"{gbytes:.1f}", "-" if share is None else f"{share:.0%}"]


class LayerSpeed(NamedTuple):
    step: Step
    speed: Speed

    def as_json(self) -> dict[str, Any]:
        step = self.step
        return {
            "name": step.name,
            "ops": step.work,
            "impl": step.impl,
            "engine": str(step.engine),
        } | self.speed.figures()


def answers(asked: str, pattern: str, *, is_model: bool) -> bool:
    """Whether a run belongs to a pattern of `--impl`. A model's run belongs only to the exact pattern it ran with."""
    return asked == pattern if is_model else fnmatchcase(asked, pattern)


@dataclass
class Measurement:
    result: Result
    asked: str = ""
    """The choice of `--impl`: an implementation's name, or for a model the pattern that was put first in its order."""
    is_model: bool = False
    speed: Speed | None = None
    peaks: Peaks | None = None
    layers: Sequence[LayerSpeed] = ()
    timeline: Sequence[StepSpan] = ()
    baseline_seconds: float | None = None

    @property
    def title(self) -> str:
        return self.result.name or self.result.problem

    def as_json(self) -> dict[str, Any]:
        data = self.result.as_json() | (self.speed.figures() if self.speed else {})
        layers = [layer.as_json() for layer in self.layers]
        extras = {"asked": self.asked, "baseline_seconds": self.baseline_seconds, "layers": layers}
        return data | {key: value for key, value in extras.items() if value}

    def show(self) -> None:
        self.result.show(self._figures())

    def _figures(self) -> str:
        if not self.speed:
            return ""
        milliseconds, gflops, gbytes, share = self.speed.cells()
        text = f"{milliseconds:>9} ms {gflops:>8} GFLOP/s {gbytes:>7} GB/s  "
        if self.peaks:
            text += f"{share:>4} of peak  "
        if self.baseline_seconds:
            text += f"{self.speed.seconds / self.baseline_seconds - 1:+6.1%} time  "
        return text
