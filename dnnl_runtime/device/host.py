"""The "cpu" device: host memory, and the thread count that its plugins share."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import platform
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.device.base import Device, Storage
from dnnl_runtime.device.resources import available_cores, check_room
from dnnl_runtime.errors import DeviceError, InvalidArguments, check
from dnnl_runtime.layout import integer

ALIGNMENT = 64


class HostStorage(Storage):
    """Host bytes, held by a flat NumPy array."""

    def __init__(self, data: NDArray[np.uint8]) -> None:
        self.data = data
        self.nbytes = data.size
        self.readonly = not data.flags.writeable
        self.address = _address(data)

    @classmethod
    def spanning(cls, array: NDArray[Any], nbytes: int) -> HostStorage:
        """The `nbytes` from the first element of `array` on, gaps included."""
        # In whatever order, an array without gaps flattens to a view, which is quicker than striding by hand.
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
        return HostStorage, (self.data,)  # A copy lies at another address.


class HostDevice(Device):
    kind = "cpu"
    name = f"{platform.machine()} host"

    @property
    def identity(self) -> str:
        return f"{self.kind}: {_processor()}, threads={get_num_threads()}"

    def capabilities(self) -> Mapping[str, Any]:
        return {"cores": available_cores(), "threads": get_num_threads()}

    def allocate(self, nbytes: int) -> HostStorage:
        check_room(nbytes)
        try:
            raw = np.empty(nbytes + ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise DeviceError(f"cannot allocate {nbytes:,} bytes of host memory") from None
        start = -_address(raw) % ALIGNMENT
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


@functools.cache
def _processor() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as facts:
        for line in facts:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def _address(data: NDArray[np.uint8]) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(data.data))  # Quicker than the general way below.
    except (TypeError, ValueError):  # Read-only or empty.
        return int(data.__array_interface__["data"][0])


def get_num_threads() -> int:
    """How many threads CPU kernels may use: by default `OMP_NUM_THREADS`, or one per core that is ours to use."""
    return _threads


def set_num_threads(count: int | None) -> None:
    """Limit the threads of CPU kernels; None restores the default. More than one per core counts as one per core."""
    global _threads
    check(count is None or integer("threads", count) > 0, f"threads is {count}, expected 1 or more")
    _threads = min(int(count), available_cores()) if count else _default_threads()


def _default_threads() -> int:
    """Dask and joblib share the cores among their workers through OpenMP's variable, which oneDNN follows too."""
    asked = re.match(r"\s*([1-9][0-9]{0,8})\s*(,|$)", os.environ.get("OMP_NUM_THREADS", ""))
    return min(int(asked[1]), available_cores()) if asked else available_cores()


_threads = _default_threads()
