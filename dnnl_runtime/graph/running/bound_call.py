"""A compiled graph for one set of dims, and the ways in which the caller's data reaches its kernels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api import Memory, Stream
from dnnl_runtime.api.memory import row_major
from dnnl_runtime.device import HostStorage, Launch
from dnnl_runtime.graph.running.checks import without_checks
from dnnl_runtime.graph.running.executable import Executable, SizedExecutable
from dnnl_runtime.layout import MemoryDesc

Arrays: TypeAlias = dict[str, NDArray[Any]]
Addresses: TypeAlias = Mapping[str, int]
"""By name, where row-major tensors begin in host memory."""


class BoundCall:
    """A staged port is copied through a memory of the engine. Kernels use any other where the caller has it."""

    def __init__(
        self, executable: Executable, sized: SizedExecutable, staged: Mapping[int, Memory], room: Memory, stream: Stream
    ) -> None:
        self._inputs = {name: tensor.id for name, tensor in executable.inputs.items()}
        self._outputs = {name: tensor.id for name, tensor in executable.outputs.items()}
        self._complaints = executable.complaints
        self._descs, self._staged, self._stream, self._bind = sized.ports, staged, stream, sized.binder(room)
        on_host = staged if stream.engine.is_host else {}
        self._views = {id: memory.numpy() for id, memory in on_host.items() if memory.desc.dtype.bits >= 8}
        self._memories, self._addresses = dict(staged), dict[int, int]()
        self._launches: list[Launch] | None = None

    def on_arrays(self, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
        """The outputs, as new arrays."""
        in_use = []  # A copy must outlive the run.
        for name, id in self._inputs.items():
            if id in self._views:
                self._views[id][...] = arrays[name]
            elif id in self._staged:
                self._staged[id].write(arrays[name])
            else:
                in_use.append(array := row_major(arrays[name]))
                self._point(id, address_of(array))
        return without_checks(self._run({}), self._complaints)

    def at_addresses(self, inputs: Addresses, outputs: Addresses) -> Arrays:
        """The outputs that have no address come back as new arrays. All types must have 8 bits or more."""
        for name, id in self._inputs.items():
            if id in self._staged:
                self._staged[id].storage.write(0, bytes_at(inputs[name], self._descs[id].nbytes))
            else:
                self._point(id, inputs[name])
        return self._run(outputs)

    def _run(self, outputs: Addresses) -> Arrays:
        results: Arrays = {}
        for name, id in self._outputs.items():
            if id not in self._staged:
                if name not in outputs:
                    results[name] = Memory(self._descs[id]).numpy()
                self._point(id, outputs[name] if name in outputs else address_of(results[name]))
        if self._launches is None:
            self._launches = self._bind(self._memories)
        self._stream.submit(self._launches).wait()
        for name, id in self._outputs.items():
            if id in self._staged and name in outputs:
                self._staged[id].storage.read(0, bytes_at(outputs[name], self._descs[id].nbytes))
            elif id in self._staged:
                results[name] = self._views[id].copy() if id in self._views else _new_array(self._staged[id])
        return {name: results[name] for name in self._outputs if name not in outputs}

    def _point(self, id: int, address: int) -> None:
        """Launches are kept while the addresses stay, and hold no reference to the caller's memory."""
        if self._addresses.get(id) != address:
            desc, self._launches = self._descs[id], None
            storage = _LentStorage(address, desc)
            self._memories[id], self._addresses[id] = Memory.from_storage(desc, self._stream.engine, storage), address


class _LentStorage(HostStorage):
    """The caller's bytes, which it does not keep alive.

    Many safetensors files start their data at an odd offset, and PyTorch maps those weights as they lie. Processors
    read them as they do any others, and an aligned copy on each call would take longer than the model. So the
    location, by which the core checks alignment, is rounded to a whole element. Kernels get the true address.
    """

    def __init__(self, address: int, desc: MemoryDesc) -> None:
        super().__init__(bytes_at(address, desc.nbytes))
        self._first_element = address - address % desc.dtype.nbytes(1)

    @property
    def location(self) -> tuple[Hashable, int]:
        return "host", self._first_element


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def bytes_at(address: int, nbytes: int) -> NDArray[np.uint8]:
    """A view of host memory that someone else must keep alive while it is used."""
    interface = {"version": 3, "data": (address, False), "typestr": "|u1", "shape": (nbytes,)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _new_array(memory: Memory) -> NDArray[Any]:
    return memory.numpy().copy() if isinstance(memory.storage, HostStorage) else memory.numpy()
