"""Forward convolution."""

from __future__ import annotations

import math
from dataclasses import dataclass

from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import Dims, check_dims
from dnnl_runtime.problems.window import WindowAxis, as_3d

CONVOLUTION_ALGORITHMS = ("auto", "direct", "winograd")


@dataclass(frozen=True, kw_only=True)
class Convolution(Problem):
    """src [mb, g*ic, spatial...], weights [(g,) oc, ic, kernel...], bias [g*oc]; `ic` and `oc` count one group."""

    kind = "convolution"

    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None
    axes: tuple[WindowAxis, ...]
    algorithm: str
    prop_kind: str

    def validate(self) -> None:
        check(self.weights.size, f"weights have dims {self.weights.dims}, and must not be empty")
        check(
            self.src.dims[1] == self.g * self.ic,
            f"src has {self.src.dims[1]} channels, but weights {self.weights.dims} take {self.g * self.ic}",
        )
        for axis in self.axes:
            check(axis.after > -axis.stride, f"padding {axis.after} after an axis cuts a whole stride of {axis.stride}")
        if self.bias is not None:
            check_dims("bias", self.bias, (self.g * self.oc,))
        check_dims("dst", self.dst, self.dst_dims(self.src, self.weights, self.axes))

    @staticmethod
    def dst_dims(src: MemoryDesc, weights: MemoryDesc, axes: tuple[WindowAxis, ...]) -> Dims:
        return (src.dims[0], math.prod(weights.dims[: -len(axes) - 1]), *(axis.output for axis in axes))

    @property
    def has_group_axis(self) -> bool:
        return self.weights.ndims > self.src.ndims

    @property
    def mb(self) -> int:
        return self.src.dims[0]

    @property
    def g(self) -> int:
        return self.weights.dims[0] if self.has_group_axis else 1

    @property
    def oc(self) -> int:
        return self.weights.dims[self.has_group_axis]

    @property
    def ic(self) -> int:
        return self.weights.dims[self.has_group_axis + 1]

    @property
    def flops(self) -> int:
        return 2 * self.dst.size * self.ic * math.prod(axis.kernel for axis in self.axes)

    def normalized(self) -> Convolution:
        """The same bytes seen with three spatial axes and a group axis, so that kernels have one case."""
        missing = 3 - len(self.axes)
        weights = self.weights if self.has_group_axis else self.weights.insert_axes(0)
        return self.replace(
            attrs=self.attrs.map_operands(lambda desc: desc.insert_axes(2, missing)),
            src=self.src.insert_axes(2, missing),
            weights=weights.insert_axes(3, missing),
            dst=self.dst.insert_axes(2, missing),
            axes=as_3d(self.axes),
        )
