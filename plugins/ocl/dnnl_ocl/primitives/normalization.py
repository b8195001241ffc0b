"""Batch normalization."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import ceil_div
from dnnl_ocl.codegen.grid import Digit, Grid, unravel
from dnnl_ocl.codegen.step import Step, header
from dnnl_ocl.codegen.tensors import SCRATCHPAD, SCRATCHPAD_ALIGNMENT, Tensor, per_channel
from dnnl_ocl.implementation import OclImplementation
from dnnl_ocl.primitives.elementwise import elementwise_step
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import BatchNormalization

_STATISTICS = ("mean", "variance")
_VALUES_PER_CHUNK = 64
_MOST_CHUNKS_PER_UNIT = 8


class OclBatchNormalization(OclImplementation[BatchNormalization]):
    name = "ocl:batch_normalization"
    family = BatchNormalization

    def steps(self, problem: BatchNormalization, caps: Capabilities) -> Iterator[Step]:
        tensors = {tensor.name: tensor for tensor in Tensor.all_of(problem.arguments)}
        scratchpad = _Scratchpad()
        if problem.mean is None:
            tensors |= {name: scratchpad.tensor(name, (problem.channels,), "a") for name in _STATISTICS}
        for name in tensors.keys() & {*_STATISTICS, "scale", "shift"}:
            tensors[name] = replace(tensors[name], desc=per_channel(tensors[name].desc, problem.src.ndims))
        if not problem.use_global_stats:
            yield from _statistics(tensors["src"], [tensors[name] for name in _STATISTICS], scratchpad, caps)
        if problem.dst.size:
            macros = {"EPSILON": problem.epsilon, "FUSES_RELU": problem.fuse_relu}
            yield elementwise_step("normalize_channels.cl", [*tensors.values()], caps, macros, problem.attrs.post_ops)


class _Scratchpad:
    """Lays f32 tensors one after another."""

    def __init__(self) -> None:
        self._used = 0

    def tensor(self, name: str, dims: tuple[int, ...], tag: str) -> Tensor:
        desc = MemoryDesc(dims, "f32", tag, offset0=self._used)
        self._used += ceil_div(desc.size, SCRATCHPAD_ALIGNMENT) * SCRATCHPAD_ALIGNMENT
        return Tensor(name, desc, SCRATCHPAD)


def _statistics(src: Tensor, results: list[Tensor], scratchpad: _Scratchpad, caps: Capabilities) -> Iterator[Step]:
    """Chunks of each channel in parallel, then a merge in a fixed order, so that every run gives the same bits."""
    dims, order = src.desc.dims, src.desc.order
    positions = math.prod(dims) // dims[1]
    chunks = max(min(positions // _VALUES_PER_CHUNK, _MOST_CHUNKS_PER_UNIT * caps.compute_units), 1)
    tag = "ab" if src.is_contiguous(1, 2) else "ba"
    parts = [scratchpad.tensor(name, (chunks, dims[1]), tag) for name in ("chunk_means", "chunk_squares")]
    macros = {
        "POSITIONS": positions,
        "CHUNKS": chunks,
        "ARE_CHUNKS_INTERLEAVED": not caps.is_cpu,
        "MOVE_TO_POSITION(at, number)": unravel([Digit(axis, 1, dims[axis]) for axis in reversed(order) if axis != 1]),
    }
    headers = (header("sums.cl"), header("chunks.cl"))
    for file, inputs, outputs in (("chunk_moments.cl", [src], parts), ("merge_moments.cl", [src, *parts], results)):
        written = [replace(tensor, is_output=True) for tensor in outputs]
        grid = Grid.over(written, caps, lane_axes=(1,))
        yield Step(file, (*inputs, *written), grid, macros, headers=headers, reach=positions)
