"""Eltwise, binary and reorder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from dnnl_ocl.capabilities import Capabilities
from dnnl_ocl.codegen.epilogue import eltwise_call
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import Step
from dnnl_ocl.codegen.tensors import Tensor, fuse_axes
from dnnl_ocl.implementation import TYPES_WITHIN_F32, OclImplementation, require_types
from dnnl_runtime.plugin import Binary, Eltwise, PostOp, Reorder, require


def elementwise_step(
    file: str,
    tensors: Sequence[Tensor],
    caps: Capabilities,
    macros: Mapping[str, object] | None = None,
    post_ops: tuple[PostOp, ...] | None = None,
) -> Step:
    """A kernel that does not care which axis is which, so they may be fused."""
    fused = fuse_axes(tensors)
    return Step(file, fused, Grid.over(fused, caps), macros or {}, post_ops)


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
        macros = {"OPERATION": f"binary_{problem.algorithm}"}
        yield elementwise_step("binary.cl", Tensor.all_of(problem.arguments), caps, macros, problem.attrs.post_ops)


class OclReorder(OclImplementation[Reorder]):
    name = "ocl:reorder"
    family = Reorder

    def resolve(self, problem: Reorder, caps: Capabilities) -> Reorder:
        dtype = problem.src.dtype
        if _keeps_bits(problem):
            require(dtype.bits >= 8, f"{dtype} elements share bytes")
            require(dtype.bits < 64 or caps.int64, f"{dtype} needs 64-bit integers, which the device lacks")
        elif problem.attrs.post_ops or (dtype, problem.dst.dtype) == ("s32", "bf16"):
            require_types(problem)  # On its way through f32, s32 would be rounded twice.
        else:
            require_types(problem, (*TYPES_WITHIN_F32, "s32"))
        return problem.resolve()

    def steps(self, problem: Reorder, caps: Capabilities) -> Iterator[Step]:
        tensors = Tensor.all_of(problem.arguments)
        if _keeps_bits(problem):
            yield elementwise_step("copy.cl", tensors, caps)
        else:
            yield elementwise_step("convert.cl", tensors, caps, post_ops=problem.attrs.post_ops)


def _keeps_bits(problem: Reorder) -> bool:
    return problem.src.dtype == problem.dst.dtype and not problem.attrs.post_ops
