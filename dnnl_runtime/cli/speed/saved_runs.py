"""Saves a run of `bench` to a file, and reads one back as the baseline of a later run."""

from __future__ import annotations

import json
import math
import warnings
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from dnnl_runtime import __version__
from dnnl_runtime.api import Engine
from dnnl_runtime.cli.results import Result
from dnnl_runtime.cli.speed.measurement import Measurement, answers
from dnnl_runtime.cli.tasks import CommandTask
from dnnl_runtime.cli.terminal import as_json
from dnnl_runtime.config import ConfigValue, Model
from dnnl_runtime.config.files import reading
from dnnl_runtime.errors import ConfigError

FORMAT, VERSION = "dnnl-bench", 1
DEFAULT_THRESHOLD = 10.0
_Key: TypeAlias = tuple[str, str, str]


def write(measurements: Sequence[Measurement], file: BinaryIO) -> None:
    results = [each.as_json() for each in measurements]
    file.write(as_json({"format": FORMAT, "version": VERSION, "library": __version__, "results": results}).encode())


class Baseline:
    def __init__(self, path: Path, threshold: float) -> None:
        self.path, self._threshold = path, threshold
        self._runs: dict[tuple[_Key, str], deque[tuple[float, str]]] = defaultdict(deque)
        """(seconds, device) by problem, name, engine and `--impl` choice. Repeated problems are matched in order."""
        self._other_devices: set[str] = set()
        for number, saved in enumerate(self._saved_results(), start=1):
            match saved:
                case {"problem": str(), "name": str(), "engine": str(), "seconds": int() | float()} if (
                    0 < saved["seconds"] < math.inf
                ):
                    key = saved["problem"], saved["name"], saved["engine"]
                    self._runs[key, str(saved.get("asked", ""))].append((saved["seconds"], str(saved.get("device"))))
                case {"status": "failed" | "unimplemented"}:
                    pass
                case _:
                    raise self._error(f"is damaged: result {number} lacks its problem, name, engine or seconds")

    def require_overlap(self, tasks: Sequence[CommandTask], patterns: Sequence[str]) -> None:
        """Refuse a baseline that has none of these problems, since a check in CI would then always pass."""
        subjects = {_key(task.new_result()): task.subject for task in tasks}
        for key, asked in self._runs:
            if key in subjects and bool(asked) == bool(patterns):
                is_model = isinstance(subjects[key], Model)
                if not patterns or any(answers(asked, pattern, is_model=is_model) for pattern in patterns):
                    return
        raise self._error("has none of these problems; save it with the same problems, --engine and --impl")

    def take(self, result: Result, asked: str, engine: Engine) -> float | None:
        if not (runs := self._runs[_key(result), asked]):
            result.notes.append("not in the baseline")
            return None
        seconds, device = runs.popleft()
        if device != engine.device.identity and device not in self._other_devices:
            self._other_devices.add(device)
            message = f"the baseline ran on {device}, and this runs on {engine.device.identity}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return seconds

    def complaint(self, seconds: float, before: float | None) -> str | None:
        if before is None or seconds <= before * (1 + self._threshold / 100):
            return None
        longer = f"{seconds / before - 1:.1%} longer than the baseline's {before * 1e3:.4f} ms"
        return f"it takes {longer}, and the threshold is {self._threshold:g}%"

    def _saved_results(self) -> list[Any]:
        try:
            with reading(self.path, ConfigValue(str(self.path), "--baseline")):
                data = json.loads(self.path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise self._error(f"is not valid JSON: {error}") from None
        match data:
            case {"format": str(name), "version": int(version)} if name == FORMAT and version > VERSION:
                raise self._error(f"has version {version}, but this dnnl reads {VERSION}; upgrade dnnl-runtime")
            case {"format": str(name), "version": int(), "results": list(results)} if name == FORMAT:
                return results
        raise self._error("is not a run that `dnnl bench --save` wrote")

    def _error(self, fault: str) -> ConfigError:
        return ConfigError(f"--baseline: {self.path} {fault}")


def _key(result: Result) -> _Key:
    return result.problem, result.name, result.engine


def read_baseline(path: Path | None, threshold: float | None) -> Baseline | None:
    flag = ConfigValue(threshold, "--threshold")
    if flag.is_given and not path:
        raise flag.error("applies to a --baseline, and there is none")
    if (percent := flag.default(DEFAULT_THRESHOLD).number()) < 0:
        raise flag.expected("a percentage, 0 or more")
    return Baseline(path, percent) if path else None
