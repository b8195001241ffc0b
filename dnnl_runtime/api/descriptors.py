"""A function per primitive and direction, named as oneDNN's classes.

A `dst` that is left out has the inferred dims, the type of the source and the layout `any`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypedDict, Unpack

from dnnl_runtime import post
from dnnl_runtime.api.engine import Engine, EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.dispatch import Overrides
from dnnl_runtime.errors import InvalidArguments, check, choose, suggest
from dnnl_runtime.layout import RUNTIME_DIM, DataType, MemoryDesc, integer
from dnnl_runtime.problems import (
    Attributes,
    BatchNormalization,
    Binary,
    Convolution,
    Eltwise,
    InnerProduct,
    Matmul,
    Pooling,
    PostOp,
    Problem,
    Reorder,
    Softmax,
)
from dnnl_runtime.problems.algorithms import as_f32, binary_algorithm
from dnnl_runtime.problems.attributes import FPMATH_MODES
from dnnl_runtime.problems.base import FORWARD_PROP_KINDS
from dnnl_runtime.problems.convolution import CONVOLUTION_ALGORITHMS
from dnnl_runtime.problems.pooling import POOLING_ALGORITHMS
from dnnl_runtime.problems.shapes import broadcast
from dnnl_runtime.problems.softmax import SOFTMAX_ALGORITHMS
from dnnl_runtime.problems.window import Padding, PerAxis, window_axes

Parameters = ParamSpec("Parameters")


class Options(TypedDict, total=False):
    """The keywords that every descriptor function takes."""

    post_ops: Sequence[PostOp]
    fpmath: str
    deterministic: bool
    order: str | Sequence[str] | None
    skip: str | Sequence[str] | None
    strict: bool | None


def _refusing_unknown_keywords(function: Callable[Parameters, PrimitiveDesc]) -> Callable[Parameters, PrimitiveDesc]:
    """`**options` would swallow a misspelt keyword."""
    known = {*inspect.signature(function).parameters, *Options.__optional_keys__} - {"options"}

    @functools.wraps(function)
    def checked(*args: Parameters.args, **keywords: Parameters.kwargs) -> PrimitiveDesc:
        for name in keywords.keys() - known:
            raise InvalidArguments(f"unknown keyword {name!r}{suggest(name, known)}")
        return function(*args, **keywords)

    return checked


@_refusing_unknown_keywords
def convolution_forward(
    engine: EngineLike,
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc | None = None,
    bias: MemoryDesc | None = None,
    *,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: Padding = 0,
    algorithm: str = "auto",
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Weights are [oc, ic, kernel...], or [groups, oc / groups, ic / groups, kernel...]. Dilation 1 is dense.

    `padding` holds (before, after) per spatial axis; `after` may be negative by less than a stride.
    """
    _check_descs(src=src, weights=weights, optional={"dst": dst, "bias": bias})
    ranks = f"src has dims {src.dims} and weights {weights.dims}"
    check(3 <= src.ndims <= 5, f"{ranks}; src needs batch, channels and 1 to 3 spatial axes")
    check(weights.ndims - src.ndims in (0, 1), f"{ranks}; weights need the rank of src, or one more for groups")
    _check_static("convolution", src=src, weights=weights)
    check(weights.size, f"weights have dims {weights.dims}, and must not be empty")
    axes = window_axes(src.dims[2:], weights.dims[2 - src.ndims :], strides, dilations, padding)
    problem = Convolution(
        src=src,
        weights=weights,
        bias=bias,
        dst=dst or _inferred(Convolution.dst_dims(src, weights, axes), _product_type(src, weights)),
        axes=axes,
        algorithm=choose("algorithm", algorithm, CONVOLUTION_ALGORITHMS, "convolution_"),
        prop_kind=_forward(prop_kind),
        attrs=_attributes(options),
    )
    return _describe(problem, engine, options)


@_refusing_unknown_keywords
def matmul(
    engine: EngineLike,
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc | None = None,
    bias: MemoryDesc | None = None,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """[..., m, k] x [..., k, n] + bias, all at equal rank. Axes of 1 broadcast; strides express transposes."""
    _check_descs(src=src, weights=weights, optional={"dst": dst, "bias": bias})
    dst = dst or _inferred(Matmul.dst_dims(src, weights), _product_type(src, weights))
    return _describe(Matmul(src=src, weights=weights, bias=bias, dst=dst, attrs=_attributes(options)), engine, options)


@_refusing_unknown_keywords
def inner_product_forward(
    engine: EngineLike,
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc | None = None,
    bias: MemoryDesc | None = None,
    *,
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """src [mb, ic, spatial...] and weights [oc, ic, spatial...] give dst [mb, oc]."""
    _check_descs(src=src, weights=weights, optional={"dst": dst, "bias": bias})
    problem = InnerProduct(
        src=src,
        weights=weights,
        bias=bias,
        dst=dst or _inferred(InnerProduct.dst_dims(src, weights), _product_type(src, weights)),
        prop_kind=_forward(prop_kind),
        attrs=_attributes(options),
    )
    return _describe(problem, engine, options)


@_refusing_unknown_keywords
def pooling_forward(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    kernel: PerAxis,
    strides: PerAxis = 1,
    dilations: PerAxis = 1,
    padding: Padding = 0,
    algorithm: str = "max",
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """`algorithm` is "max", "avg_include_padding" or "avg_exclude_padding"; the geometry is convolution's."""
    _check_descs(src=src, optional={"dst": dst})
    check(3 <= src.ndims <= 5, f"src has dims {src.dims}, expected batch, channels and 1 to 3 spatial axes")
    _check_static("pooling", src=src)
    axes = window_axes(src.dims[2:], kernel, strides, dilations, padding)
    problem = Pooling(
        src=src,
        dst=dst or _inferred(Pooling.dst_dims(src, axes), src.dtype),
        axes=axes,
        algorithm=choose("algorithm", algorithm, POOLING_ALGORITHMS, "pooling_"),
        prop_kind=_forward(prop_kind),
        attrs=_attributes(options),
    )
    return _describe(problem, engine, options)


@_refusing_unknown_keywords
def batch_normalization_forward(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    epsilon: float = 1e-5,
    use_global_stats: bool = False,
    use_scale: bool = False,
    use_shift: bool = False,
    fuse_norm_relu: bool = False,
    fuse_norm_add_relu: bool = False,
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """The flags add the f32 arguments `mean`, `variance`, `scale` and `shift`, each [channels], and `addend`.

    The statistics are inputs with `use_global_stats`, else outputs in training, else absent.
    """
    _check_descs(src=src, optional={"dst": dst})
    check(2 <= src.ndims <= 5, f"src has dims {src.dims}, expected batch, channels and up to 3 spatial axes")
    prop_kind, per_channel = _forward(prop_kind), MemoryDesc(src.dims[1:2], "f32")
    statistics = per_channel if use_global_stats or prop_kind == "forward_training" else None
    problem = BatchNormalization(
        src=src,
        dst=dst or _inferred(src.dims, src.dtype),
        mean=statistics,
        variance=statistics,
        scale=per_channel if use_scale else None,
        shift=per_channel if use_shift else None,
        addend=src.at_offset(0) if fuse_norm_add_relu else None,
        epsilon=as_f32("epsilon", epsilon),
        use_global_stats=bool(use_global_stats),
        fuse_relu=bool(fuse_norm_relu or fuse_norm_add_relu),
        prop_kind=prop_kind,
        attrs=_attributes(options),
    )
    return _describe(problem, engine, options)


@_refusing_unknown_keywords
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
    """Left out, alpha and beta give the usual function of that name."""
    _check_descs(src=src, optional={"dst": dst})
    problem = Eltwise(
        src=src,
        dst=dst or _inferred(src.dims, src.dtype),
        function=post.eltwise(algorithm, alpha, beta),
        prop_kind=_forward(prop_kind),
        attrs=_attributes(options),
    )
    return _describe(problem, engine, options)


@_refusing_unknown_keywords
def binary(
    engine: EngineLike,
    src0: MemoryDesc,
    src1: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    algorithm: str,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """The sources have equal ranks, and either may broadcast."""
    _check_descs(src0=src0, src1=src1, optional={"dst": dst})
    dst = dst or _inferred(broadcast("src0 and src1,", src0.dims, src1.dims), src0.dtype)
    problem = Binary(src0=src0, src1=src1, dst=dst, algorithm=binary_algorithm(algorithm), attrs=_attributes(options))
    return _describe(problem, engine, options)


@_refusing_unknown_keywords
def softmax_forward(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    axis: int,
    algorithm: str = "accurate",
    inf_as_zero: bool = False,
    prop_kind: str = "forward_inference",
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """`algorithm` is "accurate" or "log". With `inf_as_zero`, a row of nothing but -inf gives zeros."""
    _check_descs(src=src, optional={"dst": dst})
    axis = integer("axis", axis)
    problem = Softmax(
        src=src,
        dst=dst or _inferred(src.dims, src.dtype),
        axis=axis + src.ndims if -src.ndims <= axis < 0 else axis,
        algorithm=choose("algorithm", algorithm, SOFTMAX_ALGORITHMS, "softmax_"),
        inf_as_zero=bool(inf_as_zero),
        prop_kind=_forward(prop_kind),
        attrs=_attributes(options),
    )
    return _describe(problem, engine, options)


@_refusing_unknown_keywords
def reorder(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc,
    *,
    dst_engine: EngineLike | None = None,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """A copy into another layout or type, and from `engine` to `dst_engine` if that is given.

    Between two engines it runs on `pd.engine`: that of dst, or that of src when dst is on the CPU.
    """
    _check_descs(src=src, dst=dst, optional={})
    problem = Reorder(src=src, dst=dst, attrs=_attributes(options))
    source, target = Engine.of(engine), Engine.of(dst_engine or engine)
    if source is target:
        return _describe(problem, source, options)
    check(src.dtype.bits >= 8 <= dst.dtype.bits, "4-bit types cross engines through Memory.numpy and Memory.write")
    if target.is_host:
        return _describe(problem, source, options, ("dst", target))
    return _describe(problem, target, options, ("src", source))


def _describe(problem: Problem, engine: EngineLike, options: Options, *foreign: tuple[str, Engine]) -> PrimitiveDesc:
    overrides = Overrides.of(options.get("order"), options.get("skip"), options.get("strict"))
    return PrimitiveDesc._select(problem, Engine.of(engine), overrides.in_effect(), foreign)


def _attributes(options: Options) -> Attributes:
    post_ops = options.get("post_ops") or ()
    check(isinstance(post_ops, Iterable), f"post_ops is {post_ops!r}, expected a list of results of dnnl.post.*")
    return Attributes(
        post_ops=tuple(post_ops),
        fpmath=choose("fpmath", options.get("fpmath", "strict"), FPMATH_MODES),
        deterministic=bool(options.get("deterministic")),
    )


def _check_descs(optional: dict[str, Any], **required: Any) -> None:
    for name, desc in (required | {name: desc for name, desc in optional.items() if desc is not None}).items():
        if not isinstance(desc, MemoryDesc):
            raise InvalidArguments(f"{name} is a {type(desc).__name__}, expected a MemoryDesc")


def _check_static(kind: str, **descs: MemoryDesc) -> None:
    for name, desc in descs.items():
        if desc.is_runtime:
            raise InvalidArguments(f"{name} is {desc}, but {kind} takes no runtime dims")


def _forward(prop_kind: str) -> str:
    return choose("prop_kind", prop_kind, FORWARD_PROP_KINDS)


def _inferred(dims: tuple[int, ...], dtype: DataType) -> MemoryDesc:
    return MemoryDesc(dims, dtype, None if RUNTIME_DIM in dims else "any")


def _product_type(src: MemoryDesc, weights: MemoryDesc) -> DataType:
    return src.dtype if src.dtype.is_float else weights.dtype if weights.dtype.is_float else DataType.s32
