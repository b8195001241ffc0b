"""The tuning registry: the plans that `dnnl tune` found fastest, by device and problem, in one JSON file."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import platformdirs

from dnnl_runtime.device import Device
from dnnl_runtime.errors import ConfigError, Error, InvalidArguments
from dnnl_runtime.files import replacing
from dnnl_runtime.layout import DataType

if TYPE_CHECKING:
    from dnnl_runtime.problems import Problem

VARIABLE = "DNNL_TUNING_FILE"
FORMAT, VERSION = "dnnl-tuning", 1


class TunedPlan(NamedTuple):
    impl: str
    choices: Mapping[str, str]
    """The choices in which the plan differs from the implementation's heuristics."""
    seconds: float = 0.0


class _TunedProblem(NamedTuple):
    problem: str
    """A description of the problem, for people who read the file."""
    plans: Sequence[TunedPlan]
    """The best plan of each implementation that was tried, the winner first."""


_Entries: TypeAlias = dict[str, dict[str, _TunedProblem]]
"""The entries, keyed by the device's identity and then by the problem's digest."""


class _Homeless(ConfigError):
    """Raised for a user without a home folder, as in many containers. Reading treats it as an empty registry."""


class TuningRegistry:
    """The tuned plans that dispatch uses. The file is read once, when it is first needed."""

    def __init__(self) -> None:
        self.use(None)

    def use(self, path: str | os.PathLike[str] | None) -> None:
        """Use this file from now on. None means `DNNL_TUNING_FILE`, or else the file in the user's data folder."""
        self._path = path
        self._entries: _Entries | None = None
        self.revision = object()

    @property
    def path(self) -> Path:
        named = self._path or os.environ.get(VARIABLE)
        try:
            return Path(named).expanduser() if named else platformdirs.user_data_path("dnnl_runtime") / "tuning.json"
        except RuntimeError:
            raise _Homeless(f"there is no home folder for the tuning registry; name a file in {VARIABLE}") from None

    def plans_for(self, problem: Problem, device: Device) -> Sequence[TunedPlan]:
        """Return the tuned plans for a problem, the winner first.

        A deterministic problem has none: a plan may sum in another order, and its results must not depend on a file.
        """
        entries = self._in_effect()
        if not entries or problem.attrs.deterministic:
            return ()
        entry = entries.get(device.identity, {}).get(_digest(problem))
        return entry.plans if entry else ()

    def plans_of(self, device: Device) -> dict[str, Sequence[TunedPlan]]:
        """Return all tuned plans for a device, by the digest of the problem."""
        return {digest: entry.plans for digest, entry in self._in_effect().get(device.identity, {}).items()}

    def store(self, problem: Problem, device: Device, plans: Sequence[TunedPlan]) -> None:
        entries = self._read()  # Another process may have added to it.
        entries.setdefault(device.identity, {})[_digest(problem)] = _TunedProblem(str(problem), plans)
        self._write(entries)

    def require_writable(self) -> None:
        """Raise now if the file cannot be written, so that a search does not fail at its end."""
        self._write(self._read())

    def _in_effect(self) -> _Entries:
        entries = self._entries
        if entries is None:
            entries = self._entries = self._read_or_warn()
        return entries

    def _read_or_warn(self) -> _Entries:
        try:
            return self._read()
        except _Homeless:
            return {}
        except ConfigError as error:
            warnings.warn(f"{error}; until then, plans are not tuned", RuntimeWarning, stacklevel=1)
            return {}

    def _read(self) -> _Entries:
        path = self.path
        try:
            return _parse(json.loads(path.read_text(encoding="utf-8-sig")))
        except FileNotFoundError:
            return {}
        except OSError as error:
            fault = f"cannot be read: {error.strerror or error}"
        except ConfigError as error:
            fault = str(error)
        except (ValueError, RecursionError) as error:
            fault = f"is damaged: {error}"
        raise ConfigError(f"the tuning registry {path} {fault}; move it away, or name another in {VARIABLE}")

    def _write(self, entries: _Entries) -> None:
        devices = {
            device: {
                digest: {"problem": problem, "plans": [plan._asdict() for plan in plans]}
                for digest, (problem, plans) in problems.items()
            }
            for device, problems in entries.items()
        }
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder of {self.path}: {error.strerror or error}") from None
        with replacing(self.path) as file:
            file.write(json.dumps({"format": FORMAT, "version": VERSION, "devices": devices}, indent=1).encode())
        self._entries, self.revision = entries, object()


tuning = TuningRegistry()


def _digest(problem: Problem) -> str:
    """Hash a problem. Parameters are rounded to f32 first, since further digits change no plan."""
    # Imported late, since a saved model runs without `problems`.
    from dnnl_runtime.problems.parameters import with_rounded_parameters

    problem = problem.map_descs(lambda desc: desc.at_offset(0))
    with contextlib.suppress(InvalidArguments):  # A few parameters are valid only in f64.
        problem = with_rounded_parameters(problem, DataType.f32)
    attrs = problem.attrs
    later = " wrap" * attrs.wrap + "".join(f" {each}" for each in (attrs.quantize_src, attrs.tags) if each)
    return hashlib.sha256((repr(problem) + later).encode()).hexdigest()[:32]


def _parse(data: Any) -> _Entries:
    match data:
        case {"format": str(name), "version": int(version)} if name == FORMAT and version > VERSION:
            raise ConfigError(f"has version {version}, and this dnnl-runtime reads {VERSION}; upgrade")
        case {"format": str(name), "version": int(version), "devices": dict(devices)} if name == FORMAT:
            return {device: _parse_problems(device, problems) for device, problems in devices.items()}
    raise ConfigError(f"is not a {FORMAT} file")


def _parse_problems(device: str, problems: Any) -> dict[str, _TunedProblem]:
    if not isinstance(problems, dict):
        raise ValueError(f"the problems of {device!r} are not an object")
    return {digest: _parse_entry(digest, entry) for digest, entry in problems.items()}


def _parse_entry(digest: str, entry: Any) -> _TunedProblem:
    match entry:
        case {"problem": str(problem), "plans": list(plans)}:
            return _TunedProblem(problem, [_parse_plan(digest, plan) for plan in plans])
    raise ValueError(f"entry {digest} lacks its problem or its plans")


def _parse_plan(digest: str, plan: Any) -> TunedPlan:
    match plan:
        case {"impl": str(impl), "choices": dict(choices), "seconds": int(seconds) | float(seconds)}:
            return TunedPlan(impl, choices, seconds)
    raise ValueError(f"a plan of entry {digest} lacks its impl, choices or seconds")
