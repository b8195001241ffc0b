"""Several small primitives as one problem. The graph compiler makes these from the ops between matmuls or convs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, DataType, MemoryDesc
from dnnl_runtime.problems.algorithms import BITWISE_ALGORITHMS
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import check_dims, check_has_layout
from dnnl_runtime.problems.terms import DimOf, Extent, Term, summary

COMBINING_OPS = ("reduce", "softmax", "normalize")


class Reducing(NamedTuple):
    """The parameters of a "reduce" term, as in `Reduction`. The reduced axes are kept, with size 1."""

    algorithm: str
    axes: tuple[int, ...]
    p: float = 0
    wrap: bool = False


class Softmaxing(NamedTuple):
    algorithm: str
    axes: tuple[int]
    inf_as_zero: bool = False


class Normalizing(NamedTuple):
    """The parameters of a "normalize" term: a layer norm or an RMS norm, without scale and shift."""

    axes: tuple[int, ...]
    epsilon: float
    is_rms: bool


class Padding(NamedTuple):
    """The parameters of a "pad" term. The padding after an axis follows from the term's dims. None is negative."""

    before: tuple[Extent, ...]
    mode: str
    value: float


@dataclass(frozen=True, kw_only=True)
class Fused(Problem):
    """An expression of terms, in which `dsts[i]` gets the value of `terms[results[i]]`.

    Every term has its `dims` set, and none is empty. Besides the pointwise ops of `Term`, there are these:

    | op | operands | parameter |
    |---|---|---|
    | "size" | | An extent, which becomes a number |
    | "expand" | src | |
    | "transpose" | src | The order, as in NumPy |
    | "reshape" | src | Pairs that say how many axes of src become how many of the result, from the first on |
    | "slice" | src | A pair of start and step for each axis |
    | "concat" | The parts | The axis |
    | "pad" | src | A `Padding` |
    | "gather" | src, indices | The axis |
    | "reduce", "softmax", "normalize" | src | A `Reducing`, a `Softmaxing`, a `Normalizing` |

    Ops that only move elements keep the type of their operands.
    """

    kind = "fused"
    outputs = ("dsts",)
    allows_runtime_dims = True
    takes_post_ops = False
    takes_stochastic_rounding = False

    srcs: tuple[MemoryDesc, ...]
    sizes: tuple[MemoryDesc, ...]
    """Dummy vectors that are never read. Their lengths pass the runtime sizes that are no dim of another argument."""
    dsts: tuple[MemoryDesc, ...]
    terms: tuple[Term, ...]
    results: tuple[int, ...]

    def validate(self) -> None:
        check(len(self.dsts) == len(self.results) > 0, f"there are {len(self.dsts)} dsts for the terms {self.results}")
        ends = [(f"srcs[{term.parameter}]", term) for term in self.terms if term.op == "input"]
        for name, term in (*ends, *((f"dsts[{n}]", self.terms[result]) for n, result in enumerate(self.results))):
            desc = self.tensors[name]
            check_has_layout(name, desc)
            check_dims(name, desc, tuple(map(self.extent, term.dims)))
            check(desc.dtype == term.dtype, f"{name} is {desc.dtype}, but its term is {term.dtype}")

    def extent(self, extent: Extent) -> int:
        """Return the value of an extent for these descriptors, which may be `RUNTIME_DIM`."""
        return extent if isinstance(extent, int) else self.tensors[extent.argument].dims[extent.axis]

    def terms_at(self, dims: Mapping[str, Sequence[int]]) -> tuple[Term, ...]:
        """Return the terms with every `DimOf` replaced by a number, given the dims of the arguments by name."""

        def known(item: Any) -> Any:
            if isinstance(item, DimOf):
                return dims[item.argument][item.axis]
            if not isinstance(item, tuple):
                return item
            return type(item)(*map(known, item)) if hasattr(item, "_fields") else tuple(map(known, item))

        return tuple(map(known, self.terms))

    @property
    def dtypes(self) -> set[DataType]:
        return {term.dtype for term in self.terms}

    @property
    def additions(self) -> dict[str, int]:
        is_bitwise = any(term.op == "binary" and term.parameter in BITWISE_ALGORITHMS for term in self.terms)
        return {"fused primitives": 3} | super().additions | ({"bitwise algorithms": 4} if is_bitwise else {})

    @property
    def flops(self) -> int:
        computed = (tuple(map(self.extent, term.dims)) for term in self.terms if term.operands)
        return sum(math.prod(dims) for dims in computed if RUNTIME_DIM not in dims)

    def __str__(self) -> str:
        return super().__str__().replace(self.kind, f"{self.kind} {summary(self.terms)}", 1)
