"""Random keywords for Fourier transforms, random numbers and non-maximum suppression."""

from __future__ import annotations

from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems import Dft, NonMaxSuppression
from dnnl_runtime.problems.randomness import DISTRIBUTIONS
from dnnl_runtime.testing.cases.draw import Draw, Keywords

_LENGTHS = (1, 2, 3, 7, 12, 19, 20, 23, 64, 121, 250, 257, 400, 1024, 4800)  # One pass, several, and large primes.


def dft(draw: Draw) -> Keywords:
    dims, inverse, onesided = draw.dims(draw.randint(0, 2), 20), draw.random() < 0.4, draw.random() < 0.4
    dims = [min(extent, 17) for extent in dims]
    axis, length = draw.randint(0, len(dims)), draw.choice(_LENGTHS) if draw.random() < 0.3 else None
    dims.insert(axis, draw.choice(_LENGTHS))
    src = draw.input([*dims, 2 if inverse and onesided else draw.randint(1, 2)], draw.dtype())
    dst = draw.desc(Dft.dst_dims(src, axis, length, inverse, onesided), draw.near(src.dtype), free=True)
    length = RUNTIME_DIM if length and (inverse or not onesided) and draw.chance(0.3) else length
    return {"src": src, "dst": dst, "axis": axis, "length": length, "inverse": inverse, "onesided": onesided}


def random(draw: Draw) -> Keywords:
    dst = draw.desc(draw.dims(draw.randint(0, 3)), draw.dtype(), free=True)
    return {"key": draw.input((2,), "s64"), "dst": dst, "algorithm": draw.choice(DISTRIBUTIONS)}


def non_max_suppression(draw: Draw) -> Keywords:
    images, classes = draw.extent(3), draw.extent(17)
    count, dtype = draw.extent(4000 // (images * classes)) * (not draw.chance(0.03)), draw.dtype()
    scores = draw.input((images, classes, count), "f32" if dtype == "f64" else dtype)
    most, index_type = draw.choice((None, 1, 5, 40, 2**63 - 1)), "s32" if draw.chance(0.3) else "s64"
    return {
        "boxes": draw.input((images, count, 4), dtype),
        "scores": scores,
        "dst": draw.desc(NonMaxSuppression.dst_dims(scores, most), index_type, free=True),
        "score_threshold": MemoryDesc((1,)) if draw.random() < 0.6 else None,
        "limit": MemoryDesc((1,), index_type) if draw.random() < 0.3 else None,
        "max_per_class": most,
        "centred": draw.random() < 0.4,
    }
