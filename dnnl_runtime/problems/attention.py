"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from dnnl_runtime.errors import check
from dnnl_runtime.layout import RUNTIME_DIM, DataType, MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import Dims, agree, check_broadcasts, check_dims
from dnnl_runtime.problems.terms import Term
from dnnl_runtime.problems.window import MAX_EXTENT

CAUSAL_ALIGNMENTS = ("top_left", "bottom_right")
ATTENTION_SOFTMAXES = ("plain", "inf_as_zero", "nan_as_zero")


@dataclass(frozen=True, kw_only=True)
class Attention(Problem):
    """softmax(scale * query @ key.T + mask) @ value, all [batch, heads, length, depth].

    Key and value may have fewer heads, each of which serves a run of the query's. A float mask is added; any other
    hides the keys at which it is 0. A query that sees no key gives zeros.
    """

    kind = "attention"
    allows_runtime_dims = True
    takes_scales = takes_zero_points = ("query", "key", "value", "dst")

    query: MemoryDesc
    key: MemoryDesc
    value: MemoryDesc
    mask: MemoryDesc | None
    dst: MemoryDesc
    scale: float
    causal: str | None
    """Query i sees the keys up to i, counted from the first of both ("top_left") or from the last."""
    softmax: str | None = field(default=None, repr=False)  # Tuning registries know a problem by its repr.
    """Asks for the NaN that a matmul, a softmax and a matmul would give, so hidden values count as 0 times themselves.

    Where a query's softmax is NaN, "plain" keeps that. "inf_as_zero" makes its shares 0 if all its scores are -inf, and
    "nan_as_zero" always does. `scale` then multiplies the product, so that it overflows as the matmul would.
    """
    query_scale: float = field(default=1.0, repr=False)
    """With `softmax`, a further factor, which multiplies the query before the product."""
    window: int | None = field(default=None, repr=False)
    """With `causal`, a query sees only this many keys: the last that `causal` allows, and those before it."""
    score_terms: tuple[Term, ...] = field(default=(), repr=False)
    """An expression that replaces each scaled score, before the mask. "index" terms give the place of the score."""
    score_operands: tuple[MemoryDesc, ...] = field(default=(), repr=False)
    """Inputs 1 and up of `score_terms`, where the score is input 0. They broadcast to the scores."""
    lengths: MemoryDesc | None = field(default=None, repr=False)
    """For each image, in s32, how many of the keys exist, as in a cache that is not full. The rest is never read.

    "bottom_right" counts from the last key that exists. A length is clamped to the range from 0 to the number of keys.
    """

    def validate(self) -> None:
        check_dims("dst", self.dst, self.dst_dims(self.query, self.key, self.value))
        check(self.softmax or self.query_scale == 1, "query_scale needs softmax=; without that, scale serves for both")
        if self.window is not None:
            check(self.causal, "window needs causal=, which says at which key the window of a query ends")
            check(1 <= self.window <= MAX_EXTENT, f"window is {self.window}, expected 1 to {MAX_EXTENT}")
        for name in (*["mask"] * (self.mask is not None), *self.score_operand_names):
            check_broadcasts(name, self.tensors[name], (*self.query.dims[:3], self.key.dims[2]), of="the scores")
        if self.lengths:
            check(self.lengths.dtype == "s32", f"lengths are {self.lengths.dtype}, expected s32")
            check_dims("lengths", self.lengths, self.query.dims[:1])

    @property
    def score_operand_names(self) -> list[str]:
        return [f"score_operands[{number}]" for number in range(len(self.score_operands))]

    @staticmethod
    def dst_dims(query: MemoryDesc, key: MemoryDesc, value: MemoryDesc) -> Dims:
        for name, desc in (("query", query), ("key", key), ("value", value)):
            check(desc.ndims == 4, f"{name} has dims {desc.dims}, expected batch, heads, length and depth")
            is_known = RUNTIME_DIM not in desc.dims[1::2]
            check(is_known, f"{name} is {desc}, but only the batch and the length can be runtime dims")
        all_three = f"query has dims {query.dims}, key {key.dims} and value {value.dims}"
        check(query.dims[3] == key.dims[3] > 0, f"{all_three}; query and key need the same depth, 1 or more")
        check(all(map(agree, key.dims[:3], value.dims)), f"{all_three}; key and value may differ only in depth")
        check(
            key.dims[0] == 1 or agree(key.dims[0], query.dims[0]), f"{all_three}; the batch of key must be 1 or equal"
        )
        check(key.dims[1] and not query.dims[1] % key.dims[1], f"{all_three}; the heads of key must divide the query's")
        return (*query.dims[:3], value.dims[3])

    def usual_layout(self, name: str, descs: Mapping[str, MemoryDesc]) -> MemoryDesc | str:
        return descs["query"] if name == "dst" else "abx"

    @property
    def dtypes(self) -> set[DataType]:
        return super().dtypes | {term.dtype for term in self.score_terms}

    @property
    def additions(self) -> dict[str, int]:
        uses = {"a choice of softmax": self.softmax, "a window": self.window, "score terms": self.score_terms}
        additions = super().additions | {what: 3 for what, is_used in uses.items() if is_used}
        return additions | ({"lengths of keys": 5} if self.lengths else {})

    @property
    def flops(self) -> int:
        batch, heads, queries, depth = self.query.dims
        return 2 * batch * heads * queries * self.key.dims[2] * (depth + self.value.dims[3])
