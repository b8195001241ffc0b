"""Primitives in which each output element depends on one element of each input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.algorithms import (
    BITWISE_ALGORITHMS,
    INTEGER_ALGORITHMS,
    USE_DST,
    USE_DST_ALGORITHMS,
    WHOLE_DIVISIONS,
)
from dnnl_runtime.problems.base import Backward, Problem
from dnnl_runtime.problems.post_ops import EltwiseOp
from dnnl_runtime.problems.shapes import broadcast, check_broadcasts, check_dims, check_has_layout


@dataclass(frozen=True, kw_only=True)
class EltwisePass(Problem):
    allows_runtime_dims = True

    function: EltwiseOp
    use_dst: bool = False
    """Whether the backward pass reads dst instead of src."""

    def validate(self) -> None:
        algorithm, alpha = self.function.algorithm, self.function.alpha
        if self.use_dst:
            only = ", ".join(USE_DST_ALGORITHMS)
            check(algorithm in USE_DST_ALGORITHMS, f"the gradient of {algorithm} needs src; dst serves only {only}")
            is_ambiguous = algorithm in ("relu", "elu") and alpha < 0
            check(not is_ambiguous, f"alpha is {alpha}, so the gradient of {algorithm} needs src: dst hides its sign")

    @property
    def keywords(self) -> dict[str, Any]:
        function = self.function
        return {
            "algorithm": function.algorithm + USE_DST * self.use_dst,
            "alpha": function.alpha,
            "beta": function.beta,
        }


@dataclass(frozen=True, kw_only=True)
class Eltwise(EltwisePass):
    kind = "eltwise"
    in_place = ("src",)

    src: MemoryDesc
    dst: MemoryDesc
    prop_kind: str

    def validate(self) -> None:
        super().validate()
        check_has_layout("src", self.src)
        check_dims("dst", self.dst, self.src.dims)
        algorithm = self.function.algorithm
        check(
            self.src.dtype.is_float or algorithm in INTEGER_ALGORITHMS,
            f"src is {self.src.dtype}, and integers allow only {', '.join(INTEGER_ALGORITHMS)}, not {algorithm}",
        )


@dataclass(frozen=True, kw_only=True)
class EltwiseBackward(EltwisePass, Backward):
    """The gradient of an eltwise function. It reads dst if `use_dst` is set, and src otherwise."""

    kind = "eltwise_backward"
    in_place = ("diff_dst",)
    unused = ("src", "dst")

    src: MemoryDesc | None
    dst: MemoryDesc | None
    diff_dst: MemoryDesc
    diff_src: MemoryDesc

    def validate(self) -> None:
        super().validate()
        check(self.function.algorithm != "round", "round has no backward pass")
        for name, desc in self.tensors.items():
            check_dims(name, desc, self.diff_dst.dims)


@dataclass(frozen=True, kw_only=True)
class Binary(Problem):
    """An elementwise operation on two sources, which broadcast. Comparisons give 1 or 0. min and max propagate NaN."""

    kind = "binary"
    in_place = ("src0", "src1")
    allows_runtime_dims = True
    takes_scales = ("src0", "src1", "dst")
    takes_wrap = True

    src0: MemoryDesc
    src1: MemoryDesc
    dst: MemoryDesc
    algorithm: str

    def validate(self) -> None:
        check_has_layout("src0", self.src0)
        check_dims("dst", self.dst, broadcast("src0 and src1,", self.src0.dims, self.src1.dims))
        if self.algorithm in BITWISE_ALGORITHMS:
            dtype, types = self.dst.dtype, ", ".join(f"{name} is {desc.dtype}" for name, desc in self.tensors.items())
            fits = self.src0.dtype == self.src1.dtype == dtype and not dtype.is_float and dtype != "boolean"
            check(fits, f"{types}, and {self.algorithm} needs one integer type for all three")
            if self.attrs.changes_values:
                raise Unimplemented(f"{self.algorithm} does not go with post-ops, scales or dropout")

    @property
    def additions(self) -> dict[str, int]:
        return super().additions | ({"bitwise algorithms": 4} if self.algorithm in BITWISE_ALGORITHMS else {})

    def validate_wrap(self) -> None:
        super().validate_wrap()
        self._check_wraps_integers()
        check(self.algorithm in ("add", "sub", "mul"), f"{self.algorithm} cannot wrap; only add, sub and mul can")

    @property
    def has_integer_sources(self) -> bool:
        return not any(self.tensors[name].dtype.is_float or self.is_quantized(name) for name in ("src0", "src1"))

    @property
    def divides_integers(self) -> bool:
        """Whether this is an integer division or remainder, where a divisor of 0 gives 0, not inf or NaN."""
        return self.algorithm in WHOLE_DIVISIONS and self.has_integer_sources


@dataclass(frozen=True, kw_only=True)
class Select(Problem):
    """dst is src0 where src2 is not 0, and src1 elsewhere. All three may broadcast."""

    kind = "select"
    in_place = ("src0", "src1")
    allows_runtime_dims = True

    src0: MemoryDesc
    src1: MemoryDesc
    src2: MemoryDesc
    dst: MemoryDesc

    def validate(self) -> None:
        check_has_layout("src0", self.src0)
        check_dims("dst", self.dst, self.dst_dims(self.src0, self.src1, self.src2))

    @staticmethod
    def dst_dims(src0: MemoryDesc, src1: MemoryDesc, src2: MemoryDesc) -> tuple[int, ...]:
        return broadcast("the sources and src2,", broadcast("src0 and src1,", src0.dims, src1.dims), src2.dims)


@dataclass(frozen=True, kw_only=True)
class Prelu(Problem):
    """dst is src where src is positive, and weights * src elsewhere. The weights broadcast."""

    kind = "prelu"
    in_place = ("src",)

    src: MemoryDesc
    weights: MemoryDesc
    dst: MemoryDesc
    prop_kind: str

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check_dims("dst", self.dst, self.src.dims)
        check_broadcasts("weights", self.weights, self.src.dims)


@dataclass(frozen=True, kw_only=True)
class PreluBackward(Backward):
    kind = "prelu_backward"
    outputs = ("diff_src", "diff_weights")
    in_place = ("diff_dst",)

    src: MemoryDesc
    weights: MemoryDesc
    diff_dst: MemoryDesc
    diff_src: MemoryDesc
    diff_weights: MemoryDesc

    def validate(self) -> None:
        check_dims("diff_dst", self.diff_dst, self.src.dims)
        check_dims("diff_src", self.diff_src, self.src.dims)
        check_broadcasts("weights", self.weights, self.src.dims)
        check_dims("diff_weights", self.diff_weights, self.weights.dims)


@dataclass(frozen=True, kw_only=True)
class Sum(Problem):
    """dst is the sum of `factors[i] * srcs[i]`."""

    kind = "sum"
    in_place = ("srcs[0]",)

    srcs: tuple[MemoryDesc, ...]
    dst: MemoryDesc
    factors: tuple[float, ...]

    def validate(self) -> None:
        check(len(self.factors) == len(self.srcs), f"there are {len(self.factors)} scales for {len(self.srcs)} sources")
        for name, desc in self.tensors.items():
            check_dims(name, desc, self.srcs[0].dims)

    @property
    def flops(self) -> int:
        return 2 * len(self.srcs) * self.dst.size


@dataclass(frozen=True, kw_only=True)
class Reorder(Problem):
    """A copy into another layout or type. Floats round to nearest even; integers saturate, unless they wrap."""

    kind = "reorder"
    in_place = ("src",)
    allows_runtime_dims = True
    takes_scales = takes_zero_points = ("src", "dst")
    takes_wrap = True

    src: MemoryDesc
    dst: MemoryDesc

    def validate(self) -> None:
        check_has_layout("src", self.src)
        check_has_layout("dst", self.dst)
        check_dims("dst", self.dst, self.src.dims)
