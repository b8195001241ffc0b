"""Scales and zero points that can be applied after a product's sums are complete, as part of its epilogue."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias, TypeVar, cast

from dnnl_cpu_numba.ir.conversions import STORED_AS
from dnnl_cpu_numba.kernels.epilogue import Epilogue, Operation
from dnnl_cpu_numba.kernels.multipliers import INT8
from dnnl_cpu_numba.primitives.images import in_3d
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import (
    Convolution,
    Deconvolution,
    Feature,
    InnerProduct,
    Matmul,
    SumOp,
    require,
    scales_argument,
    zero_points_argument,
)

AnyProduct: TypeAlias = Convolution | Deconvolution | InnerProduct | Matmul
P = TypeVar("P", bound=AnyProduct)
QUANTIZATION_FEATURES = (Feature.SCALES, Feature.ZERO_POINTS, Feature.QUANTIZED_SUM_POST_OP)
_LARGEST_INT8_PRODUCT = 255 * 128


class Quantization(NamedTuple):
    before: tuple[Operation, ...]
    """The scales of src and weights, which are applied before the bias."""
    after: tuple[Operation, ...]
    """The scale and zero point of dst, which are applied after the post-ops."""
    zero_point: TensorRef | None
    """The zero point of src."""
    requantizes: bool
    """Whether src and dst have 8 bits, and both src and the weights have scales."""

    @staticmethod
    def of(problem: AnyProduct) -> Quantization:
        """Build the operations. Operands broadcast to a matmul's dst, or else to a dst with three spatial axes."""

        def given(
            algorithm: str, argument: Callable[[str], str], name: str, inverts: bool = False
        ) -> tuple[Operation, ...]:
            if not (desc := problem.arguments.get(argument(name))):
                return ()
            values = TensorRef(argument(name), desc)
            seen = values if isinstance(problem, Matmul) else _beside_image(values, name)
            return (Operation.binary(algorithm, seen, inverts=inverts),)

        # Dividing would take as long as the products. For an 8-bit dst, the rounding of an inverse is negligible.
        inverts = problem.dst.dtype in INT8
        zero_point = zero_points_argument("src")
        scales = given("mul", scales_argument, "src") + given("mul", scales_argument, "weights")
        return Quantization(
            before=scales,
            after=given("mul" if inverts else "div", scales_argument, "dst", inverts)
            + given("add", zero_points_argument, "dst"),
            zero_point=TensorRef(zero_point, problem.arguments[zero_point])
            if zero_point in problem.arguments
            else None,
            requantizes=inverts and problem.src.dtype in INT8 and len(scales) == 2,
        )

    def around(self, epilogue: Epilogue) -> Epilogue:
        return Epilogue(epilogue.dst, (*self.before, *epilogue.operations, *self.after), self.requantizes)


def unquantized(problem: P) -> P:
    bare = replace(problem.attrs, scales=(), zero_points=(), precomputed_reductions=())
    return problem if bare == problem.attrs else cast(P, problem.replace(attrs=bare))


def check_product(problem: AnyProduct, *, exact_below: int) -> None:
    """Decline unsupported types and attributes, and integer sums that could reach `exact_below`."""
    sums = [("a sum post-op", op.dtype) for op in problem.attrs.post_ops if isinstance(op, SumOp) and op.dtype]
    for name, dtype in (*((name, desc.dtype) for name, desc in problem.arguments.items()), *sums):
        require(dtype in STORED_AS, f"{name} is {dtype}, not one of {', '.join(STORED_AS)}")
    _check_attributes(problem)
    src, weights, bias = problem.src.dtype, problem.weights.dtype, problem.bias
    if src.is_float and weights.is_float:
        return
    require(src in INT8 and weights == "s8", f"has no {src} times {weights}")
    terms = problem.k if isinstance(problem, Matmul) else problem.weights.size // max(problem.dst.dims[1], 1)
    require(terms * _LARGEST_INT8_PRODUCT < exact_below, f"sums of {terms} terms could overflow")
    attrs = problem.attrs
    if problem.keeps_integers:
        require(not (bias or attrs.post_ops or attrs.zero_point("dst")), "its epilogue would round integers to f32")
        zero_point = attrs.zero_point("src")
        is_near = not zero_point or zero_point.dtype == src
        require(is_near or exact_below > 2**24, "it sums in f32, which a large zero point would make inexact")


def _check_attributes(problem: AnyProduct) -> None:
    attrs, descs = problem.attrs, problem.arguments
    for argument, quants in ((scales_argument, attrs.scales), (zero_points_argument, attrs.zero_points)):
        for name, quant in quants:
            counts = descs[argument(name)].dims
            is_grouped = any(size > 1 and n != 1 for size, n in zip(quant.blocks(len(counts)), counts, strict=True))
            require(not is_grouped, f"{argument(name)} has groups")
    require(not attrs.zero_point("weights"), "the weights have zero points")
    if zero_point := descs.get(zero_points_argument("src")):
        require(zero_point.size == 1 and not zero_point.dtype.is_float, "src needs a single, integer zero point")
    for name in ("src", "weights"):
        if scales := descs.get(scales_argument(name)):
            require(_can_wait(problem, name, scales), f"the scales of {name} cannot wait for the sums")


def _can_wait(problem: AnyProduct, name: str, scales: MemoryDesc) -> bool:
    if isinstance(problem, Matmul):
        return scales.dims[-1 if name == "src" else -2] == 1
    outer = 1 + (name == "weights" and isinstance(problem, Convolution) and problem.has_group_axis)
    return scales.size == 1 or scales.dims == (*problem.tensors[name].dims[:outer], *[1] * (scales.ndims - outer))


def _beside_image(values: TensorRef, name: str) -> TensorRef:
    return values.seen_as(lambda desc: desc.reshape((1, desc.size, 1, 1, 1))) if name == "weights" else in_3d(values)
