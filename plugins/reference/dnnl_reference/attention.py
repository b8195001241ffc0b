"""Attention, and its gradients."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import BOX_ELEMENTS, Array, Box, boxes, part, widen
from dnnl_reference.rounding import store
from dnnl_reference.terms import evaluate
from dnnl_runtime.plugin import Attention, AttentionBackward

_EVERYTHING = slice(None)


class ReferenceAttention(Reference[Attention]):
    family = Attention

    def compute(self, problem: Attention, tensors: Tensors) -> Results:
        for box, shared, scores in _scores(problem, tensors):
            peak = scores.max(-1, keepdims=True, initial=-np.inf)
            powers = np.exp(scores - peak)
            shares = powers / (total := powers.sum(-1, keepdims=True))
            if problem.softmax != "plain":
                shares = np.where(np.isnan(shares) if problem.softmax == "nan_as_zero" else peak == -np.inf, 0, shares)
            if problem.statistics:
                store(tensors["statistics"][box[:3]], np.where(peak == -np.inf, peak, peak + np.log(total))[..., 0])
            yield box, shares @ widen(tensors["value"][shared])


class ReferenceAttentionBackward(Reference[AttentionBackward]):
    family = AttentionBackward

    def compute(self, problem: AttentionBackward, tensors: Tensors) -> Results:
        sums = {name: np.zeros(tensors[name].shape) for name in problem.outputs}
        for box, shared, scores in _scores(problem, tensors):
            log_totals = widen(tensors["statistics"][box[:3]])[..., np.newaxis]
            shares = np.exp(scores - np.where(log_totals == -np.inf, np.inf, log_totals))[0, 0]
            query, dst, diff_dst = (widen(tensors[name][box])[0, 0] for name in ("query", "dst", "diff_dst"))
            of_shares = diff_dst @ widen(tensors["value"][shared]).T
            slopes = problem.scale * shares * (of_shares - (diff_dst * dst).sum(-1, keepdims=True))
            sums["diff_query"][box] = slopes @ widen(tensors["key"][shared])
            sums["diff_key"][shared] += slopes.T @ query
            sums["diff_value"][shared] += shares.T @ diff_dst
        for name in ("diff_key", "diff_value"):
            store(tensors[name], sums[name])
        return whole(sums["diff_query"])


def _scores(
    problem: Attention | AttentionBackward, tensors: Tensors
) -> Iterator[tuple[Box, tuple[int, int, slice], Array]]:
    """Yield, for a block of one head's queries at a time: its box, the index of its keys, and its masked scores."""
    query, key = tensors["query"], tensors["key"]
    batch, heads, queries, _ = query.shape
    for image, head in np.ndindex(batch, heads):
        keys = int(np.clip(tensors["lengths"][image], 0, key.shape[2])) if "lengths" in tensors else key.shape[2]
        shared = (image if len(key) > 1 else 0, head * key.shape[1] // heads, slice(keys))
        for (rows,) in boxes((queries,), 16 * BOX_ELEMENTS // max(keys, 1)):
            box = (slice(image, image + 1), slice(head, head + 1), rows, _EVERYTHING)
            scale = problem.scale * (problem.query_scale if isinstance(problem, Attention) else 1)
            scores = scale * (widen(query[box]) @ widen(key[shared]).T)
            if isinstance(problem, Attention) and problem.score_terms:
                operands = [part(tensors[name], box)[..., :keys] for name in problem.score_operand_names]
                places = np.ix_([image], [head], np.arange(queries)[rows], np.arange(keys))
                changed = evaluate(problem.score_terms, [scores, *operands], places)
                scores = np.broadcast_to(widen(changed), scores.shape)
            if problem.mask is not None:
                mask = widen(part(tensors["mask"], box)[..., :keys])
                scores = scores + mask if problem.mask.dtype.is_float else np.where(mask != 0, scores, -np.inf)
            if problem.causal:
                last_seen = np.arange(queries)[rows] + (keys - queries) * (problem.causal == "bottom_right")
                ages = last_seen[:, np.newaxis] - np.arange(keys)
                scores = np.where((ages >= 0) & (ages < (problem.window or np.inf)), scores, -np.inf)
            yield box, shared, scores
