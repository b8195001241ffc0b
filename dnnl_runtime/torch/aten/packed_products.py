"""PyTorch's matmuls with 8-bit and 4-bit weights. The weights are never widened in memory."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from dnnl_runtime.graph.building.algebra import concat, narrow, pick, swap_axes
from dnnl_runtime.graph.building.narrow import narrow_matmul, unpacked
from dnnl_runtime.graph.building.traced import Traced, constant
from dnnl_runtime.graph.sizes.symbols import fixed
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

_GROUPS = (32, 64, 128, 256)
_LEAST_PANEL = 16


class _Panels(NamedTuple):
    """PyTorch's layout of 4-bit weights: panels of `columns` columns, each stored as [k, columns / 2] bytes."""

    columns: int
    pairs_halves: bool
    """Whether a byte holds one column from each half of the panel, or else two neighbours."""


@converts("_weight_int8pack_mm")
def _times_int8(call: AtenCall, x: Traced, weights: Traced, scales: Traced) -> Traced:
    columns, depth = fixed(weights.shape)
    fits = x.shape[1] == depth and scales.shape == (columns,) and scales.dtype == x.dtype
    require(fits, "the weights or the scales do not fit the input")
    return narrow_matmul(x, weights, scales.reshape((columns, 1)))


@converts("_weight_int4pack_mm_for_cpu")
def _times_int4(call: AtenCall, x: Traced, packed: Traced, group: int, parameters: Traced) -> Traced:
    """A weight is `(field - 8) * scale + offset`. The parameters are [k / group, n, 2], with the scale first."""
    is_slower_here = call.options.engine.is_host and not call.options.frozen and call.options.fallback
    require(not is_slower_here, "without `frozen`, every call would rearrange its 4-bit weights")
    columns, depth, group = fixed((packed.shape[0], x.shape[1], group))
    require(group in _GROUPS and not depth % group and not columns % _LEAST_PANEL, "PyTorch takes no such sizes")
    fits = packed.shape[1] * 2 == depth and parameters.shape == (depth // group, columns, 2)
    require(fits and parameters.dtype == x.dtype, "the weights or their parameters do not fit the input")
    panels = _panels_of_this_processor()
    require(panels, "PyTorch packs the weights in an unknown way on this processor")
    assert panels
    # The last columns, which do not fill a panel, form a narrower panel in which a byte holds two neighbours.
    rest, flat = columns % panels.columns, packed.reshape((packed.size,))
    spans = [(panels, 0, columns - rest), (_Panels(rest, False), columns - rest, rest)]
    parts = [_by_columns(narrow(flat, 0, at * depth // 2, n * depth // 2), kind, depth) for kind, at, n in spans if n]
    scales, offsets = (swap_axes(pick(parameters, 2, at)) for at in (0, 1))
    return narrow_matmul(x, unpacked(concat(parts, 0), 4), scales, constant(8, DataType.u8), offsets=offsets)


def _by_columns(packed: Traced, panels: _Panels, depth: int) -> Traced:
    """Repack whole panels as [n, k / 2] bytes, in which each byte has two terms of one column."""
    half, shifts = panels.columns // 2, constant([0, 4], DataType.u8)
    across, shifts = ((1, half), shifts.reshape((2, 1))) if panels.pairs_halves else ((half, 1), shifts)
    pairs = packed.reshape((packed.size // (depth * half), depth // 2, 2, *across))
    even, odd = (pick(pairs, 2, at).apply("ShiftRight", shifts).apply("BitwiseAnd", 15) for at in (0, 1))
    return (odd * 16 + even).transpose((0, 2, 3, 1)).reshape((2 * packed.size // depth, depth // 2))


@cache
def _panels_of_this_processor() -> _Panels | None:
    """Detect the layout by packing a sample, since it depends on the instruction set that PyTorch uses."""
    fields = np.random.default_rng(0).integers(0, 16, (128, 4), np.int32)
    with unset_fake_temporarily():
        sample = torch.ops.aten._convert_weight_to_int4pack_for_cpu(torch.from_numpy(fields), 1).numpy().ravel()
    for columns in (16, 32, 64):
        by_terms = fields.reshape(-1, columns, fields.shape[1]).swapaxes(1, 2)
        for pairs_halves in (False, True):
            low, high = np.split(by_terms, 2, -1) if pairs_halves else (by_terms[..., ::2], by_terms[..., 1::2])
            if np.array_equal((low | high << 4).ravel(), sample):
                return _Panels(columns, pairs_halves)
    return None
