"""The discrete Fourier transform."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import Dims, check_dims, check_has_layout

LONGEST_DFT = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Dft(Problem):
    """A discrete Fourier transform along one axis. The last axis holds a real and an imaginary part, or one real.

    The inverse divides by the length. A `onesided` spectrum has only the first length // 2 + 1 frequencies. As the
    source of an inverse transform it stands for a conjugate-symmetric spectrum, so dst is real.
    """

    kind = "dft"
    allows_runtime_dims = True
    takes_post_ops = False
    takes_stochastic_rounding = False

    src: MemoryDesc
    dst: MemoryDesc
    axis: int
    length: int | None
    """src is truncated or zero-padded to this length. None takes the length from src, and `RUNTIME_DIM` from dst."""
    inverse: bool
    onesided: bool

    def validate(self) -> None:
        check_has_layout("src", self.src)
        for name, desc in self.tensors.items():
            check(desc.dtype.is_float, f"{name} is {desc.dtype}, expected a float type")
        check_dims("dst", self.dst, self.dst_dims(self.src, self.axis, self.length, self.inverse, self.onesided))
        check(self.dst.dims[-1] != RUNTIME_DIM, "the last axis of dst cannot be a runtime dim")
        _check_length(self.signal_length)

    @property
    def halves_dst(self) -> bool:
        return self.onesided and not self.inverse

    @property
    def signal_length(self) -> int:
        """The length of the transform, which may be `RUNTIME_DIM`."""
        length = _length(self.src.dims[self.axis], self.length, self.inverse and self.onesided)
        return self.dst.dims[self.axis] if length == RUNTIME_DIM and not self.halves_dst else length

    @staticmethod
    def dst_dims(src: MemoryDesc, axis: int, length: int | None, inverse: bool, onesided: bool) -> Dims:
        dims, gives_reals, halves = src.dims, inverse and onesided, onesided and not inverse
        parts = (2,) if gives_reals else (1, 2)
        check(
            len(dims) > 1 and dims[-1] in parts,
            f"src has dims {dims}, whose last must be {' or '.join(map(str, parts))}",
        )
        check(0 <= axis < len(dims) - 1, f"axis is {axis}, expected one of the {len(dims) - 1} before the last")
        check(length != RUNTIME_DIM or not halves, "a onesided dst cannot tell the length, so that must be known")
        length = _length(dims[axis], length, gives_reals)
        _check_length(length)
        extent = length // 2 + 1 if halves and length != RUNTIME_DIM else length
        return (*dims[:axis], extent, *dims[axis + 1 : -1], 1 if gives_reals else 2)

    @property
    def flops(self) -> int:
        """The conventional count for a complex transform: 5 n log2 n for each line."""
        lines = self.dst.size // (self.dst.dims[self.axis] * self.dst.dims[-1])
        return 5 * lines * self.signal_length * (self.signal_length - 1).bit_length()


def _length(extent: int, stated: int | None, is_half: bool) -> int:
    if stated is not None:
        return stated
    return 2 * (extent - 1) if is_half and extent != RUNTIME_DIM else extent


def _check_length(length: int) -> None:
    check(length == RUNTIME_DIM or 1 <= length <= LONGEST_DFT, f"the length is {length}, expected 1 to {LONGEST_DFT}")
