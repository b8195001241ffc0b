"""Random keywords for the descriptor functions of elementwise, reduction and data movement primitives."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnl_runtime import post
from dnnl_runtime.layout import DataType, MemoryDesc, SparseDesc
from dnnl_runtime.problems import BINARY_ALGORITHMS, BITWISE_ALGORITHMS
from dnnl_runtime.problems.algorithms import USE_DST, USE_DST_ALGORITHMS, WHOLE_DIVISIONS
from dnnl_runtime.problems.movement import PAD_MODES
from dnnl_runtime.problems.reduction import REDUCTION_ALGORITHMS
from dnnl_runtime.testing.cases.draw import INT8, NARROW, RARE_INTEGERS, WIDE, Draw, Keywords

_EXACT = (*INT8, "s32", "s64", "boolean")


def eltwise(draw: Draw) -> Keywords:
    src, op = draw.input(draw.dims(draw.randint(0, 4)), draw.dtype(*INT8, *WIDE)), draw.function()
    if not src.dtype.is_float:
        op = draw.choice((post.eltwise("relu"), post.eltwise("linear", 0.5, 3), post.eltwise("clip", -3, 90)))
        op = draw.whole_function() if draw.chance(0.6) else op
    name = op.algorithm + USE_DST * (op.algorithm in USE_DST_ALGORITHMS and draw.chance(0.5))
    return _with_dst(draw, src.dims, src, *INT8) | {"src": src, "algorithm": name, "alpha": op.alpha, "beta": op.beta}


def binary(draw: Draw) -> Keywords:
    keywords: Keywords = _sources(draw, 2) | {"algorithm": draw.choice(BINARY_ALGORITHMS)}
    if (dtype := keywords["src0"].dtype) in RARE_INTEGERS and draw.chance(0.4):
        dtype = draw.choice((dtype, *INT8, *WIDE))
        tensors = {name: desc.retyped(dtype) for name, desc in keywords.items() if isinstance(desc, MemoryDesc)}
        return tensors | {"algorithm": draw.choice(BITWISE_ALGORITHMS)}
    if keywords["algorithm"] in ("add", "sub", "mul") and (wrapping := _wrapping(draw, keywords)):
        return wrapping
    # These can amplify a scaled source's rounding without bound.
    if keywords["algorithm"] in ("pow", *WHOLE_DIVISIONS):
        return keywords
    return keywords | draw.quantization(
        {name: keywords[name] for name in ("src0", "src1") if draw.chance(0.3)}, zero_points=False
    )


def select(draw: Draw) -> Keywords:
    return _sources(draw, 3) | {"algorithm": "select"}


def _sources(draw: Draw, count: int) -> Keywords:
    dims, dtype = draw.dims(draw.randint(0, 4)), draw.dtype(*_EXACT)
    full, types = draw.randrange(count), (dtype, draw.near(dtype, *_EXACT), draw.choice(("s8", "boolean")))
    sources = {f"src{i}": draw.input(dims if i == full else draw.broadcast(dims), types[i]) for i in range(count)}
    return _with_dst(draw, dims, sources["src0"], *_EXACT) | sources


def prelu(draw: Draw) -> Keywords:
    src = draw.input(draw.dims(draw.randint(1, 4)), draw.dtype(*INT8, *WIDE))
    weights = draw.input(draw.broadcast(src.dims), draw.dtype(*[src.dtype] * (src.dtype in WIDE)), free=True)
    return _with_dst(draw, src.dims, src) | {"src": src, "weights": weights}


def weighted_sum(draw: Draw) -> Keywords:
    dims, dtype = draw.dims(draw.randint(1, 4)), draw.dtype(*INT8, *WIDE)
    factors = (1, -1, 3) if dtype in WIDE and draw.chance(0.7) else (1, -0.5, 0.3137)
    srcs = [draw.input(dims, draw.near(dtype)) for _ in range(draw.randint(1, 5))]
    return _with_dst(draw, dims, srcs[0]) | {"srcs": srcs, "scales": [draw.choice(factors) for _ in srcs]}


def reorder(draw: Draw) -> Keywords:
    types = (*_EXACT, *NARROW, "e8m0", "f64")
    dims, first = draw.dims(draw.randint(0, 5)), draw.dtype(*types)
    second = draw.dtype(*types) if draw.chance(0.8) else first
    if dims and 4 in (DataType.of(first).bits, DataType.of(second).bits):
        dims[-1] += dims[-1] % 2
    tensors = {"src": draw.input(dims, first), "dst": draw.desc(dims, second)}
    return tensors | (draw.attributes(tensors["dst"]) | draw.quantization(tensors) if draw.chance(0.5) else {})


def reduction(draw: Draw) -> Keywords:
    src = draw.input(draw.dims(draw.randint(1, 4)), draw.dtype(*_EXACT))
    dims = [1 if draw.random() < 0.6 else extent for extent in src.dims]
    algorithm = draw.choice(REDUCTION_ALGORITHMS if src.dtype.is_float else REDUCTION_ALGORITHMS[:5])
    keywords = _with_dst(draw, dims, src, "s32") | {"src": src, "algorithm": algorithm}
    if algorithm in ("sum", "mul") and (wrapping := _wrapping(draw, keywords)):
        return wrapping
    return keywords | {"p": draw.choice((1, 2, 2.3)), "epsilon": 0.3}


def shuffle(draw: Draw) -> Keywords:
    src = draw.input(draw.dims(draw.randint(1, 4)), draw.dtype(*_EXACT))
    axis = draw.randrange(src.ndims)
    size = draw.choice([n for n in range(1, 17) if not src.dims[axis] % n])
    return _with_dst(draw, src.dims, src) | {"src": src, "axis": axis, "group_size": size}


def concat(draw: Draw) -> Keywords:
    dims, dtype = draw.dims(draw.randint(1, 4), 1500), draw.dtype(*_EXACT)
    axis = draw.randrange(len(dims))
    extents = [draw.extent(2 * dims[axis]) * (not draw.chance(0.1)) for _ in range(draw.randint(1, 4))]
    srcs = [draw.input([*dims[:axis], extent, *dims[axis + 1 :]], dtype) for extent in extents]
    scales = draw.quantization({f"srcs[{i}]": src for i, src in enumerate(srcs) if draw.chance(0.3)}, zero_points=False)
    return (
        _with_dst(draw, [*dims[:axis], sum(extents), *dims[axis + 1 :]], srcs[0])
        | {"srcs": srcs, "axis": axis}
        | scales
    )


def gather(draw: Draw) -> Keywords:
    src = draw.input(draw.dims(draw.randint(1, 3), 600), draw.dtype(*_EXACT))
    axis, indices = (
        draw.randrange(src.ndims),
        draw.input(draw.dims(draw.randint(0, 2), 20), "s64" if draw.chance(0.4) else "s32"),
    )
    dims = (*src.dims[:axis], *indices.dims, *src.dims[axis + 1 :])
    return _with_dst(draw, dims, src) | {"src": src, "indices": indices, "axis": axis}


def pad(draw: Draw) -> Keywords:
    src = draw.input(draw.dims(draw.randint(1, 4), 800), draw.dtype(*_EXACT))
    padding = [(draw.randint(-1, 4), draw.randint(-1, 5)) if draw.random() < 0.6 else (0, 0) for _ in src.dims]
    dims = [extent + sum(ends) for extent, ends in zip(src.dims, padding, strict=True)]
    value = -1.7 if src.dtype.is_float else 2**24 + 1 if src.dtype in WIDE else 1
    return _with_dst(draw, dims, src) | {"src": src, "padding": padding, "mode": draw.choice(PAD_MODES), "value": value}


def copy(draw: Draw) -> Keywords:
    src = draw.input(draw.dims(draw.randint(1, 4)), draw.dtype(*_EXACT))
    steps, margins = (
        [draw.choice((1, 1, -1, 2, -3, 0)) for _ in src.dims],
        [draw.randrange(n // 3 + 1) for n in src.dims],
    )
    starts = [n - 1 - margin if step < 0 else margin for n, margin, step in zip(src.dims, margins, steps, strict=True)]
    dims = [len(range(margin, n, abs(step) or 2)) for n, margin, step in zip(src.dims, margins, steps, strict=True)]
    return _with_dst(draw, dims, src) | {"src": src, "starts": starts, "steps": steps}


def sparse_reorder(draw: Draw) -> Keywords:
    dims, dtype = draw.dims(2, 1500), draw.dtype(*INT8)
    kinds = draw.sample(("dense", "csr", "coo"), 2)
    nnz = math.prod(dims) * draw.choice((1, 4) if kinds[0] == "dense" else (0, 1, 1)) // 4
    src, dst = (draw.desc(dims, dtype) if kind == "dense" else SparseDesc(dims, dtype, kind, nnz=nnz) for kind in kinds)
    return {"src": src, "dst": dst}


def _with_dst(draw: Draw, dims: Sequence[int], like: MemoryDesc, *types: str) -> Keywords:
    dst = draw.output(dims, like, *types)
    return {"dst": dst} | draw.attributes(dst)


def _wrapping(draw: Draw, keywords: Keywords) -> Keywords | None:
    """Sometimes return the same problem with `wrap` as its only attribute, if all its tensors are integers."""
    tensors = {name: desc for name, desc in keywords.items() if isinstance(desc, MemoryDesc)}
    if any(desc.dtype.is_float or desc.dtype == "boolean" for desc in tensors.values()) or not draw.chance(0.4):
        return None
    return tensors | {"algorithm": keywords["algorithm"], "wrap": True}
