"""The parts that all tensor-core kernels share.

A sheet is a tile of an operand in local memory. It consists of panels whose rows have 128 bytes, and it is filled in
pieces of 16 bytes. The depth of a product is K, and its lines are the rows of src or the columns of the weights.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.extents import Extent, ceil_div, estimate, index_of
from dnnl_ocl.codegen.grid import Grid, group_size_for
from dnnl_ocl.codegen.step import JobTraits, Step, defines, header
from dnnl_ocl.codegen.tensors import Access, Scratchpad, Tensor
from dnnl_ocl.primitives.gemm import Gemm
from dnnl_ocl.primitives.lines import WeightLines
from dnnl_ocl.tensor_cores import ptx
from dnnl_runtime import DataType, MemoryDesc
from dnnl_runtime.plugin import Block, Tag, formula, require

LANES = 8
WARP_COLUMNS = 32
"""A warp stores its sums in multiples of so many columns."""
PANEL_BYTES = 128
REGISTERS = 1 << 16
"""The registers of a compute unit."""
ALIGNMENT = 1024
"""The alignment of a sheet in local memory. One further word beside the sheets can cost this many bytes."""
JOB_BYTES = 160 << 10
"""The room for the sheets of a job of the resident kernel. The rest of the local memory remains a cache."""
_PIECE_BYTES = 16
_RESERVED_BYTES = 1024
"""The local memory that the hardware takes for each work-group."""


class Sheet(NamedTuple):
    """A tile of an operand, with `lines` rows of the left operand or columns of the right one, and `depth` terms."""

    tensor: Tensor
    lines: int
    depth: int
    along_depth: bool
    is_read_again: bool = False
    """Whether the work-group comes back for the same bytes, so that they are worth a place in its cache."""
    levels: WeightLines | None = None
    """Set if the sheet is dequantized from integer weights. `tensor` then only describes the sheet's contents."""
    is_view: bool = False
    """Whether another sheet's copies fill it."""
    padding: tuple[Tensor, ...] = ()
    """The zero point, if the pieces that lie outside the tensor must hold that byte instead of zeros."""

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return self.levels.tensors if self.levels else (self.tensor,)

    @property
    def dtype(self) -> DataType:
        return self.tensor.desc.dtype

    @property
    def rows(self) -> int:
        return self.lines if self.along_depth else self.depth

    @property
    def panels(self) -> int:
        return ceil_div(self.dtype.nbytes(self.depth if self.along_depth else self.lines), PANEL_BYTES)

    @property
    def nbytes(self) -> int:
        return self.rows * self.panels * PANEL_BYTES

    def padded_k(self, gemm: Gemm) -> Extent:
        """Return the number of terms of one tap, rounded up to whole pieces if there are several taps."""
        piece = piece_of(self.dtype)
        return gemm.k if gemm.taps == 1 else ceil_div(estimate(gemm.k), piece) * piece

    def steps_through(self, gemm: Gemm) -> int:
        return ceil_div(gemm.taps * estimate(self.padded_k(gemm)), self.depth)

    def turned(self) -> Sheet:
        """Return a transposed view of a sheet that runs along the depth, for a product that sums over its lines."""
        lines = self.panels * PANEL_BYTES // self.dtype.nbytes(1)
        tensor = replace(self.tensor, name=f"turned_{self.tensor.name}")
        return Sheet(tensor, lines, self.lines, along_depth=False, is_view=True)

    def source(self) -> str:
        is_copied = not (self.levels or self.is_view)
        flags = {"along_depth": self.along_depth, "is_read_again": self.is_read_again, "is_copied": is_copied}
        fields = {name: int(flag) for name, flag in (flags | {"has_zero_point": bool(self.padding)}).items()}
        sheet = header("sheet.cl", name=self.tensor.name, rows=self.rows, panels=self.panels, **fields)
        parts = [sheet] if is_copied else [f"typedef ushort {self.tensor.name}_t;", sheet]
        if levels := self.levels:
            parts += [defines(levels.macros), levels.source, header("levels.cl"), header("widened_sheet.cl")]
        return "\n".join(parts)


def product_source(name: str, left: Sheet | None, right: Sheet, columns: int, caps: Capabilities) -> str:
    """Return functions that multiply into a warp's sums, `columns` wide. If `left` is None, it is in registers."""
    slices, types = ceil_div(right.dtype.nbytes(right.depth), ptx.SLICE_BYTES), ((left or right).dtype, right.dtype)
    fields = {
        "name": name,
        "columns": columns,
        "slices": slices,
        "left": (left or right).tensor.name,
        "right": right.tensor.name,
        "is_in_registers": int(left is None),
        "left_parameter": "const shared_t left" if left else f"uint left[STRIPS][{4 * slices}]",
    }
    if not has_wgmma(caps):
        return f"{ptx.mma(f'{name}_instruction', *types)}\n{header('mma.cl', **fields)}"
    transposes = None if left is None else not left.along_depth, not right.along_depth
    return f"{ptx.wgmma(f'{name}_instruction', *types, columns, *transposes)}\n{header('wgmma.cl', **fields)}"


def common_source(*sheets: Sheet) -> tuple[str, ...]:
    return ptx.basics(), header("warps.cl"), *(sheet.source() for sheet in sheets)


def group_macros(warps: tuple[int, int], resident: int, caps: Capabilities) -> dict[str, object]:
    return {
        "WARPS_DOWN": warps[0],
        "WARPS_ACROSS": warps[1],
        "RESIDENT": resident,
        "HAS_WGMMA": has_wgmma(caps),
        "ON_TENSOR_CORES": 1,
    }


def instruction_name(caps: Capabilities) -> str:
    return "wgmma" if has_wgmma(caps) else "mma.sync"


def require_tensor_cores(caps: Capabilities) -> None:
    if not caps.tensor_cores:
        require(not caps.tensor_core_refusal, f"the driver refuses its PTX: {caps.tensor_core_refusal}")
    require(caps.tensor_cores >= 80 and caps.int64, "it needs the tensor cores of an NVIDIA GPU, sm_80 or later")


def has_wgmma(caps: Capabilities) -> bool:
    return caps.tensor_cores >= 90


def may_be_job(caps: Capabilities) -> bool:
    """Return whether tiled kernels may run in the resident kernel, which has been tested only on Hopper."""
    return caps.resident and has_wgmma(caps)


def room_for_each(resident: int, caps: Capabilities) -> int:
    """Return the local memory of each work-group, when `resident` of them share a compute unit."""
    return (caps.tensor_core_memory + _RESERVED_BYTES) // resident - _RESERVED_BYTES


def piece_of(dtype: DataType) -> int:
    """Return the number of elements that one copy moves."""
    return _PIECE_BYTES // dtype.nbytes(1)


def lies_in_pieces(tensor: Tensor, axis: int) -> bool:
    return tensor.access(axis, piece_of(tensor.desc.dtype)) is Access.ALIGNED


class Packer:
    """Collects the kernels that repack operands into the scratchpad, where their layouts have no aligned pieces."""

    def __init__(self, caps: Capabilities) -> None:
        self._caps, self.room = caps, Scratchpad()
        self.steps: list[Step] = []

    def along(self, tensor: Tensor, axis: int) -> Tensor:
        if not lies_in_pieces(tensor, axis):
            order = (*(each for each in tensor.desc.order if each != axis), axis)
            tensor = self.gathered("pad.cl", tensor, tensor.dims, order)
        return replace(tensor, lane_axis=axis, piece=piece_of(tensor.desc.dtype))

    def gathered(
        self,
        file: str,
        src: Tensor,
        dims: tuple[Extent, ...],
        order: tuple[int, ...],
        macros: Mapping[str, object] | None = None,
        reach: formula.Int = 0,
        others: tuple[Tensor, ...] = (),
    ) -> Tensor:
        """Add a kernel that fills a temporary from `src`, in pieces along the last axis of `order`; return that."""
        dtype, axis = src.desc.dtype, order[-1]
        piece, extents = piece_of(dtype), list(map(index_of, dims))
        if all(isinstance(extent, int) for extent in extents):
            packed = self.room.take(
                src.name, MemoryDesc([*map(estimate, dims)], dtype, Tag(order, (Block(piece, axis),)))
            )
        else:
            require(isinstance(dims[axis], int), f"the rows of {src.argument} may not be whole 16-byte pieces")
            extents[axis] = formula.ceil_div(extents[axis], piece) * piece
            packed = replace(self.room.dense(src.name, extents, dtype, order), may_broadcast=src.may_broadcast)
        grid = Grid.of_tiles(dims, [(axis, piece), *((each, 1) for each in reversed(order[:-1]))], group_size=1)
        grid = replace(grid, group_size=group_size_for(grid.points, self._caps), lanes=piece, lane_axis=axis)
        tensors = replace(src, name="src"), *others, replace(packed, name="dst", is_output=True)
        self.steps.append(Step(file, tensors, grid, macros or {}, reach=reach, traits=JobTraits(effort=1)))
        return packed
