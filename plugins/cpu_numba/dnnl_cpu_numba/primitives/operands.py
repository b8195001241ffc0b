"""The layouts in which a GEMM reads its operands, and the reorders from other layouts into them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.gemm_schedule import panel_width
from dnnl_cpu_numba.kernels.gemm_words import ToWords
from dnnl_cpu_numba.kernels.multipliers import Multiplier
from dnnl_cpu_numba.kernels.tiling import ceil_div
from dnnl_cpu_numba.primitives.recipe import Recipe, is_plain
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import Block, Tag

# Beyond these sizes a strided operand's cache lines evict each other, so a copy pays off if it is used often enough.
_MOST_STRIDED_DEPTH = 16
_MOST_WEIGHTS_ROW = 256
LEAST_USES_OF_A_COPY = 32


def panels(isa: Isa, multiplier: Multiplier, dims: Sequence[int], *, k: int, n: int) -> Tag:
    """Return the layout of packed weights, in the order that a tile reads. Under a vector of f32 is not padded."""
    batch, taps = range(min(k, n)), range(max(k, n) + 1, len(dims))
    if dims[n] < (isa.lanes if multiplier.terms == 1 else 1):
        return Tag((*batch, *taps, k, n))
    blocks = (Block(multiplier.granule, k), Block(panel_width(isa, dims[n], multiplier), n), Block(multiplier.terms, k))
    return Tag((*batch, n, *taps, k), tuple(block for block in blocks if block.size > 1))


def readable_weights(recipe: Recipe, weights: TensorRef, multiplier: Multiplier, uses: int) -> TensorRef:
    """Return [..., k, n] weights that tiles can read, copied if need be. Tiles widen 8-bit integers themselves."""
    if are_readable(recipe.machine.isa, weights, multiplier, uses):
        return weights
    desc, rank = weights.desc, weights.desc.ndims
    layout = panels(recipe.machine.isa, multiplier, desc.dims, k=rank - 2, n=rank - 1)
    return recipe.copy(weights, layout, "f32" if desc.dtype.is_float and multiplier.terms == 1 else desc.dtype)


def are_readable(isa: Isa, weights: TensorRef, multiplier: Multiplier, uses: int) -> bool:
    """Whether tiles can read [..., k, n] weights in place."""
    desc, rank = weights.desc, weights.desc.ndims
    layout = panels(isa, multiplier, desc.dims, k=rank - 2, n=rank - 1)
    if multiplier.terms > 1:
        return _has_whole_panels(desc, layout)
    if desc.inner_blocks:
        is_ready = desc.inner_blocks == layout.blocks
    else:
        is_spread = weights.strides[-2] > _MOST_WEIGHTS_ROW and uses >= LEAST_USES_OF_A_COPY
        is_ready = (desc.strides[-1] == 1 or desc.dims[-1] == 1) and not is_spread
    return is_ready and (desc.dtype == "f32" or not desc.dtype.is_float)


def readable_src(
    recipe: Recipe, src: TensorRef, multiplier: Multiplier, *, k: int, uses: int, layout: str
) -> TensorRef:
    if multiplier.terms > 1:
        is_ready = is_plain(src) and (src.strides[k] == 1 or src.desc.dims[k] == 1)
        return src if is_ready else recipe.copy(src, layout, src.desc.dtype)
    is_spread = src.strides[k] not in (0, 1) and src.desc.dims[k] > _MOST_STRIDED_DEPTH and uses >= LEAST_USES_OF_A_COPY
    dtype = "f32" if src.desc.dtype.is_float else "s32"
    return src if is_plain(src) and src.desc.dtype == dtype and not is_spread else recipe.copy(src, layout, dtype)


def words_of(recipe: Recipe, src: TensorRef, multiplier: Multiplier) -> TensorRef:
    steps = ceil_div(src.desc.dims[-1], multiplier.terms)
    words = recipe.temporary(MemoryDesc((*src.desc.dims[:-1], steps), "s32"), (*src.sized_dims[:-1], steps))
    recipe.passes.append(ToWords(src, words, multiplier))
    return words


def _has_whole_panels(desc: MemoryDesc, layout: Tag) -> bool:
    """Whether the weights are whole panels. A view may end inside a block, where the rest is not zero padding."""
    if desc.inner_blocks != layout.blocks or desc.padded_dims != MemoryDesc(desc.dims, desc.dtype, layout).padded_dims:
        return False
    return desc.outer_dims[-2] == 1 or desc.strides[-2] == math.prod(block.size for block in layout.blocks)
