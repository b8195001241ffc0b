"""Ops that make a tensor from numbers."""

from __future__ import annotations

from typing import Any

import torch

from dnnl_runtime.graph.building.algebra import pick, progression
from dnnl_runtime.graph.building.traced import Operand, Traced, op
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.numbers import cast
from dnnl_runtime.torch.aten.rehearsal import rehearse
from dnnl_runtime.torch.aten.table import AtenCall, converts, require


@converts("scalar_tensor")
def _filled(call: AtenCall, value: Operand, *_: Any) -> Traced:
    return cast(value, call.dtype).expand(call.dims)


@converts("full")
def _full(call: AtenCall, dims: Any, value: float, *_: Any) -> Traced:
    filled = _filled(call, value)
    rehearse(torch.fill, filled, value)
    return filled


@converts("arange.start_step")
def _range(call: AtenCall, start: int, end: int, step: int, *_: Any) -> Traced:
    require(not start % 1 and not step % 1, "it has fractions, which PyTorch adds in f64")
    require(call.dims[0] < 1 << 31, f"it counts to {call.dims[0]}")
    return cast(progression(call.dims[0], cast(start, DataType.s64), cast(step, DataType.s64)), call.dtype)


@converts("dnnl.bernoulli")
def _mask(call: AtenCall, like: Traced, keys: Traced, number: int, probability: float) -> Traced:
    numbers = op("Random", pick(keys, 0, number), shape=(like.size,), algorithm="uniform")
    return (numbers.reshape(call.dims) < probability).to(call.dtype)


converts("full_like", "fill", "copy")(lambda call, x, value, *_: _filled(call, value))
converts("empty_like", "new_empty", "new_empty_strided")(lambda call, *_: _filled(call, 0))
converts("arange.start")(lambda call, start, end, *_: _range(call, start, end, 1))
converts("arange.default")(lambda call, end, *_: _range(call, 0, end, 1))
