"""The grouped matmul, as used in a mixture of experts."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems.convolution import QUANTIZED_PRODUCT
from dnnl_runtime.problems.products import MatrixProduct
from dnnl_runtime.problems.shapes import Dims, agree, check_broadcasts, check_dims


@dataclass(frozen=True, kw_only=True)
class GroupedMatmul(MatrixProduct):
    """A matmul for each of g groups. The argument `ends` divides one axis into the groups at execution.

    If the weights are [g, k, n], the groups are ranges of rows of src [m, k] and dst [m, n]. The rows of dst after the
    last end are zero, whatever the attributes. If the weights are [k, n], the groups are ranges of k, and dst is [g, m,
    n].

    The first group starts at 0, and each other one where the previous one stops. Each end is clamped between the
    group's start and the size of the axis, so any values give a defined result.
    """

    kind = "grouped_matmul"
    allows_runtime_dims = True
    takes_scales = takes_zero_points = QUANTIZED_PRODUCT

    src: MemoryDesc
    weights: MemoryDesc
    ends: MemoryDesc
    bias: MemoryDesc | None
    """The bias broadcasts to [g, n]."""
    dst: MemoryDesc

    def validate(self) -> None:
        check_dims("dst", self.dst, self.dst_dims(self.src, self.weights, self.ends))
        if self.bias is not None:
            check_broadcasts("bias", self.bias, (self.groups, self.n), of="the groups and the columns")
        if any(quant.is_dynamic for _, quant in self.attrs.scales):
            raise Unimplemented("grouped_matmul takes no dynamic scales")

    def check_operand(self, name: str, desc: MemoryDesc) -> None:
        if name in self.operands_by_group:
            check_broadcasts(name, desc, (self.groups, 1, self.n), of="an operand by group")
        else:
            super().check_operand(name, desc)

    @staticmethod
    def dst_dims(src: MemoryDesc, weights: MemoryDesc, ends: MemoryDesc) -> Dims:
        is_vector = ends.ndims == 1 and ends.dtype == "s32" and ends.dims[0] not in (0, RUNTIME_DIM)
        check(is_vector, f"ends is {ends}, expected an s32 vector with a known length of 1 or more")
        both, (groups,) = f"src has dims {src.dims} and weights {weights.dims}", ends.dims
        check(src.ndims == 2 and weights.ndims in (2, 3), f"{both}; expected [m, k], and [groups, k, n] or [k, n]")
        check(agree(src.dims[1], weights.dims[-2]), f"{both}; the columns of src must equal the rows of weights")
        if weights.ndims == 2:
            return (groups, src.dims[0], weights.dims[1])
        check(weights.dims[0] != RUNTIME_DIM, f"weights is {weights}, but the number of groups must be known")
        check(weights.dims[0] == groups, f"weights has dims {weights.dims}, but ends is for {groups} groups")
        return (src.dims[0], weights.dims[2])

    @property
    def cuts_rows(self) -> bool:
        """Whether the groups are ranges of rows of src. Otherwise they are ranges of k."""
        return self.weights.ndims == 3

    @property
    def operands_by_group(self) -> list[str]:
        """The names of the post-op operands that broadcast to [g, 1, n], so that all rows of a group share them."""
        return [name for name, desc in self.attrs.operands.items() if self.cuts_rows and desc.ndims == 3]

    @property
    def groups(self) -> int:
        return self.ends.dims[0]

    @property
    def extent(self) -> int:
        """The size of the axis that is divided into groups."""
        return self.m if self.cuts_rows else self.k

    @property
    def flops(self) -> int:
        return 2 * self.dst.size * self.k // (1 if self.cuts_rows else self.groups)
