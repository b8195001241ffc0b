"""Writes the lines of the verbose log. Callers first test `event in verbose.events`, so a disabled log is cheap."""

from __future__ import annotations

import sys
import time
import traceback
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dnnl_runtime.device import Arguments, Device, Launch, get_num_threads
from dnnl_runtime.dispatch.discovery import registry
from dnnl_runtime.dispatch.environment import onednn_variable
from dnnl_runtime.dispatch.implementation import require
from dnnl_runtime.dispatch.kernel_cache import primitive_cache
from dnnl_runtime.dispatch.timed import timed
from dnnl_runtime.dispatch.verbose.settings import VerboseSettings
from dnnl_runtime.locks import cached_property, new_lock
from dnnl_runtime.text import printable

if TYPE_CHECKING:
    from dnnl_runtime.problems import Problem

_TEMPLATES = {
    "primitive": "operation,engine,primitive,implementation,prop_kind,memory_descriptors,attributes,auxiliary,"
    "problem_desc,exec_time",
    "graph": "operation,engine,partition_id,partition_kind,op_names,data_formats,logical_tensors,fpmath_mode,"
    "implementation,backend,exec_time",
}


class Verbose:
    def __init__(self) -> None:
        self._lock = new_lock()
        self._has_header = False

    @cached_property
    def _settings(self) -> VerboseSettings:
        return VerboseSettings.parse(*onednn_variable("VERBOSE", "none"))

    @cached_property
    def events(self) -> frozenset[str]:
        return self._settings.events

    def configure(self, settings: VerboseSettings) -> None:
        self._settings, self.events = settings, settings.events
        self._has_header = False

    def refused(self, function: str, error: Exception) -> None:
        self._primitive("check", function, "create:check", function, str(error), _origin(error))

    def declined(self, problem: Problem, device: Device, impl: str, reason: str, error: Exception | None) -> None:
        kind, fields = _described(problem, problem, device, impl)
        self._primitive("dispatch", kind, "create:dispatch", kind, *fields, reason, _origin(error))

    @contextmanager
    def creating(self, key: Hashable, asked: Problem, planned: Problem, device: Device, impl: str) -> Iterator[None]:
        """Time and log a block that fetches the kernel with this key from the primitive cache."""
        if "profile_create" not in self.events:
            yield
            return
        operation, start = "create:cache_hit" if key in primitive_cache else "create:cache_miss", time.perf_counter()
        yield
        taken, (kind, fields) = _milliseconds(time.perf_counter() - start), _described(asked, planned, device, impl)
        self._primitive("profile_create", kind, operation, *fields, taken)

    def executing(self, launch: Launch, asked: Problem, args: Arguments, device: Device, impl: str) -> Launch:
        """Wrap a launch so that it prints a line after each run, with runtime dims taken from the arguments."""
        actual = asked.with_descs({name: arg.desc for name, arg in args.items()})
        kind, fields = _described(asked, actual, device, impl)
        line = partial(self._primitive, "profile_exec", kind, "exec", *fields)
        return timed(launch, device, lambda seconds: line(_milliseconds(seconds)))

    def executed_step(self, device: Device, work: str, name: str, layouts: str, impl: str, seconds: float) -> None:
        """Log one step of a graph. oneDNN logs partitions, but here a partition is often a whole network."""
        fields = ("exec", device.kind, "", work, name, "", layouts, "", impl, "builtin", _milliseconds(seconds))
        self._print("profile_exec", "graph", "graph", *fields)

    def _primitive(self, event: str, kind: str, *fields: str) -> None:
        self._print(event, kind, "primitive", *fields)

    def _print(self, event: str, component: str, *fields: str) -> None:
        if event not in self.events or not self._settings.filter.search(component):
            return
        has_timestamps = onednn_variable("VERBOSE_TIMESTAMP", "0")[1] != "0"
        lines = [",".join([f"{time.time() * 1e3:.6f}"] * has_timestamps + list(map(_one_field, fields)))]
        header = [] if self._has_header else list(_header(has_timestamps))
        with self._lock:
            if not self._has_header:
                lines, self._has_header = header + lines, True
            sys.stdout.write("".join(f"onednn_verbose,v1,{line}\n" for line in lines))
            sys.stdout.flush()


verbose = Verbose()


def set_verbose(setting: str | int) -> None:
    """Turn the verbose log on or off, overriding `ONEDNN_VERBOSE`, for example with "profile,dispatch" or "none".

    Executions are logged only if their arguments are bound after this call.
    """
    verbose.configure(VerboseSettings.parse("the verbose setting", str(setting)))


def _header(has_timestamps: bool) -> Iterator[str]:
    from importlib import metadata

    yield f"info,dnnl_runtime v{metadata.version('dnnl-runtime')}"
    yield f"info,cpu,runtime:dnnl_runtime,nthr:{get_num_threads()}"
    yield f"info,plugins:{' '.join(registry.plugins())}"
    for component, template in _TEMPLATES.items():
        yield f"{component},info,template:{'timestamp,' * has_timestamps}{template}"


def _described(asked: Problem, actual: Problem, device: Device, impl: str) -> tuple[str, tuple[str, ...]]:
    """Return the primitive's kind and the fields of its line. The formatters are imported only when needed."""
    from dnnl_runtime.dispatch.verbose.attributes import attributes
    from dnnl_runtime.dispatch.verbose.families import auxiliary, primitive_kind, prop_kind, shape
    from dnnl_runtime.dispatch.verbose.tensors import tensors

    described = prop_kind(actual), tensors(asked, actual), attributes(actual), auxiliary(actual), shape(actual)
    return primitive_kind(asked), (device.kind, primitive_kind(actual), impl, *described)


def _one_field(text: str) -> str:
    """Escape a field, so that it cannot start another field or line, or send control codes to the terminal."""
    return printable(text.replace(",", ";"))


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:g}"


def _origin(error: Exception | None) -> str:
    """Return the file and line that raised, skipping `require` and `check`. Without an error, use dispatch's own."""
    frames = traceback.extract_tb(error.__traceback__) if error else traceback.extract_stack()[:-3]
    frame = next(frame for frame in reversed(frames) if frame.name not in (require.__name__, "check"))
    return f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}"
