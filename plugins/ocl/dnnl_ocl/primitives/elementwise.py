"""Eltwise, binary and reorder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.epilogue import function_source, vector
from dnnl_ocl.codegen.extents import estimate
from dnnl_ocl.codegen.formula_values import eltwise_call
from dnnl_ocl.codegen.grid import Grid, running_axis
from dnnl_ocl.codegen.step import JobTraits, Step
from dnnl_ocl.codegen.tensors import Tensor, fuse_axes
from dnnl_ocl.implementation import TYPES_WITHIN_F32, OclImplementation, require_types
from dnnl_runtime.plugin import Binary, BinaryOp, Eltwise, PostOp, Reorder, post_op_formula, require

_SIDE = 64
_SQUARE_GROUP = 256


def elementwise_step(
    file: str,
    tensors: Sequence[Tensor],
    caps: Capabilities,
    macros: Mapping[str, object] | None = None,
    post_ops: tuple[PostOp, ...] | None = None,
) -> Step:
    """Return the step of an elementwise kernel. Such a kernel treats all axes alike, so adjacent ones are fused."""
    fused = fuse_axes(tensors)
    return Step(file, fused, Grid.over(fused, caps), macros or {}, post_ops, traits=JobTraits(effort=1))


class OclEltwise(OclImplementation[Eltwise]):
    name = "ocl:eltwise"
    family = Eltwise

    def steps(self, problem: Eltwise, caps: Capabilities) -> Iterator[Step]:
        macros = {"FUNCTION_OF_X": eltwise_call(problem.function)}
        yield elementwise_step("eltwise.cl", Tensor.all_of(problem.arguments), caps, macros, problem.attrs.post_ops)


class OclBinary(OclImplementation[Binary]):
    name = "ocl:binary"
    family = Binary

    def steps(self, problem: Binary, caps: Capabilities) -> Iterator[Step]:
        require(not problem.divides_integers, "it divides in floats, which differ from integers for a divisor of 0")
        step = elementwise_step("binary.cl", Tensor.all_of(problem.arguments), caps, post_ops=problem.attrs.post_ops)
        result = post_op_formula([BinaryOp(problem.algorithm, problem.src1)], vector("x"), [[vector("y")]])
        yield replace(step, headers=(function_source("floatv combine(floatv x, floatv y)", result, step.grid.lanes),))


class OclReorder(OclImplementation[Reorder]):
    name = "ocl:reorder"
    family = Reorder

    def resolve(self, problem: Reorder, caps: Capabilities) -> Reorder:
        dtype = problem.src.dtype
        if _keeps_bits(problem):
            require(dtype.bits >= 8, f"{dtype} elements share bytes")
            require(dtype.bits < 64 or caps.int64, f"{dtype} needs 64-bit integers, which the device lacks")
        elif problem.attrs.post_ops or (dtype, problem.dst.dtype) == ("s32", "bf16"):
            require_types(problem)  # Converting s32 to bf16 through f32 would round twice.
        else:
            require_types(problem, (*TYPES_WITHIN_F32, "s32"))
        return problem.resolve()

    def steps(self, problem: Reorder, caps: Capabilities) -> Iterator[Step]:
        tensors = Tensor.all_of(problem.arguments)
        if step := _transposition(fuse_axes(tensors), None if _keeps_bits(problem) else problem.attrs.post_ops, caps):
            yield step
        elif _keeps_bits(problem):
            yield elementwise_step("copy.cl", tensors, caps)
        else:
            yield elementwise_step("convert.cl", tensors, caps, post_ops=problem.attrs.post_ops)


def _transposition(tensors: Sequence[Tensor], post_ops: tuple[PostOp, ...] | None, caps: Capabilities) -> Step | None:
    """Return a step that transposes square tiles in local memory, or None if that does not suit the reorder.

    It suits when src and dst are contiguous along different axes, and both axes fill at least half a tile.
    """
    src, *others, dst = tensors
    read, write = running_axis(src), running_axis(dst)
    if caps.is_cpu or read is None or write is None or read == write:
        return None
    fits = caps.work_group_size >= _SQUARE_GROUP and caps.local_memory >= src.desc.dtype.nbytes(_SIDE * (_SIDE + 4))
    if not fits or min(estimate(dst.dims[read]), estimate(dst.dims[write])) < _SIDE // 2:
        return None
    rest = [(axis, 1) for axis in reversed(dst.desc.order) if axis not in (read, write)]
    grid = Grid.of_tiles(dst.dims, [(write, _SIDE), (read, _SIDE), *rest], _SQUARE_GROUP)
    lanes = min(caps.lanes(tensor.desc.dtype) for tensor in tensors)
    axes = {"READ_AXIS": read, "READ_END": dst.dims[read], "WRITE_AXIS": write, "WRITE_END": dst.dims[write]}
    return Step(
        "transpose.cl",
        (replace(src, lane_axis=read), *others, dst),
        replace(grid, lanes=lanes, lane_axis=write, team=_SQUARE_GROUP, cooperates=True),
        {"SIDE": _SIDE, "KEEPS_BITS": post_ops is None, **axes},
        post_ops,
    )


def _keeps_bits(problem: Reorder) -> bool:
    return problem.src.dtype == problem.dst.dtype and not problem.attrs.post_ops
