"""Eltwise, binary, PReLU, sum, reorder and reduction."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Unpack, cast

from dnnl_runtime import post
from dnnl_runtime.api.descriptors.common import (
    backward_of,
    describe,
    descriptor,
    forward,
    inferred,
    sources,
)
from dnnl_runtime.api.descriptors.options import Options
from dnnl_runtime.api.engine import Engine, EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.errors import InvalidArguments, check, choose
from dnnl_runtime.layout import MemoryDesc, SparseDesc
from dnnl_runtime.problems import (
    Binary,
    Eltwise,
    EltwiseBackward,
    Prelu,
    PreluBackward,
    Reduction,
    Reorder,
    Select,
    SparseReorder,
    Sum,
)
from dnnl_runtime.problems.algorithms import as_f64, binary_algorithm, uses_dst
from dnnl_runtime.problems.reduction import REDUCTION_ALGORITHMS
from dnnl_runtime.problems.shapes import broadcast


@descriptor
def eltwise_forward(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    algorithm: str,
    alpha: float | None = None,
    beta: float | None = None,
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe an elementwise function. alpha and beta default to its usual form, such as alpha=1 for "elu"."""
    problem = Eltwise(
        src=src,
        dst=dst or inferred(src.dims, src.dtype),
        function=post.eltwise(algorithm, alpha, beta),
        use_dst=uses_dst(algorithm),
        prop_kind=forward(prop_kind),
    )
    return describe(problem, engine, options)


@backward_of(Eltwise)
def eltwise_backward(
    engine: EngineLike,
    diff_src: MemoryDesc,
    diff_dst: MemoryDesc,
    src: MemoryDesc | None = None,
    dst: MemoryDesc | None = None,
    *,
    algorithm: str,
    alpha: float | None = None,
    beta: float | None = None,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe an eltwise gradient. It reads src, or dst if the algorithm's name ends in "_use_dst_for_bwd"."""
    use_dst = uses_dst(algorithm)
    check(dst if use_dst else src, f"the backward pass of {algorithm} needs {'dst' if use_dst else 'src'}")
    problem = EltwiseBackward(
        src=None if use_dst else src,
        dst=dst if use_dst else None,
        diff_dst=diff_dst,
        diff_src=diff_src,
        function=post.eltwise(algorithm, alpha, beta),
        use_dst=use_dst,
    )
    return describe(problem, engine, options)


@descriptor
def binary(
    engine: EngineLike,
    src0: MemoryDesc,
    src1: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    src2: MemoryDesc | None = None,
    algorithm: str,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe an elementwise operation on two tensors. The sources need equal ranks, and each may broadcast.

    The algorithm "select" also takes the condition src2. It gives src0 where src2 is not 0, and src1 elsewhere.
    """
    if str(algorithm).strip().lower().removeprefix("binary_") == "select":
        if src2 is None:
            raise InvalidArguments("select needs its condition, src2")
        dst = dst or inferred(Select.dst_dims(src0, src1, src2), src0.dtype)
        return describe(Select(src0=src0, src1=src1, src2=src2, dst=dst), engine, options)
    check(src2 is None, f"only select takes src2, not {algorithm}")
    dst = dst or inferred(broadcast("src0 and src1,", src0.dims, src1.dims), src0.dtype)
    algorithm = binary_algorithm(algorithm, or_bitwise=True)
    return describe(Binary(src0=src0, src1=src1, dst=dst, algorithm=algorithm), engine, options)


@descriptor
def prelu_forward(
    engine: EngineLike,
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a PReLU: dst is src where src is positive, and weights * src elsewhere.

    The weights have the rank of src, and broadcast to it.
    """
    dst = dst or inferred(src.dims, src.dtype)
    return describe(Prelu(src=src, weights=weights, dst=dst, prop_kind=forward(prop_kind)), engine, options)


@backward_of(Prelu)
def prelu_backward(
    engine: EngineLike,
    src: MemoryDesc,
    weights: MemoryDesc,
    diff_src: MemoryDesc,
    diff_weights: MemoryDesc,
    diff_dst: MemoryDesc,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe the gradients for src and the slopes. `hint`, the forward descriptor, supplies what is omitted."""
    problem = PreluBackward(src=src, weights=weights, diff_dst=diff_dst, diff_src=diff_src, diff_weights=diff_weights)
    return describe(problem, engine, options)


@descriptor
def sum(engine: EngineLike, srcs: Sequence[MemoryDesc], dst: MemoryDesc | None = None, **options: Any) -> PrimitiveDesc:
    """Describe the sum of `scales[i] * srcs[i]`. Here `scales` is a list of numbers, which default to 1."""
    srcs, scales = sources(srcs), options.pop("scales", None)
    check(isinstance(scales, Iterable | None), f"scales is {scales!r}, expected a number for each source")
    factors = (1.0,) * len(srcs) if scales is None else tuple(as_f64("a scale", scale) for scale in scales)
    problem = Sum(srcs=srcs, dst=dst or inferred(srcs[0].dims, srcs[0].dtype), factors=factors)
    return describe(problem, engine, cast(Options, options))


@descriptor
def reduction(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc,
    *,
    algorithm: str,
    p: float = 2.0,
    epsilon: float = 0.0,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a reduction over the axes on which dst has size 1. `p` and `epsilon` apply only to the norms."""
    algorithm = choose("algorithm", algorithm, REDUCTION_ALGORITHMS, "reduction_")
    axes, p, epsilon = Reduction.axes_between(src, dst), as_f64("p", p), as_f64("epsilon", epsilon)
    problem = Reduction(src=src, dst=dst, axes=axes, algorithm=algorithm, p=p, epsilon=epsilon)
    return describe(problem, engine, options)


@descriptor
def reorder(
    engine: EngineLike,
    src: MemoryDesc | SparseDesc,
    dst: MemoryDesc | SparseDesc,
    *,
    dst_engine: EngineLike | None = None,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a copy into another layout or data type, and from `engine` to `dst_engine` if that is given.

    A reorder between two engines runs on the engine of dst, or on that of src if dst is on the CPU. `pd.engine` says
    which.
    """
    source, target = Engine.of(engine), Engine.of(dst_engine or engine)
    if isinstance(src, SparseDesc) or isinstance(dst, SparseDesc):
        check(source is target, "a sparse matrix crosses engines through SparseMemory.to")
        return describe(SparseReorder(src=src, dst=dst), source, options)
    problem = Reorder(src=src, dst=dst)
    if source is target:
        return describe(problem, source, options)
    check(src.dtype.bits >= 8 <= dst.dtype.bits, "4-bit types cross engines through Memory.numpy and Memory.write")
    if target.is_host:
        return describe(problem, source, options, ("dst", target))
    return describe(problem, target, options, ("src", source))
