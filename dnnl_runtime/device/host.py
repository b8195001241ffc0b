"""The "cpu" device: host memory, and the thread count that its plugins share."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import re
from collections.abc import Hashable, Iterator, Mapping
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.device.base import Device, Storage
from dnnl_runtime.device.processor import processor_name
from dnnl_runtime.device.resources import available_cores, check_room
from dnnl_runtime.errors import DeviceError, InvalidArguments, check
from dnnl_runtime.layout import DataType, integer

ALIGNMENT = 64


class HostStorage(Storage):
    """Host bytes, held by a flat NumPy array."""

    def __init__(self, data: NDArray[np.uint8]) -> None:
        self.data = data
        self.nbytes = data.size
        self.readonly = not data.flags.writeable
        self.address = address_of(data)

    @classmethod
    def spanning(cls, array: NDArray[Any], nbytes: int) -> HostStorage:
        """Return a view of `nbytes` from the first element of `array` on, including any gaps between elements."""
        # An array without gaps flattens to a view in any order of axes, which is quicker than `as_strided`.
        if array.nbytes == nbytes and not (flat := array.ravel("K")).flags.owndata:
            return cls(flat.view(np.uint8))
        first = array[(slice(1),) * array.ndim + (None,)].reshape(-1).view(np.uint8)
        return cls(np.lib.stride_tricks.as_strided(first, (nbytes,), (1,)))

    def read(self, offset: int, out: NDArray[np.uint8]) -> None:
        out[...] = self.data[offset : offset + out.size]

    def write(self, offset: int, data: NDArray[np.uint8]) -> None:
        self.data[offset : offset + data.size] = data

    @contextlib.contextmanager
    def map(self) -> Iterator[NDArray[np.uint8]]:
        yield self.data

    @property
    def location(self) -> tuple[Hashable, int]:
        return "host", self.address

    def __reduce__(self) -> tuple[Any, ...]:
        return HostStorage, (self.data,)  # The unpickled copy has another address.


class LentStorage(HostStorage):
    """Host memory that the caller lends, and that this storage does not keep alive.

    Many safetensors files start their data at an odd offset, and PyTorch maps those weights in place. Processors read
    such unaligned data like any other, and an aligned copy on each call would take longer than the model. So
    `location`, by which the core checks alignment, is rounded to a whole element. Kernels get the true address.
    """

    def __init__(self, address: int, nbytes: int, dtype: DataType) -> None:
        super().__init__(bytes_at(address, nbytes))
        self._first_element = self.address - self.address % dtype.nbytes(1)

    @property
    def location(self) -> tuple[Hashable, int]:
        return "host", self._first_element


class HostDevice(Device):
    kind = "cpu"
    name = f"{platform.machine()} host"

    @property
    def identity(self) -> str:
        return f"{self.kind}: {processor_name()}, threads={get_num_threads()}"

    def capabilities(self) -> Mapping[str, Any]:
        return {"cores": available_cores(), "threads": get_num_threads()}

    def allocate(self, nbytes: int) -> HostStorage:
        check_room(nbytes)
        try:
            raw = np.empty(nbytes + ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise DeviceError(f"cannot allocate {nbytes:,} bytes of host memory") from None
        start = -address_of(raw) % ALIGNMENT
        return HostStorage(raw[start : start + nbytes])

    def wrap(self, buffer: Any) -> HostStorage:
        try:
            array = buffer if isinstance(buffer, np.ndarray) else np.frombuffer(buffer, np.uint8)
        except (TypeError, ValueError, BufferError) as error:
            raise InvalidArguments(f"buffer is not contiguous host memory: {error}") from None
        check(not array.dtype.hasobject, "buffer holds Python objects, not numbers")
        contiguous = array.flags.c_contiguous or array.flags.f_contiguous
        check(contiguous, f"buffer has gaps (strides {array.strides}); asmemory() takes strided arrays")
        return HostStorage.spanning(array, array.nbytes)


HOST = HostDevice()


def address_of(data: NDArray[Any]) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(data))  # type: ignore[arg-type]
    # The array is read-only, empty or of a type that only NumPy knows. This way is slower.
    except (TypeError, ValueError):
        return int(data.__array_interface__["data"][0])


def bytes_at(address: int, nbytes: int) -> NDArray[np.uint8]:
    """A view of host memory that someone else must keep alive while it is used."""
    interface = {"version": 3, "data": (address, False), "typestr": "|u1", "shape": (nbytes,)}
    return np.asarray(SimpleNamespace(__array_interface__=interface)) if nbytes else np.empty(0, np.uint8)


def get_num_threads() -> int:
    """Return how many threads CPU kernels may use. The default is `OMP_NUM_THREADS`, or one per available core."""
    return own_threads.get() or _threads


def set_num_threads(count: int | None) -> None:
    """Set how many threads CPU kernels may use, up to one per available core. None restores the default."""
    global _threads
    check(count is None or integer("threads", count) > 0, f"threads is {count}, expected 1 or more")
    _threads = min(int(count), available_cores()) if count else _default_threads()


def _default_threads() -> int:
    """Follow `OMP_NUM_THREADS`, as oneDNN does. Dask and joblib set it to share the cores among their workers."""
    asked = re.match(r"\s*([1-9][0-9]{0,8})\s*(,|$)", os.environ.get("OMP_NUM_THREADS", ""))
    return min(int(asked[1]), available_cores()) if asked else available_cores()


_threads = _default_threads()
own_threads: ContextVar[int] = ContextVar("dnnl_threads", default=0)
"""A thread count for this context alone, or 0 for none. An inference session sets it around its calls."""
