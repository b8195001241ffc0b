"""Finds lookup tables that are also the weights of a product, as with tied embeddings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from dnnl_runtime.graph.program.instructions import Instruction, PrimitiveCall
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import Layout, reshaped


def packed_copy(
    instructions: Sequence[Instruction], copies: Mapping[tuple[BufferView, Layout], BufferView], table: BufferView
) -> BufferView | None:
    """Return a view of a constant table within the packed copy that a matmul reads, or None if there is none."""
    if not table.is_constant or table.ndims != 2:
        return None
    for (source, _), packed in copies.items():
        is_alike = source.buffer is table.buffer and source.is_static and packed.dtype == table.dtype
        if is_alike and _is_multiplied(instructions, packed) and (own := _matrix(source)) and (new := _matrix(packed)):
            for order in ((0, 1), (1, 0)):
                if own.transposed(order) == table:
                    return new.transposed(order)
    return None


def is_stand_in(new: Instruction, old: Instruction) -> bool:
    """Whether the new instruction writes the same layouts as the old one, with the same implementation."""
    layouts = [{name: value.layout for name, value in each.writes.items()} for each in (new, old)]
    return layouts[0] == layouts[1] and new.step.impl == old.step.impl


def _is_multiplied(instructions: Sequence[Instruction], value: BufferView) -> bool:
    products = (each for each in instructions if isinstance(each, PrimitiveCall) and each.pd.kind == "matmul")
    return any(not each.is_constant and value in each.reads.values() for each in products)


def _matrix(value: BufferView) -> BufferView | None:
    layout = reshaped(value.layout, value.dims[-2:]) if math.prod(value.dims[:-2]) == 1 else None
    return BufferView(value.buffer, layout) if layout and layout.ndims == 2 else None
