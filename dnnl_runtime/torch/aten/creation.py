"""Ops that make a tensor from numbers."""

from __future__ import annotations

from typing import Any

import torch

from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.builder import Builder, Operand, Tensor
from dnnl_runtime.torch.aten.numbers import cast, combine, counting
from dnnl_runtime.torch.aten.rehearsal import rehearse
from dnnl_runtime.torch.aten.table import converts, require


@converts("scalar_tensor")
def _filled(b: Builder, value: Operand, *_: Any) -> Tensor:
    return b.expand(cast(b, value, b.dtype), b.dims)


@converts("full_like", "fill", "copy")
def _fill(b: Builder, x: Tensor, value: Operand, *_: Any) -> Tensor:
    return _filled(b, value)


@converts("full")
def _full(b: Builder, dims: Any, value: float, *_: Any) -> Tensor:
    filled = _filled(b, value)
    rehearse(torch.fill, filled, value)
    return filled


@converts("new_full")
def _new_full(b: Builder, x: Tensor, dims: Any, value: float, *_: Any) -> Tensor:
    return _full(b, dims, value)


@converts("zeros", "zeros_like", "new_zeros")
def _zeros(b: Builder, *_: Any) -> Tensor:
    return _filled(b, 0)


@converts("ones", "ones_like", "new_ones")
def _ones(b: Builder, *_: Any) -> Tensor:
    return _filled(b, 1)


@converts("arange.start_step")
def _range(b: Builder, start: int, end: int, step: int, *_: Any) -> Tensor:
    require(not start % 1 and not step % 1, "it has fractions, which PyTorch adds in f64")
    values = counting(b, b.dims[0])
    values = values if same(step, 1) else combine(b, "Multiply", values, step, DataType.s64)
    return cast(b, values if same(start, 0) else combine(b, "Add", values, start, DataType.s64), b.dtype)


@converts("arange.start")
def _range_from(b: Builder, start: int, end: int, *_: Any) -> Tensor:
    return _range(b, start, end, 1)


@converts("arange.default")
def _range_to(b: Builder, end: int, *_: Any) -> Tensor:
    return _range(b, 0, end, 1)
