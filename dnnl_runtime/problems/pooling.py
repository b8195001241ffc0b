"""Forward pooling."""

from __future__ import annotations

import math
from dataclasses import dataclass

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import Dims, check_dims, check_has_layout
from dnnl_runtime.problems.window import WindowAxis, as_3d

POOLING_ALGORITHMS = ("max", "avg_include_padding", "avg_exclude_padding")


@dataclass(frozen=True, kw_only=True)
class Pooling(Problem):
    """`max` passes NaN on, skips padding, and gives dst's lowest finite value for a window that holds no input."""

    kind = "pooling"

    src: MemoryDesc
    axes: tuple[WindowAxis, ...]
    algorithm: str
    prop_kind: str

    def validate(self) -> None:
        check_has_layout("src", self.src)
        for axis in self.axes:
            check(axis.after >= -axis.stride, f"padding {axis.after} after an axis cuts over a stride of {axis.stride}")
            if self.algorithm == "avg_exclude_padding" and self.dst.size:
                check(
                    max(axis.before, axis.after) < axis.reach and axis.dilation <= axis.input,
                    f"avg_exclude_padding needs input in every window, which {axis} does not ensure",
                )
        check_dims("dst", self.dst, self.dst_dims(self.src, self.axes))
        if self.algorithm == "max" and self.prop_kind == "forward_training":
            raise Unimplemented("max pooling has no workspace for prop_kind 'forward_training'; use inference")

    @staticmethod
    def dst_dims(src: MemoryDesc, axes: tuple[WindowAxis, ...]) -> Dims:
        return (*src.dims[:2], *(axis.output for axis in axes))

    @property
    def flops(self) -> int:
        return self.dst.size * math.prod(axis.kernel for axis in self.axes)

    def normalized(self) -> Pooling:
        """The same bytes seen with three spatial axes, so that kernels have one case."""
        descs = {name: desc.insert_axes(2, 3 - len(self.axes)) for name, desc in self.arguments.items()}
        return self.with_descs(descs, axes=as_3d(self.axes))
