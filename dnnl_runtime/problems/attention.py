"""Scaled dot-product attention, and its gradients."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dnnl_runtime.errors import Unimplemented, check
from dnnl_runtime.layout import RUNTIME_DIM, DataType, MemoryDesc
from dnnl_runtime.problems.base import Problem
from dnnl_runtime.problems.shapes import Dims, agree, check_broadcasts, check_dims
from dnnl_runtime.problems.terms import Term
from dnnl_runtime.problems.window import MAX_EXTENT

CAUSAL_ALIGNMENTS = ("top_left", "bottom_right")
ATTENTION_SOFTMAXES = ("plain", "inf_as_zero", "nan_as_zero")


@dataclass(frozen=True, kw_only=True)
class Attention(Problem):
    """softmax(scale * query @ key.T + mask) @ value, on tensors of [batch, heads, length, depth].

    Key and value may have fewer heads, each of which serves consecutive heads of the query. A float mask is added to
    the scores, and a mask of any other type hides the keys at which it is 0. A query that sees no key gives zeros.
    """

    kind = "attention"
    outputs = ("dst", "statistics")
    allows_runtime_dims = True
    takes_scales = takes_zero_points = ("query", "key", "value", "dst")

    query: MemoryDesc
    key: MemoryDesc
    value: MemoryDesc
    mask: MemoryDesc | None
    dst: MemoryDesc
    scale: float
    causal: str | None
    """Query i sees the keys up to i. "top_left" aligns the first query and key, and "bottom_right" the last ones."""
    softmax: str | None = field(default=None, repr=False)  # Not in the repr, which is the key in tuning registries.
    """If set, NaN must appear as it would from separate ops, so a masked value still contributes 0 * value.

    Where a query's softmax is NaN, "plain" keeps the NaN. "inf_as_zero" gives probabilities of 0 if all the scores are
    -inf, and "nan_as_zero" always does. `scale` is applied after the product, which overflows as a matmul would.
    """
    query_scale: float = field(default=1.0, repr=False)
    """With `softmax`, a further factor, which multiplies the query before the product."""
    window: int | None = field(default=None, repr=False)
    """With `causal`, a query sees only the keys at this many positions: its own, and those before it."""
    score_terms: tuple[Term, ...] = field(default=(), repr=False)
    """An expression that replaces each scaled score, before the mask. "index" terms give the score's position."""
    score_operands: tuple[MemoryDesc, ...] = field(default=(), repr=False)
    """Inputs 1 and up of `score_terms`, where the score is input 0. They broadcast to the scores."""
    lengths: MemoryDesc | None = field(default=None, repr=False)
    """The number of valid keys for each batch item, in s32, as in a partly filled cache. Other keys are never read.

    "bottom_right" aligns with the last valid key. A length is clamped to the range from 0 to the number of keys.
    """
    statistics: MemoryDesc | None = field(default=None, repr=False)
    """An output for training, [batch, heads, queries]: the log-sum-exp of the scores, or -inf if no key is seen."""

    def validate(self) -> None:
        check_dims("dst", self.dst, self.dst_dims(self.query, self.key, self.value))
        if self.statistics:
            check_dims("statistics", self.statistics, self.query.dims[:3])
            if self.score_terms or self.lengths or self.query_scale != 1:
                raise Unimplemented("attention has no backward pass with score_terms, lengths or query_scale")
        check(self.softmax or self.query_scale == 1, "query_scale needs softmax=; without that, scale serves for both")
        _check_masks(self, self.score_operand_names)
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
        later = {"lengths of keys": self.lengths, "statistics for training": self.statistics}
        return additions | {what: 5 for what, is_used in later.items() if is_used}

    @property
    def prop_kind(self) -> str:
        return "forward_training" if self.statistics else "forward_inference"

    @property
    def keywords(self) -> dict[str, Any]:
        return {"scale": self.scale, "causal": self.causal, "window": self.window}

    @property
    def flops(self) -> int:
        batch, heads, queries, depth = self.query.dims
        return 2 * batch * heads * queries * self.key.dims[2] * (depth + self.value.dims[3])


@dataclass(frozen=True, kw_only=True)
class AttentionBackward(Problem):
    """The gradients of attention. The probabilities are recomputed as exp(score - statistics).

    An implementation need not read masked keys and values.
    """

    kind = "attention_backward"
    outputs = ("diff_query", "diff_key", "diff_value")
    allows_runtime_dims = True
    takes_post_ops = False
    takes_stochastic_rounding = False

    query: MemoryDesc
    key: MemoryDesc
    value: MemoryDesc
    mask: MemoryDesc | None
    dst: MemoryDesc
    statistics: MemoryDesc
    diff_dst: MemoryDesc
    diff_query: MemoryDesc
    diff_key: MemoryDesc
    diff_value: MemoryDesc
    scale: float
    causal: str | None
    window: int | None

    def validate(self) -> None:
        for name, desc in self.tensors.items():
            check(desc.dtype.is_float or name == "mask", f"{name} is {desc.dtype}, and gradients need floats")
        check_dims("dst", self.dst, Attention.dst_dims(self.query, self.key, self.value))
        check(agree(self.key.dims[0], self.query.dims[0]), "for its gradient, key needs the batch of the query")
        check_dims("statistics", self.statistics, self.query.dims[:3])
        for name in ("query", "key", "value", "dst"):
            check_dims(f"diff_{name}", self.tensors[f"diff_{name}"], self.tensors[name].dims)
        _check_masks(self, [])

    def usual_layout(self, name: str, descs: Mapping[str, MemoryDesc]) -> MemoryDesc | str:
        own = descs[name.removeprefix("diff_")]
        return "abx" if own.is_any else own

    @property
    def keywords(self) -> dict[str, Any]:
        return {"scale": self.scale, "causal": self.causal, "window": self.window}

    @property
    def flops(self) -> int:
        batch, heads, queries, depth = self.query.dims
        return 2 * batch * heads * queries * self.key.dims[2] * (3 * depth + 2 * self.value.dims[3])


def _check_masks(problem: Attention | AttentionBackward, operands: list[str]) -> None:
    if problem.window is not None:
        check(problem.causal, "window needs causal=, which says at which key the window of a query ends")
        check(1 <= problem.window <= MAX_EXTENT, f"window is {problem.window}, expected 1 to {MAX_EXTENT}")
    for name in (*["mask"] * (problem.mask is not None), *operands):
        check_broadcasts(name, problem.tensors[name], (*problem.query.dims[:3], problem.key.dims[2]), of="the scores")
