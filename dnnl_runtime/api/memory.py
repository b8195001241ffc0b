"""Memory: a descriptor, and the storage on an engine that it describes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dnnl_runtime.api.checks import report_checks
from dnnl_runtime.api.dlpack import from_dlpack, to_dlpack
from dnnl_runtime.api.engine import Engine, EngineLike
from dnnl_runtime.device import HostStorage, Storage, check_room
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.layout import MemoryDesc, read_array, strided_view, write_array


class MemoryBase:
    """A tensor that primitives can read and write. `Memory` adds the conversions, which need primitives to run."""

    def __init__(self, desc: MemoryDesc, engine: EngineLike = "cpu", *, buffer: Any = None) -> None:
        if not isinstance(desc, MemoryDesc):
            raise InvalidArguments(f"desc is {desc!r}, expected a MemoryDesc")
        if desc.is_any or desc.is_runtime:
            raise InvalidArguments(f"{desc} cannot back a memory: it needs a layout and dims; see pd.desc()")
        self._desc, self._engine = desc, Engine.of(engine)
        if buffer is None:
            self._storage = self._engine.device.allocate(desc.dtype.nbytes(desc.offset0) + desc.nbytes)
        elif isinstance(buffer, MemoryBase):
            check(buffer.engine is self._engine, f"buffer is on {buffer.engine}, not on {self._engine}")
            self._storage = buffer.storage
        else:
            is_host_tensor = self._engine.is_host and hasattr(buffer, "__dlpack__")
            self._storage = self._engine.device.wrap(as_ndarray(buffer) if is_host_tensor else buffer)
        check_fits("the buffer", self._storage, desc)

    @classmethod
    def from_storage(cls, desc: MemoryDesc, engine: Engine, storage: Storage) -> Self:
        """Wrap a plugin's storage object, which must belong to the engine's device."""
        check_fits("the buffer", storage, desc)
        memory = cls.__new__(cls)
        memory._desc, memory._engine, memory._storage = desc, engine, storage
        return memory

    @property
    def desc(self) -> MemoryDesc:
        return self._desc

    @property
    def engine(self) -> Engine:
        return self._engine

    @property
    def storage(self) -> Storage:
        return self._storage

    def view(self, dims: Sequence[int], offsets: Sequence[int]) -> Self:
        """Return the sub-tensor of size `dims` that starts at `offsets`. It shares this buffer."""
        return self.from_storage(self._desc.submemory(dims, offsets), self._engine, self._storage)

    def reshape(self, dims: Sequence[int]) -> Self:
        """Return the same elements with other dims. The result shares this buffer."""
        return self.from_storage(self._desc.reshape(dims), self._engine, self._storage)

    def permute_axes(self, permutation: Sequence[int]) -> Self:
        """Move axis i to position `permutation[i]`. The result shares this buffer."""
        return self.from_storage(self._desc.permute_axes(permutation), self._engine, self._storage)

    def numpy(self) -> NDArray[Any]:
        """Return the tensor as a NumPy array in logical order, without padding. This waits for the device.

        On "cpu", the array shares the buffer, unless the layout is blocked or the type has 4 bits.
        """
        if isinstance(self._storage, HostStorage):
            return read_array(self._storage.data, self._desc)
        report_checks(self._storage)
        start, window, desc = self._window()
        self._storage.read(start, window)
        return read_array(window, desc)

    def write(self, array: ArrayLike) -> None:
        """Copy an array of the same dims into the tensor, casting as NumPy does. Padding is set to zero."""
        values = np.asarray(array)
        check(values.shape == self._desc.dims, f"the array has shape {values.shape}, expected {self._desc.dims}")
        check(values.dtype.kind in "biufV", f"the array holds {values.dtype}, expected real numbers")
        check(not self._storage.readonly, "the memory is read-only")
        values = values.astype(self._desc.dtype.numpy, copy=False)
        if isinstance(self._storage, HostStorage):
            write_array(self._storage.data, self._desc, values)
            return
        start, window, desc = self._window()
        if not desc.is_dense or desc.dtype.bits < 8:
            self._storage.read(start, window)  # Keep the bytes in the gaps, which may belong to another tensor.
        write_array(window, desc, values)
        self._storage.write(start, window)

    @contextmanager
    def map(self) -> Iterator[NDArray[np.uint8]]:
        """Map the whole buffer to the host as bytes, in a `with` block.

        This waits for the device. Changes reach the device when the block ends.
        """
        report_checks(self._storage)
        with self._storage.map() as data:
            yield data

    def _window(self) -> tuple[int, NDArray[np.uint8], MemoryDesc]:
        """Return the tensor's byte offset, an empty host array for its bytes, and its descriptor in that array."""
        dtype = self._desc.dtype
        start, odd_bits = divmod(self._desc.offset0 * dtype.bits, 8)
        desc = self._desc.at_offset(odd_bits // dtype.bits)
        return start, np.empty(dtype.nbytes(desc.offset0 + desc.span) if desc.size else 0, np.uint8), desc

    def _shared_array(self) -> NDArray[Any]:
        view = strided_view(self._storage.data, self._desc) if isinstance(self._storage, HostStorage) else None
        if view is None:
            raise BufferError(f"{self} cannot be shared: that needs a 'cpu' memory without blocks; see Memory.to")
        return view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._shared_array() if copy is False else self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return to_dlpack(self._shared_array(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._shared_array().__dlpack_device__()

    def __repr__(self) -> str:
        return f"Memory({self._desc} on {self._engine})"


def as_ndarray(array: Any) -> NDArray[Any]:
    """A NumPy view of an array or of a DLPack tensor in host memory."""
    if type(array) is np.ndarray:
        return array
    if isinstance(array, np.ndarray | np.generic):
        check(not np.ma.is_masked(array), "the array has masked elements; fill them first")
        return np.asarray(array)
    check(hasattr(array, "__dlpack__"), f"expected a NumPy array or a DLPack tensor, got a {type(array).__name__}")
    return from_dlpack(array)


def row_major(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array if it is C-contiguous and aligned, and otherwise a copy that is."""
    if array.flags.c_contiguous and array.flags.aligned:
        return array
    check_room(array.nbytes)
    return array.copy()


def check_fits(what: str, storage: Storage, desc: MemoryDesc) -> None:
    """Refuse storage that ends before the tensor does, or that is not aligned to its elements."""
    if not desc.size:
        return
    needed = desc.dtype.nbytes(desc.offset0 + desc.span)
    if storage.nbytes < needed:
        raise InvalidArguments(f"{what} has {storage.nbytes} bytes, but {desc} needs {needed}")
    if storage.location[1] % desc.dtype.nbytes(1):
        raise InvalidArguments(f"{what} is not aligned to its {desc.dtype} elements; pass a copy")
