"""One group of a grouped matmul as a plain matmul with runtime rows, and the offsets of its arguments."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from dnnl_runtime.dispatch import require
from dnnl_runtime.layout import RUNTIME_DIM, Block, MemoryDesc, Tag
from dnnl_runtime.problems import GroupedMatmul, Matmul, Quant, scales_argument, zero_points_argument

_PARAMETERS = {"scales": scales_argument, "zero_points": zero_points_argument}


class Advance(NamedTuple):
    """An argument's offset for one group, in elements, is group * by_group + first row * by_row."""

    by_group: int = 0
    by_row: int = 0


def matmul_of_a_group(problem: GroupedMatmul) -> Matmul:
    """Return the matmul of one group. The layouts of the weights, scales and zero points may still be `any`."""
    require(problem.cuts_rows, "is for groups of rows")
    descs = problem.resolve().arguments
    for name, desc in descs.items():
        known = (*desc.dims[1:], *desc.strides)
        require(RUNTIME_DIM not in known, f"{name} has runtime strides, or runtime dims besides the rows")

    def own(name: str) -> MemoryDesc:
        desc = descs[name]
        if desc.ndims == 3:
            return _first_matrix(name, desc)
        require(not desc.inner_blocks, f"{name} has blocks")
        has_rows = name in ("src", "dst") or (name != "bias" and desc.dims[0] != 1)
        return MemoryDesc((RUNTIME_DIM if has_rows else 1, desc.dims[1]), desc.dtype, strides=desc.strides)

    def own_quant(argument: str, name: str, quant: Quant) -> Quant:
        rank = descs[name].ndims
        require(quant.blocks(rank)[0] <= 1, f"{argument} are shared by several rows or groups, but not by all")
        if rank == 2:
            require(quant.tag in (None, "any"), f"{argument} have a layout of their own")
            return replace(quant, tag=None)
        tag = quant.tag if quant.tag in (None, "any") else _first_matrix(argument, descs[argument]).tag
        require(tag or not quant.tag, f"the groups of {argument} are interleaved")
        return replace(quant, mask=quant.mask >> 1, groups=quant.groups[-2:], tag=tag)

    attrs = problem.attrs.with_operands({name: own(name) for name in problem.attrs.operands})
    quants = {
        key: tuple((name, own_quant(argument(name), name, quant)) for name, quant in getattr(attrs, key))
        for key, argument in _PARAMETERS.items()
    }
    weights = problem.weights
    return Matmul(
        src=own("src"),
        weights=MemoryDesc(weights.dims[1:], weights.dtype, "any") if weights.is_any else own("weights"),
        bias=own("bias") if problem.bias else None,
        dst=own("dst"),
        attrs=replace(attrs, scales=quants["scales"], zero_points=quants["zero_points"], precomputed_reductions=()),
    )


def laid_out_for(problem: GroupedMatmul, matmul: Matmul) -> GroupedMatmul:
    """Resolve `any` in the weights and their scales and zero points to a stack of matrices in the matmul's layout."""
    names = ["weights", *(argument("weights") for argument in _PARAMETERS.values())]
    own = {name: matmul.arguments[name] for name in names if name in matmul.arguments}
    tags = {
        name: Tag((0, *(axis + 1 for axis in desc.order)), tuple(Block(n, axis + 1) for n, axis in desc.inner_blocks))
        for name, desc in own.items()
    }
    return problem.resolve(**tags)


def advances(problem: GroupedMatmul, matmul: Matmul) -> dict[str, Advance]:
    """Return the `Advance` of each argument of the matmul."""

    def advance(name: str) -> Advance:
        desc = problem.arguments[name]
        stride = desc.strides[0] * (desc.dims[0] != 1)
        return Advance(by_row=stride) if matmul.arguments[name].is_runtime else Advance(by_group=stride)

    return {name: advance(name) for name in matmul.arguments}


def _first_matrix(name: str, desc: MemoryDesc) -> MemoryDesc:
    require(not desc.is_runtime, f"{name} has a runtime number of groups")
    require(desc.block_dims[0] == 1, f"{name} has blocks of groups")
    return desc.submemory((1, *desc.dims[1:]), (0, 0, 0)).reshape(desc.dims[1:])
