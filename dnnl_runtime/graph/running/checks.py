"""Outputs of a graph that are conditions on a call, such as that its indices lie within their axes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from dnnl_runtime import api
from dnnl_runtime.api import Engine, Memory, Primitive
from dnnl_runtime.api.checks import DeviceChecks
from dnnl_runtime.device import Launch
from dnnl_runtime.errors import check
from dnnl_runtime.graph.running.executable import Executable
from dnnl_runtime.layout import MemoryDesc


def without_checks(results: dict[str, NDArray[Any]], complaints: Mapping[str, str]) -> dict[str, NDArray[Any]]:
    """The other results, if every condition holds. `complaints` is by the name of the condition's output."""
    for name, complaint in complaints.items():
        check(results.pop(name), complaint)
    return results


class BoundChecks:
    """Room on the engine for the conditions of bound launches, and what must follow those launches."""

    def __init__(self, executable: Executable, descs: Mapping[int, MemoryDesc], engine: Engine) -> None:
        self._complaints = executable.complaints
        self._latest = Memory(MemoryDesc((len(self._complaints),), "boolean"), engine)
        self.memories = {
            name: self._latest.view((1,), (number,)).reshape(descs[executable.outputs[name].id].dims)
            for number, name in enumerate(self._complaints)
        }

    def launches(self, results: Iterable[Memory]) -> list[Launch]:
        if not self._complaints:
            return []
        latest, engine = self._latest, self._latest.engine
        flags, launches = latest, []
        if not engine.is_host:  # A device may run the launches again before anyone has looked.
            flags = Memory(latest.desc, engine)
            keep_failures = Primitive(api.binary(engine, latest.desc, latest.desc, latest.desc, algorithm="min"))
            launches = keep_failures.bind({"src0": flags, "src1": latest, "dst": flags})
        return [*launches, DeviceChecks(flags.storage, list(self._complaints.values()), (m.storage for m in results))]
