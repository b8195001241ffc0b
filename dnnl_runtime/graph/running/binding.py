"""Binds a compiled graph to the caller's memories, giving launches for a stream."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from dnnl_runtime import api
from dnnl_runtime.api import Engine, Memory, Primitive
from dnnl_runtime.api.binding import match_memory, overlap
from dnnl_runtime.api.checks import DeviceChecks
from dnnl_runtime.device import Launch, batch
from dnnl_runtime.errors import check
from dnnl_runtime.graph.running.executable import Executable
from dnnl_runtime.graph.sizes.layouts import concrete
from dnnl_runtime.graph.sizes.symbols import Sizes
from dnnl_runtime.layout import MemoryDesc


def bound(
    executable: Executable, sizes: Sizes, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]
) -> list[Launch]:
    engine = executable.assembly.engine
    descs = {id: concrete(layout, sizes) for id, layout in executable.assembly.ports.items()}
    checks = _BoundChecks(executable, descs, engine)
    results, outputs = outputs.values(), {**outputs, **checks.memories}
    sides = (("input", executable.inputs, inputs), ("output", executable.outputs, outputs))
    named = {port.id: (f"{side} {n!r}", given[n]) for side, ports, given in sides for n, port in ports.items()}
    args = {id: match_memory(what, descs[id], memory, engine) for id, (what, memory) in named.items()}
    for name, port in executable.outputs.items():
        check(not args[port.id].storage.readonly, f"output {name!r} is read-only")
        for id, other in args.items():
            check(id == port.id or not overlap(args[port.id], other), f"output {name!r} overlaps {named[id][0]}")
    launches, _ = executable.assembly.bound(sizes, args, engine.device.allocate)
    return batch([*launches, *checks.launches(results)])


class _BoundChecks:
    """Memory for the results of a call's run-time checks, such as index bounds, and launches that report failures."""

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
        # A device may run the launches again before the flags are read, so failures must accumulate.
        if not engine.is_host:
            flags = Memory(latest.desc, engine)
            keep_failures = Primitive(api.binary(engine, latest.desc, latest.desc, latest.desc, algorithm="min"))
            launches = keep_failures.bind({"src0": flags, "src1": latest, "dst": flags})
        return [*launches, DeviceChecks(flags.storage, list(self._complaints.values()), (m.storage for m in results))]
