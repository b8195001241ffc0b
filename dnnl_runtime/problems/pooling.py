"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems.base import Backward
from dnnl_runtime.problems.shapes import Dims, check_dims, check_has_layout
from dnnl_runtime.problems.window import MAX_EXTENT, WindowAxis, as_3d, window_keywords
from dnnl_runtime.problems.windowed import Windowed

POOLING_ALGORITHMS = ("max", "avg_include_padding", "avg_exclude_padding")
_MOST_U8_TAPS = 255


@dataclass(frozen=True, kw_only=True)
class PoolingPass(Windowed):
    roles: ClassVar[tuple[str, str]] = ("src", "dst")

    algorithm: str
    workspace: MemoryDesc | None = None
    """For max pooling in training: the row-major position in the kernel of each window's first maximum or NaN."""

    def validate(self) -> None:
        src, dst = (self.tensors[role] for role in self.roles)
        for axis in self.axes:
            is_kept = axis.after >= -axis.stride or axis.before == RUNTIME_DIM
            check(is_kept, f"padding {axis.after} after an axis cuts over a stride of {axis.stride}")
            if self.algorithm == "avg_exclude_padding" and 0 not in dst.dims:
                check(
                    max(axis.before, axis.after) < axis.reach and (axis.is_open or axis.dilation <= axis.input),
                    f"avg_exclude_padding needs input in every window, which {axis} does not ensure",
                )
        check_dims(self.roles[1], dst, self.dst_dims(src, self.axes))
        if self.workspace is not None:
            check_dims("workspace", self.workspace, dst.dims)
            check(self.taps <= MAX_EXTENT, f"the kernel has {self.taps} taps, and a workspace counts to {MAX_EXTENT}")

    @staticmethod
    def dst_dims(src: MemoryDesc, axes: tuple[WindowAxis, ...]) -> Dims:
        return (*src.dims[:2], *(axis.output for axis in axes))

    @staticmethod
    def workspace_for(dst: MemoryDesc, axes: tuple[WindowAxis, ...]) -> MemoryDesc:
        return dst.dense("u8" if math.prod(axis.kernel for axis in axes) <= _MOST_U8_TAPS else "s32")

    def usual_layout(self, name: str, descs: Mapping[str, MemoryDesc]) -> MemoryDesc | str:
        """Give the workspace the same default layout as dst, or as diff_dst in a backward pass."""
        return super().usual_layout(self.roles[1] if name == "workspace" else name, descs)

    @property
    def window_tensors(self) -> tuple[str, str]:
        return self.roles

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def flops(self) -> int:
        outputs = self.tensors[self.roles[1]].size
        return outputs if outputs == RUNTIME_DIM else outputs * self.taps

    @property
    def keywords(self) -> dict[str, Any]:
        kernel = tuple(axis.kernel for axis in self.axes)
        return {"algorithm": self.algorithm, "kernel": kernel, **window_keywords(self.axes)}


@dataclass(frozen=True, kw_only=True)
class Pooling(PoolingPass):
    """Forward pooling. "max" propagates NaN and skips padding.

    A window with no input gives dst's lowest finite value.
    """

    kind = "pooling"
    allows_runtime_dims = True
    outputs = ("dst", "workspace")

    src: MemoryDesc
    dst: MemoryDesc
    prop_kind: str

    def validate(self) -> None:
        check_has_layout("src", self.src)
        super().validate()

    def normalized(self) -> Pooling:
        """Return the same problem with three spatial axes, so that kernels handle only one case."""
        descs = {name: desc.insert_axes(2, 3 - len(self.axes)) for name, desc in self.arguments.items()}
        return self.with_descs(descs, axes=as_3d(self.axes))


@dataclass(frozen=True, kw_only=True)
class PoolingBackward(PoolingPass, Backward):
    kind = "pooling_backward"
    roles = ("diff_src", "diff_dst")
    allows_runtime_dims, has_runtime_dims_since = True, 5

    diff_dst: MemoryDesc
    diff_src: MemoryDesc
