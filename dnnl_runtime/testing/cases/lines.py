"""Random keywords for the primitives that work along one axis: arg-reductions, top-k, scan and scatter."""

from __future__ import annotations

from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems.accumulation import SCAN_ALGORITHMS, SCATTER_ALGORITHMS
from dnnl_runtime.problems.ordering import ARG_REDUCTION_ALGORITHMS
from dnnl_runtime.testing.cases.draw import INT8, WIDE, Draw, Keywords


def arg_reduction(draw: Draw) -> Keywords:
    src, axis = _lines(draw)
    dst = draw.desc(_with_extent(src, axis, 1), _index_type(draw), free=True)
    algorithm, last = draw.choice(ARG_REDUCTION_ALGORITHMS), draw.random() < 0.5
    return {"src": src, "dst": dst, "axis": axis, "algorithm": algorithm, "last": last}


def top_k(draw: Draw) -> Keywords:
    src, axis = _lines(draw)
    extent = src.dims[axis]
    k = min(draw.choice((extent, draw.extent(extent), draw.extent(extent // 2), draw.extent(extent // 64))), extent)
    dims = _with_extent(src, axis, k)
    dst, indices = (draw.desc(dims, dtype, free=True) for dtype in (src.dtype, _index_type(draw)))
    stated = None if k == extent else RUNTIME_DIM if draw.chance(0.2) else k
    return {"src": src, "dst": dst, "indices": indices, "k": stated, "axis": axis, "largest": draw.random() < 0.5}


def scan(draw: Draw) -> Keywords:
    src, axis = _lines(draw)
    flags = {name: draw.random() < 0.4 for name in ("exclusive", "reverse")}
    dst = draw.output(src.dims, src, *WIDE)
    return {"src": src, "dst": dst, "axis": axis, "algorithm": draw.choice(SCAN_ALGORITHMS), **flags}


def scatter(draw: Draw) -> Keywords:
    src, axis = _lines(draw)
    dims = [draw.extent(extent) if extent and draw.chance(0.3) else extent for extent in src.dims]
    dims[axis] = draw.extent(2 * dims[axis])
    indices, updates = draw.input(draw.broadcast(dims), _index_type(draw)), draw.input(dims, src.dtype)
    tensors = {"src": src, "indices": indices, "updates": updates, "dst": draw.output(src.dims, src)}
    algorithm = draw.choice(("replace", *SCATTER_ALGORITHMS))
    in_place = {"src": None, "dst": src.dense()} if algorithm == "replace" and draw.chance(0.4) else {}
    return {**tensors, **in_place, "axis": axis, "algorithm": algorithm}


def _lines(draw: Draw) -> tuple[MemoryDesc, int]:
    """Draw a source and an axis. The axis is often long enough for a kernel to split it into chunks."""
    dims = draw.dims(draw.randint(1, 4))
    axis = draw.randrange(len(dims))
    if draw.random() < 0.4:
        dims = [min(extent, 3) for extent in dims]
        dims[axis] = draw.choice((130, 1100, 4099, 9000))
    return draw.input(dims, draw.dtype(*INT8, *WIDE, "boolean")), axis


def _with_extent(src: MemoryDesc, axis: int, extent: int) -> list[int]:
    return [*src.dims[:axis], extent, *src.dims[axis + 1 :]]


def _index_type(draw: Draw) -> str:
    return "s64" if draw.chance(0.4) else "s32"
