"""Tensors: logical tensors with their data on an engine."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api import Engine, EngineLike, Memory, asmemory
from dnnl_runtime.api.memory import as_ndarray
from dnnl_runtime.errors import InvalidArguments, check
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.layout import MemoryDesc


class Tensor:
    """An argument of a compiled partition: a logical tensor with its data on an engine.

    `data` is a `Memory`, an array or a number that matches the logical tensor. It is shared if it is already on the
    engine, and copied there otherwise. `buffer` is raw storage to use instead. With neither, the tensor gets new,
    uninitialised memory.
    """

    def __init__(
        self, logical_tensor: LogicalTensor, engine: EngineLike = "cpu", data: Any = None, *, buffer: Any = None
    ) -> None:
        check(isinstance(logical_tensor, LogicalTensor), f"expected a LogicalTensor, got {logical_tensor!r}")
        check(data is None or buffer is None, "give either data or a buffer")
        has_layout = logical_tensor.layout_type != "any"
        check(has_layout, f"{logical_tensor} has no layout yet; see CompiledPartition.query_logical_tensor()")
        desc, engine = logical_tensor.desc, Engine.of(engine)
        self._logical_tensor = logical_tensor
        self._memory = Memory(desc, engine, buffer=buffer) if data is None else _holding(data, desc, engine)

    @property
    def logical_tensor(self) -> LogicalTensor:
        return self._logical_tensor

    @property
    def engine(self) -> Engine:
        return self._memory.engine

    @property
    def memory(self) -> Memory:
        """The `Memory` that holds the data. Use it with primitives, or for its `write` and `map`."""
        return self._memory

    def numpy(self) -> NDArray[Any]:
        """Wait for pending work, and return the values as an array with the logical dims."""
        return self._memory.numpy()

    def __repr__(self) -> str:
        return f"Tensor({self._logical_tensor!r}, {self.engine!r})"


def _filled(desc: MemoryDesc, number: float) -> NDArray[Any]:
    """Make an array of one number. A float type may round the number; any other type must hold it exactly."""
    with suppress(OverflowError, ValueError), np.errstate(all="ignore"):
        array = np.full(desc.dims, number, desc.dtype.numpy)
        if desc.dtype.is_float or array.item() == number:
            return array
    raise InvalidArguments(f"data is {number}, which {desc.dtype} cannot hold")


def _holding(data: Any, desc: MemoryDesc, engine: Engine) -> Memory:
    if isinstance(data, int | float) and desc.size == 1:
        data = _filled(desc, data)
    source = data if isinstance(data, Memory) else asmemory(as_ndarray(data))
    mismatch = f"data is {source.desc}, but the logical tensor is {desc}"
    check((source.desc.dims, source.desc.dtype) == (desc.dims, desc.dtype), mismatch)
    if source.engine is engine and desc.size:
        check(source.desc.same_layout(desc), mismatch)
        return source
    memory = Memory(desc, engine)
    memory.write(source.numpy())
    return memory
