"""The grouped matmul."""

from __future__ import annotations

import itertools

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors
from dnnl_reference.boxes import part
from dnnl_reference.matmul import biased, factors, multiply
from dnnl_reference.rounding import store
from dnnl_runtime.plugin import GroupedMatmul

_ALL = slice(None)


class ReferenceGroupedMatmul(Reference[GroupedMatmul]):
    family = GroupedMatmul

    def run(self, problem: GroupedMatmul, tensors: Tensors) -> None:
        spans = _spans(problem, tensors)
        group_of_row = np.zeros(problem.m, np.intp)
        for group, span in enumerate(spans):
            group_of_row[span] = group
        by_row = {
            name: tensors[name][group_of_row if len(tensors[name]) > 1 else _ALL, 0]
            for name in problem.operands_by_group
        }
        super().run(problem, {**tensors, **by_row})
        if problem.cuts_rows:
            rest = tensors["dst"][spans[-1].stop :]
            store(rest, np.zeros(rest.shape))

    def compute(self, problem: GroupedMatmul, tensors: Tensors) -> Results:
        (src, weights), spans = factors(problem, tensors), _spans(problem, tensors)
        for group, span in enumerate(spans):
            if problem.cuts_rows and span.start == span.stop:
                continue
            own = slice(group, group + 1)
            if problem.cuts_rows:
                box, sums = [span, _ALL], multiply(src[span], weights[group])
            else:
                box, sums = [own, _ALL, _ALL], multiply(src[:, span], weights[span])[np.newaxis]
            yield tuple(box), biased(problem, sums, part(tensors["bias"], (own, _ALL))) if problem.bias else sums
        if problem.cuts_rows and (rest := problem.m - spans[-1].stop):  # The dropout mask covers these rows too.
            yield (slice(spans[-1].stop, problem.m), _ALL), np.zeros((rest, problem.n))


def _spans(problem: GroupedMatmul, tensors: Tensors) -> list[slice]:
    stops = np.maximum.accumulate(np.clip(tensors["ends"].astype(np.int64), 0, problem.extent))
    return list(itertools.starmap(slice, itertools.pairwise([0, *stops.tolist()])))
