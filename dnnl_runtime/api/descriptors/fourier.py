"""The discrete Fourier transform."""

from __future__ import annotations

from typing import Unpack

from dnnl_runtime.api.descriptors.common import axis_of, describe, descriptor, inferred
from dnnl_runtime.api.descriptors.options import Options
from dnnl_runtime.api.engine import EngineLike
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.layout import MemoryDesc, integer
from dnnl_runtime.problems import Dft


@descriptor
def dft(
    engine: EngineLike,
    src: MemoryDesc,
    dst: MemoryDesc | None = None,
    *,
    axis: int = -2,
    length: int | None = None,
    inverse: bool = False,
    onesided: bool = False,
    **options: Unpack[Options],
) -> PrimitiveDesc:
    """Describe a discrete Fourier transform along an axis.

    The last axis has size 2 for complex numbers (real and imaginary part), or size 1 for real ones. `length` truncates
    src or pads it with zeros, and the inverse transform divides by it. With `onesided`, the spectrum has only the first
    length // 2 + 1 frequencies, and the inverse gives real numbers.
    """
    axis, length = axis_of(axis, src), None if length is None else integer("length", length)
    dst = dst or inferred(Dft.dst_dims(src, axis, length, inverse, onesided), src.dtype)
    problem = Dft(src=src, dst=dst, axis=axis, length=length, inverse=bool(inverse), onesided=bool(onesided))
    return describe(problem, engine, options)
