"""The memory layouts of PyTorch tensors, and NumPy views of their memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.extents import Bindings, evaluate, expression

DATA_TYPES = {
    torch.float32: DataType.f32,
    torch.bfloat16: DataType.bf16,
    torch.float16: DataType.f16,
    torch.int64: DataType.s64,
    torch.int32: DataType.s32,
    torch.int8: DataType.s8,
    torch.uint8: DataType.u8,
    torch.bool: DataType.boolean,
}
TORCH_TYPES = {ours: theirs for theirs, ours in DATA_TYPES.items()}


class UnreadableTensor(Exception):
    """An argument of this call does not match what the subgraph was compiled for, though the next call's may."""


class Form(NamedTuple):
    """A tensor's dims, strides and type. Dims and strides are ints or SymPy expressions."""

    dims: tuple[Any, ...]
    strides: tuple[Any, ...]
    dtype: torch.dtype

    @staticmethod
    def of(example: torch.Tensor) -> Form:
        return Form(tuple(map(expression, example.shape)), tuple(map(expression, example.stride())), example.dtype)


class Arrangement(NamedTuple):
    """The order of a tensor's axes in memory. Graphs take and return row-major arrays, so they see that order."""

    order: tuple[int, ...]
    """The axes, outermost first."""
    repeated: tuple[int, ...]
    """The axes with a stride of 0."""
    is_dense: bool

    @staticmethod
    def of(example: torch.Tensor, bindings: Bindings) -> Arrangement:
        dims, strides = ([evaluate(n, bindings) for n in each] for each in (example.shape, example.stride()))
        order = sorted(range(len(dims)), key=lambda axis: (-strides[axis], dims[axis] == 1))
        size, is_dense = 1, not evaluate(example.storage_offset(), bindings)
        for axis in reversed(order):
            is_dense &= dims[axis] == 1 or strides[axis] == size
            size *= dims[axis]
        return Arrangement(tuple(order), tuple(axis for axis in order if not strides[axis]), is_dense)

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(map(self.order.index, range(len(self.order))))

    def fills(self, form: Form) -> bool:
        """Whether a tensor of this static form is dense in this order, apart from its broadcast axes."""
        size = 1
        for axis in reversed(self.order):
            if form.dims[axis] > 1 and axis not in self.repeated:
                if form.strides[axis] != size:
                    return False
                size *= form.dims[axis]
        return True

    def without_gaps(self, form: Form) -> Form:
        """Return a dense form. A mutated view's new content is traced with that view's gaps, but needs none."""
        if self.fills(form) and all(form.dims[axis] == 1 for axis in self.repeated):
            return form
        dims = [form.dims[axis] for axis in self.order]
        return form._replace(strides=tuple(math.prod(dims[place + 1 :]) for place in self.inverse))

    def stored_dims(self, dims: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(1 if axis in self.repeated else dims[axis] for axis in self.order)

    def stored(self, array: NDArray[Any]) -> NDArray[Any]:
        """View an array in memory order, without broadcast repeats. It is row-major unless the tensor has gaps."""
        if self.repeated:
            array = array[tuple(slice(1 if axis in self.repeated else None) for axis in range(array.ndim))]
        return array.transpose(self.order)


def address(tensor: torch.Tensor) -> int:
    """Return the address of a non-empty tensor. Unlike `data_ptr`, this does not copy a copy-on-write storage."""
    if not (start := torch._C._data_address(tensor)):  # type: ignore[attr-defined]
        raise UnreadableTensor("a tensor's storage has been freed")
    return int(start + tensor.storage_offset() * tensor.element_size())


def borrow(tensor: torch.Tensor) -> NDArray[Any]:
    """View a tensor for reading while it keeps its memory. `numpy()` would make the storage unresizable for good."""
    width = tensor.element_size()
    interface = {
        "version": 3,
        "data": (address(tensor), False),
        "typestr": f"=u{width}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * width for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(DATA_TYPES[tensor.dtype].numpy)
