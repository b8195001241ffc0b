"""The memory of one tensor of a state."""

from __future__ import annotations

import functools
import mmap

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime import api
from dnnl_runtime.api import Engine
from dnnl_runtime.device import HostStorage, Storage, check_room
from dnnl_runtime.errors import DeviceError
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc

_SPARE_TOKENS = 256


class StateBlock:
    """The storage of one tensor, with a record of how far it may have been written past the tensor's end."""

    def __init__(self, storage: Storage, dirty: int) -> None:
        self.storage, self.dirty = storage, dirty
        """From byte `dirty` on, the storage holds zeros, apart from the tensor itself."""

    @staticmethod
    def with_room(engine: Engine, nbytes: int, per_token: int) -> StateBlock:
        """Allocate with room to grow. On the host the room is generous, since a page costs nothing until written."""
        room = nbytes + (nbytes if engine.is_host else nbytes // 8) + _SPARE_TOKENS * per_token if per_token else nbytes
        if not (per_token and engine.is_host):
            return StateBlock(engine.device.allocate(room), room)
        check_room(nbytes)
        try:
            return StateBlock(HostStorage(np.frombuffer(mmap.mmap(-1, room, access=mmap.ACCESS_COPY), np.uint8)), 0)
        except OSError:
            raise DeviceError(f"cannot allocate {room:,} bytes of host memory") from None

    def clear_from(self, start: int) -> None:
        if self.dirty > start:
            self.storage.clear(start, self.dirty - start)
        self.dirty = min(self.dirty, start)

    def copy_from(self, other: StateBlock, nbytes: int, engine: Engine) -> None:
        if isinstance(other.storage, HostStorage):
            self.storage.write(0, other.storage.data[:nbytes])
        elif nbytes:
            self.take_from(other, (1, 1, nbytes), np.zeros(1, np.int64), engine)

    def take_from(
        self, other: StateBlock, dims: tuple[int, int, int], indices: NDArray[np.int64], engine: Engine
    ) -> None:
        """Gather from another block, viewed as bytes with these dims, at `indices` along the middle axis."""
        picked = (dims[0], len(indices), dims[2])
        if not all(picked):
            return
        src, dst = (
            api.Memory.from_storage(MemoryDesc(shape, "u8"), engine, block.storage)
            for shape, block in ((dims, other), (picked, self))
        )
        if engine.is_host:
            # With its default mode, `np.take` would copy through a buffer.
            np.take(src.numpy(), indices, 1, dst.numpy(), "clip")
        else:
            _gather(engine).execute(api.Stream(engine), src=src, indices=api.asmemory(indices, engine), dst=dst).wait()


@functools.cache
def _gather(engine: Engine) -> api.Primitive:
    rows = MemoryDesc((RUNTIME_DIM,) * 3, "u8")
    return api.Primitive(api.gather(engine, rows, MemoryDesc((RUNTIME_DIM,), "s64"), rows, axis=1))
