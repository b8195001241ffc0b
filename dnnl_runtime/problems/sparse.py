"""Primitives on sparse matrices."""

from __future__ import annotations

from dataclasses import dataclass

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.layout import MemoryDesc, SparseDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import check_broadcasts, check_dims, check_has_layout


@dataclass(frozen=True, kw_only=True)
class SparseMatmul(Problem):
    """src [m, k] @ weights [k, n] + bias, with one sparse operand. Its missing entries add nothing, even times NaN."""

    kind = "sparse_matmul"

    src: MemoryDesc | SparseDesc
    weights: MemoryDesc | SparseDesc
    bias: MemoryDesc | None
    dst: MemoryDesc

    def validate(self) -> None:
        if isinstance(self.src, SparseDesc) and isinstance(self.weights, SparseDesc):
            raise Unimplemented("src and weights are both sparse; reorder one of them to a dense memory")
        src, weights = self.src.dims, self.weights.dims
        fits = len(src) == len(weights) == 2 and src[1] == weights[0]
        check(fits, f"src has dims {src} and weights {weights}; a sparse matmul takes [m, k] and [k, n]")
        check_dims("dst", self.dst, (src[0], weights[1]))
        if self.bias is not None:
            check_broadcasts("bias", self.bias, self.dst.dims)

    @property
    def flops(self) -> int:
        if isinstance(self.src, SparseDesc):
            return 2 * self.src.nnz * self.dst.dims[1]
        assert isinstance(self.weights, SparseDesc)
        return 2 * self.weights.nnz * self.dst.dims[0]


@dataclass(frozen=True, kw_only=True)
class SparseReorder(Problem):
    """A conversion between a dense matrix and a sparse one, or between two sparse encodings.

    If a dense src has fewer than `nnz` non-zeros, the spare entries of dst become zeros at the last position. If it has
    more, the core raises an error before the kernel runs.
    """

    kind = "sparse_reorder"
    takes_post_ops = False

    src: MemoryDesc | SparseDesc
    dst: MemoryDesc | SparseDesc

    def validate(self) -> None:
        check(self.src.dims == self.dst.dims, f"dst has dims {self.dst.dims}, expected {self.src.dims}")
        for name in self.tensors.keys() & {"src", "dst"}:
            check_has_layout(name, self.tensors[name])
        if isinstance(self.src, SparseDesc) and isinstance(self.dst, SparseDesc):
            check(self.src.nnz == self.dst.nnz, f"src has {self.src.nnz} entries and dst {self.dst.nnz}")
        if self.attrs.rounding == "stochastic":
            raise Unimplemented("a sparse reorder takes no stochastic rounding")
