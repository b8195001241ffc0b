"""Attention."""

from __future__ import annotations

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors
from dnnl_reference.boxes import BOX_ELEMENTS, boxes, part, widen
from dnnl_reference.terms import evaluate
from dnnl_runtime.plugin import Attention

_EVERYTHING = slice(None)


class ReferenceAttention(Reference[Attention]):
    family = Attention

    def compute(self, problem: Attention, tensors: Tensors) -> Results:
        query, key, value = tensors["query"], tensors["key"], tensors["value"]
        batch, heads, queries, _ = query.shape
        for image, head in np.ndindex(batch, heads):
            keys = int(np.clip(tensors["lengths"][image], 0, key.shape[2])) if problem.lengths else key.shape[2]
            shared = (image if len(key) > 1 else 0, head * key.shape[1] // heads, slice(keys))
            for (rows,) in boxes((queries,), 16 * BOX_ELEMENTS // max(keys, 1)):
                box = (slice(image, image + 1), slice(head, head + 1), rows, _EVERYTHING)
                scores = problem.scale * problem.query_scale * (widen(query[box]) @ widen(key[shared]).T)
                if problem.score_terms:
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
                peak = scores.max(-1, keepdims=True, initial=-np.inf)
                powers = np.exp(scores - peak)
                shares = powers / powers.sum(-1, keepdims=True)
                if problem.softmax != "plain":
                    shares = np.where(
                        np.isnan(shares) if problem.softmax == "nan_as_zero" else peak == -np.inf, 0, shares
                    )
                yield box, shares @ widen(value[shared])
