"""Convolution and deconvolution, in every direction."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems.base import Backward
from dnnl_runtime.problems.shapes import Dims, check_dims
from dnnl_runtime.problems.window import WindowAxis, as_3d, window_keywords
from dnnl_runtime.problems.windowed import Windowed

CONVOLUTION_ALGORITHMS = ("auto", "direct", "winograd")
QUANTIZED_PRODUCT = ("src", "weights", "dst")


@dataclass(frozen=True, kw_only=True)
class ConvolutionPass(Windowed):
    """The base class of the forward and backward passes of convolution and deconvolution.

    src is [mb, g*ic, spatial...], weights are [(g,) oc, ic, kernel...] and bias is [g*oc], where `ic` and `oc` count
    the channels of one group.
    """

    roles: ClassVar[tuple[str, str, str]] = ("src", "weights", "dst")
    """The field names of src, weights and dst in this pass. A backward pass has gradients for some of them."""
    is_transposed: ClassVar[bool] = False
    """True for a deconvolution. Its windows slide over dst, so `WindowAxis.input` is the size of dst."""

    algorithm: str

    def validate(self) -> None:
        src, weights, dst = (self.tensors[role] for role in self.roles)
        for name, desc in self.tensors.items():
            is_known = desc.dims[1:2] != (RUNTIME_DIM,) if name in self.roles[::2] else not desc.is_runtime
            check(is_known, f"{name} is {desc}, but only the batch and the spatial axes of src and dst may be runtime")
        check(weights.size, f"{self.roles[1]} have dims {weights.dims}, and must not be empty")
        check(
            src.dims[1] == self.g * self.ic,
            f"{self.roles[0]} has {src.dims[1]} channels, but weights {weights.dims} take {self.g * self.ic}",
        )
        for axis in self.axes:
            is_kept = axis.after > -axis.stride or axis.before == RUNTIME_DIM
            check(is_kept, f"padding {axis.after} after an axis cuts a whole stride of {axis.stride}")
        for name in self.tensors.keys() & {"bias", "diff_bias"}:
            check_dims(name, self.tensors[name], (self.g * self.oc,))
        inputs = (axis.output if self.is_transposed else axis.input for axis in self.axes)
        check_dims(self.roles[0], src, (*src.dims[:2], *inputs))
        check_dims(self.roles[2], dst, self.dst_dims(src, weights, self.axes))

    @classmethod
    def dst_dims(cls, src: MemoryDesc, weights: MemoryDesc, axes: tuple[WindowAxis, ...]) -> Dims:
        outputs = (axis.input if cls.is_transposed else axis.output for axis in axes)
        return (src.dims[0], math.prod(weights.dims[: -len(axes) - 1]), *outputs)

    @property
    def window_tensors(self) -> tuple[str, str]:
        src, _, dst = self.roles
        return (dst, src) if self.is_transposed else (src, dst)

    @property
    def open_layouts(self) -> Mapping[str, str]:
        return dict.fromkeys(self.roles[::2], "axb")

    @property
    def weights_dims(self) -> Dims:
        return self.tensors[self.roles[1]].dims

    @property
    def has_group_axis(self) -> bool:
        return len(self.weights_dims) > len(self.axes) + 2

    @property
    def mb(self) -> int:
        return self.tensors[self.roles[0]].dims[0]

    @property
    def g(self) -> int:
        return self.weights_dims[0] if self.has_group_axis else 1

    @property
    def oc(self) -> int:
        return self.weights_dims[self.has_group_axis]

    @property
    def ic(self) -> int:
        return self.weights_dims[self.has_group_axis + 1]

    @property
    def flops(self) -> int:
        places = (self.mb, *(axis.output for axis in self.axes))
        return RUNTIME_DIM if RUNTIME_DIM in places else 2 * math.prod(self.weights_dims) * math.prod(places)

    @property
    def keywords(self) -> dict[str, Any]:
        return window_keywords(self.axes)

    def usual_layout(self, name: str, descs: Mapping[str, MemoryDesc]) -> MemoryDesc | str:
        activations = self.roles[::2]
        known = [descs[role] for role in activations if not descs[role].is_any]
        return known[0] if known and name in activations else "abx"


@dataclass(frozen=True, kw_only=True)
class Convolution(ConvolutionPass):
    kind = "convolution"
    allows_runtime_dims = True
    takes_scales = takes_zero_points = QUANTIZED_PRODUCT

    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None
    dst: MemoryDesc
    prop_kind: str

    def normalized(self) -> Convolution:
        """Return the same problem with three spatial axes and a group axis, so that kernels handle only one case.

        A problem with scales or zero points is rejected, because their masks would refer to the wrong axes.
        """
        check(not self.attrs.scales and not self.attrs.zero_points, "a quantized convolution has no normalized form")
        missing = 3 - len(self.axes)
        weights = self.weights if self.has_group_axis else self.weights.insert_axes(0)
        return self.replace(
            attrs=self.attrs.map_operands(lambda desc: desc.insert_axes(2, missing)),
            src=self.src.insert_axes(2, missing),
            weights=weights.insert_axes(3, missing),
            dst=self.dst.insert_axes(2, missing),
            axes=as_3d(self.axes),
        )


@dataclass(frozen=True, kw_only=True)
class Deconvolution(ConvolutionPass):
    """dst[i * stride + k * dilation - before] += src[i] * weights[k]."""

    kind = "deconvolution"
    allows_runtime_dims = True
    is_transposed = True
    takes_scales = takes_zero_points = QUANTIZED_PRODUCT

    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None
    dst: MemoryDesc
    prop_kind: str


@dataclass(frozen=True, kw_only=True)
class DataGradient(ConvolutionPass, Backward):
    roles = ("diff_src", "weights", "diff_dst")
    allows_runtime_dims, has_runtime_dims_since = True, 5

    diff_dst: MemoryDesc
    weights: MemoryDesc
    diff_src: MemoryDesc


@dataclass(frozen=True, kw_only=True)
class WeightsGradient(ConvolutionPass, Backward):
    roles = ("src", "diff_weights", "diff_dst")
    outputs = ("diff_weights", "diff_bias")
    allows_runtime_dims, has_runtime_dims_since = True, 5

    src: MemoryDesc
    diff_dst: MemoryDesc
    diff_weights: MemoryDesc
    diff_bias: MemoryDesc | None


class ConvolutionBackwardData(DataGradient):
    kind = "convolution_backward_data"


class ConvolutionBackwardWeights(WeightsGradient):
    kind = "convolution_backward_weights"


class DeconvolutionBackwardData(DataGradient):
    kind = "deconvolution_backward_data"
    is_transposed = True


class DeconvolutionBackwardWeights(WeightsGradient):
    kind = "deconvolution_backward_weights"
    is_transposed = True
