"""The macros and the memory that a kernel needs to have Hopper's copy engine fetch its operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dnnl_ocl.capabilities import INT32_REACH, Capabilities
from dnnl_ocl.codegen.extents import Extent, Snippet, beyond_32_bits, estimate, index_of, reaches, scalars_of
from dnnl_ocl.codegen.tensors import Scratchpad, Tensor
from dnnl_ocl.tensor_cores.sheets import REGISTERS
from dnnl_runtime import DataType, MemoryDesc
from dnnl_runtime.plugin import formula

FETCHING_WARPS = 4
"""Only one work item drives the engine, but warps hand over their registers four at a time."""
_MAP_BYTES = 128
_LEAST_STRIDE = 16


def macros(rank: int, dtype: DataType, group_size: int) -> dict[str, object]:
    """Return the macros that kernels/include/copy_engine.cl needs."""
    registers = {"FETCHER_REGISTERS": _fetcher_registers(group_size), "MULTIPLIER_REGISTERS": registers_of(group_size)}
    return {"MAP_RANK": rank, "ELEMENT_BYTES": dtype.nbytes(1), **registers}


def registers_of(group_size: int) -> int:
    """Return the registers of a multiplying work item, once the fetching warps have given up theirs."""
    at_start, fetchers = REGISTERS // group_size // 8 * 8, 32 * FETCHING_WARPS
    return (at_start * group_size - fetchers * _fetcher_registers(group_size)) // (group_size - fetchers) // 8 * 8


def _fetcher_registers(group_size: int) -> int:
    """Twelve multiplying warps have fewer registers to spare than eight."""
    return 40 if group_size <= 32 * (8 + FETCHING_WARPS) else 32


def takes(dims: Sequence[Extent], strides: Sequence[Extent]) -> bool:
    """Whether the engine can read such a tensor, as far as planning knows. It has 32-bit indices and no broadcast."""
    broadcasts = any(estimate(dim) > 1 and estimate(stride) <= 0 for dim, stride in zip(dims, strides, strict=True))
    return not broadcasts and all(0 < estimate(dim) <= INT32_REACH for dim in dims)


def misfit(dims: Sequence[Extent], strides: Sequence[Extent]) -> formula.Int:
    """Return a number that is 0 where the runtime dims and strides of a tensor suit the engine too."""
    axes = [(index_of(dim), index_of(stride)) for dim, stride in zip(dims, strides, strict=True)]
    broadcasts = sum(reaches(dim, 2) * (1 - reaches(stride, 1)) for dim, stride in axes)
    return broadcasts + sum(1 - reaches(dim, 1) for dim, _ in axes) + beyond_32_bits(dim for dim, _ in axes)


def shape(dims: Sequence[Extent], strides: Sequence[Extent], dtype: DataType) -> Snippet:
    """Return the initializer of a `shape_t`, given all dims and strides with the innermost axis first."""
    in_bytes = (
        f"{dim} > 1 ? (ulong){stride} * {dtype.nbytes(1)} : {_LEAST_STRIDE}"
        for dim, stride in zip(dims[1:], strides[1:], strict=True)
    )
    return Snippet(f"{{{{{', '.join(map(str, dims))}}}, {{{', '.join(in_bytes)}}}}}", scalars_of((*dims, *strides)))


def maps(operands: int, room: Scratchpad, caps: Capabilities) -> Tensor:
    """Take scratchpad memory in which each work-group describes its operands to the engine."""
    taken = room.take("maps", MemoryDesc((caps.compute_units, operands * _MAP_BYTES), "u8"))
    return replace(taken, is_output=True, lane_axis=1)
