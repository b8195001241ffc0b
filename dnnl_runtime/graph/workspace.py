"""All that one call of a compiled graph needs to itself, kept for the next."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api import Engine, Memory, Stream
from dnnl_runtime.api.memory import row_major
from dnnl_runtime.device import HostStorage
from dnnl_runtime.graph.executable import Executable, SizedExecutable
from dnnl_runtime.graph.symbols import Sizes
from dnnl_runtime.layout import MemoryDesc

Arrays: TypeAlias = dict[str, NDArray[Any]]
Call: TypeAlias = Callable[[Mapping[str, NDArray[Any]]], Arrays]

MOST_BOUND_SIZES = 16


class Workspace:
    def __init__(self, engine: Engine, most_staged_bytes: int) -> None:
        self._engine, self._stream, self._most_staged_bytes = engine, Stream(engine), most_staged_bytes
        self._room = Memory(MemoryDesc((0,), "u8"), engine)
        self._calls: OrderedDict[Hashable, Call] = OrderedDict()

    def call_for(self, key: Hashable, find: Callable[[], tuple[Executable, Sizes]]) -> Call:
        """`key` tells the dims of the inputs apart."""
        if key not in self._calls:
            call = self._new_call(*find())
            self._calls[key] = call
            if len(self._calls) > MOST_BOUND_SIZES:
                self._calls.popitem(last=False)
        self._calls.move_to_end(key)
        return self._calls[key]

    def _new_call(self, executable: Executable, sizes: Sizes) -> Call:
        sized = executable.sized(sizes)
        if sized.nbytes > self._room.desc.size:
            self._calls.clear()
            # Sizes that rise call by call should not each get a new room.
            self._room = Memory(MemoryDesc((max(sized.nbytes, self._room.desc.size * 3 // 2),), "u8"), self._engine)
        inputs = {name: tensor.id for name, tensor in executable.inputs.items()}
        outputs = {name: tensor.id for name, tensor in executable.outputs.items()}
        descs = sized.ports.values()
        is_shared = self._engine.is_host and all(desc.dtype.bits >= 8 for desc in descs)
        is_large = sum(desc.nbytes for desc in descs) > self._most_staged_bytes
        return (self._in_place if is_shared and is_large else self._staged)(sized, inputs, outputs)

    def _staged(self, sized: SizedExecutable, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> Call:
        ports = {id: Memory(desc, self._engine) for id, desc in sized.ports.items()}
        launches, stream = sized.binder(self._room)(ports), self._stream

        views = {id: port.numpy() for id, port in ports.items() if self._engine.is_host and port.desc.dtype.bits >= 8}

        def call(arrays: Mapping[str, NDArray[Any]]) -> Arrays:
            for name, id in inputs.items():
                if id in views:
                    views[id][...] = arrays[name]
                else:
                    ports[id].write(arrays[name])
            stream.submit(launches).wait()
            return {name: views[id].copy() if id in views else _new_array(ports[id]) for name, id in outputs.items()}

        return call

    def _in_place(self, sized: SizedExecutable, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> Call:
        bind, descs, engine, stream = sized.binder(self._room), sized.ports, self._engine, self._stream

        def call(arrays: Mapping[str, NDArray[Any]]) -> Arrays:
            ports = {id: Memory(descs[id], engine) for id in outputs.values()}
            for name, id in inputs.items():
                array = row_major(arrays[name])
                ports[id] = Memory.from_storage(descs[id], engine, HostStorage(array.reshape(-1).view(np.uint8)))
            stream.submit(bind(ports)).wait()
            return {name: ports[id].numpy() for name, id in outputs.items()}

        return call


def _new_array(memory: Memory) -> NDArray[Any]:
    return memory.numpy().copy() if isinstance(memory.storage, HostStorage) else memory.numpy()
