"""Matrix products: matmul and inner product."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from dnnl_runtime.errors import check
from dnnl_runtime.layout import MemoryDesc, Tag
from dnnl_runtime.problems.base import Backward, Problem
from dnnl_runtime.problems.convolution import QUANTIZED_PRODUCT, Convolution
from dnnl_runtime.problems.shapes import Dims, agree, broadcast, check_broadcasts, check_dims
from dnnl_runtime.problems.window import WindowAxis


class MatrixProduct(Problem):
    """A product of src [..., m, k] and weights [..., k, n], which gives dst [..., m, n]."""

    src: MemoryDesc
    weights: MemoryDesc
    dst: MemoryDesc

    def usual_layout(self, name: str, descs: Mapping[str, MemoryDesc]) -> MemoryDesc | str:
        *batch, k, n = range(self.weights.ndims)
        splits_bytes = name == "weights" and self.weights.dtype.bits == 4 and self.n % 2 and not self.k % 2
        return str(Tag((*batch, n, k))) if splits_bytes else "abx"

    @property
    def m(self) -> int:
        return self.dst.dims[-2]

    @property
    def n(self) -> int:
        return self.dst.dims[-1]

    @property
    def k(self) -> int:
        return self.src.dims[-1]


@dataclass(frozen=True, kw_only=True)
class Matmul(MatrixProduct):
    """dst = src [..., m, k] @ weights [..., k, n] + bias, all of one rank.

    Batch axes of size 1 broadcast. If k is 0, the product is zero.
    """

    kind = "matmul"
    allows_runtime_dims = True
    takes_wrap = takes_quantize_src = True
    takes_scales = takes_zero_points = QUANTIZED_PRODUCT

    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None
    dst: MemoryDesc

    def validate(self) -> None:
        check_dims("dst", self.dst, self.dst_dims(self.src, self.weights))
        if self.bias is not None:
            check_broadcasts("bias", self.bias, self.dst.dims)

    def validate_wrap(self) -> None:
        super().validate_wrap()
        self._check_wraps_integers()

    @staticmethod
    def dst_dims(src: MemoryDesc, weights: MemoryDesc) -> Dims:
        both = f"src has dims {src.dims} and weights {weights.dims}"
        check(src.ndims == weights.ndims >= 2, f"{both}; they need the same rank, 2 or more")
        check(agree(src.dims[-1], weights.dims[-2]), f"{both}; the columns of src must equal the rows of weights")
        batch = broadcast("the batch dims of src and weights,", src.dims[:-2], weights.dims[:-2])
        return (*batch, src.dims[-2], weights.dims[-1])

    @property
    def flops(self) -> int:
        return 2 * self.dst.size * self.k


@dataclass(frozen=True, kw_only=True)
class InnerProductPass(Problem):
    """src [mb, ic, spatial...] and weights [oc, ic, spatial...] give dst [mb, oc]."""

    roles: ClassVar[tuple[str, str, str]] = ("src", "weights", "dst")
    """The field names of src, weights and dst in this pass. A backward pass has gradients for some of them."""

    def validate(self) -> None:
        src, weights, dst = (self.tensors[role] for role in self.roles)
        check_dims(self.roles[2], dst, self.dst_dims(src, weights))
        for name in self.tensors.keys() & {"bias", "diff_bias"}:
            check_dims(name, self.tensors[name], weights.dims[:1])

    @staticmethod
    def dst_dims(src: MemoryDesc, weights: MemoryDesc) -> Dims:
        check(2 <= src.ndims <= 5, f"src has dims {src.dims}, expected batch, channels and up to 3 spatial axes")
        check(
            weights.dims[1:] == src.dims[1:],
            f"src has dims {src.dims} and weights {weights.dims}; they must agree on all axes but the first",
        )
        check(0 not in src.dims[1:], f"src has dims {src.dims}, which leave nothing to sum")
        return (src.dims[0], weights.dims[0])

    @property
    def flops(self) -> int:
        return 2 * self.tensors[self.roles[2]].size * math.prod(self.tensors[self.roles[0]].dims[1:])

    def usual_layout(self, name: str, descs: Mapping[str, MemoryDesc]) -> MemoryDesc | str:
        return "abx"


@dataclass(frozen=True, kw_only=True)
class InnerProduct(InnerProductPass):
    kind = "inner_product"
    takes_scales = takes_zero_points = QUANTIZED_PRODUCT

    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None
    dst: MemoryDesc
    prop_kind: str

    def as_convolution(self) -> Convolution:
        """Return the same problem as a 3-D convolution whose kernel covers the whole input."""
        missing = 5 - self.src.ndims
        src = self.src.insert_axes(2, missing)
        return Convolution(
            src=src,
            weights=self.weights.insert_axes(2, missing),
            bias=self.bias,
            dst=self.dst.insert_axes(2, 3),
            axes=tuple(WindowAxis(input=size, kernel=size) for size in src.dims[2:]),
            algorithm="direct",
            prop_kind=self.prop_kind,
            attrs=self.attrs.map_operands(lambda desc: desc.insert_axes(2, 3)),
        )


@dataclass(frozen=True, kw_only=True)
class InnerProductBackwardData(InnerProductPass, Backward):
    kind = "inner_product_backward_data"
    roles = ("diff_src", "weights", "diff_dst")

    diff_dst: MemoryDesc
    weights: MemoryDesc
    diff_src: MemoryDesc


@dataclass(frozen=True, kw_only=True)
class InnerProductBackwardWeights(InnerProductPass, Backward):
    kind = "inner_product_backward_weights"
    roles = ("src", "diff_weights", "diff_dst")
    outputs = ("diff_weights", "diff_bias")

    src: MemoryDesc
    diff_dst: MemoryDesc
    diff_weights: MemoryDesc
    diff_bias: MemoryDesc | None
