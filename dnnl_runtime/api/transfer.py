"""Reorders between engines. The bytes are copied unchanged, and a kernel on one engine converts them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dnnl_runtime.api.checks import report_checks
from dnnl_runtime.api.engine import Engine
from dnnl_runtime.device import Argument, Arguments, HostStorage, Kernel, Launch, Queue
from dnnl_runtime.problems import Problem


class TransferLaunch(Launch):
    """Runs a reorder on a local copy of the argument that is on the other engine. It blocks until it is done."""

    is_blocking = True

    def __init__(
        self, problem: Problem, kernel: Kernel | None, args: Arguments, engine: Engine, foreign: Mapping[str, Engine]
    ) -> None:
        src, dst = args["src"], args["dst"]
        self._before: list[tuple[Argument, Argument]] = []
        self._after: list[tuple[Argument, Argument]] = []
        self._launches: list[Launch] = []
        if kernel is None:
            self._before.append((src, dst))
            return
        local = dict(args)
        for name in foreign:
            desc = args[name].desc.at_offset(0)
            local[name] = mirror = Argument(engine.device.allocate(desc.nbytes), desc)
            if name == "src" or problem.attrs.reads_dst or not desc.is_dense:  # Preserve the gaps of dst.
                self._before.append((args[name], mirror))
            if name == "dst":
                self._after.append((mirror, dst))
        self._launches.append(kernel.bind(local))

    def run(self, queue: Queue) -> None:
        for source, target in self._before:
            _copy_bytes(source, target)
        queue.submit(self._launches, ()).wait()
        for source, target in self._after:
            _copy_bytes(source, target)


def is_plain_copy(problem: Problem) -> bool:
    """Whether a reorder changes no bytes, so that a copy between the engines is enough."""
    src = problem.arguments["src"]
    return src.same_layout(problem.result) and src.is_dense and not src.is_runtime and not problem.attrs.changes_values


def _copy_bytes(source: Argument, target: Argument) -> None:
    report_checks(source.storage)
    nbytes = source.desc.dtype.nbytes(source.desc.span)
    if isinstance(target.storage, HostStorage):
        source.storage.read(source.byte_offset, target.storage.data[target.byte_offset :][:nbytes])
    elif isinstance(source.storage, HostStorage):
        target.storage.write(target.byte_offset, source.storage.data[source.byte_offset :][:nbytes])
    else:
        data = np.empty(nbytes, np.uint8)
        source.storage.read(source.byte_offset, data)
        target.storage.write(target.byte_offset, data)
