"""Attention, one tile of scores at a time (Milakov and Gimelshein, "Online normalizer calculation for softmax").

Each block runs a band of queries of one head against all their keys. It keeps each query's running maximum and softmax
denominator, and rescales its sums whenever the maximum rises, so memory does not grow with the number of keys.
"""

from __future__ import annotations

import math

from dnnl_runtime.compose.pointwise import expression_value
from dnnl_runtime.compose.task import Task
from dnnl_runtime.dispatch import require
from dnnl_runtime.formula import (
    Int,
    Point,
    Stage,
    Store,
    Tensor,
    Value,
    ceil_div,
    constant,
    estimate,
    greatest,
    least,
    less,
    reduce,
    total,
    var,
    where,
)
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import Attention, AttentionBackward

_MOST_QUERIES = 64
_MOST_KEYS = 96
_KEY_GRANULE = 12  # A multiple of 4 and 6, the heights of register tiles.
_SUBNORMAL_EXPONENT = -87.33


def attention(task: Task[Attention]) -> None:
    problem = task.problem
    require(task.kind == "f32", "it keeps its tiles in f32")
    (batch, heads, queries, depth), keys, width = task["query"].dims, task["key"].dims[2], problem.value.dims[3]
    rows, columns = _tile(task)
    image, head, band = var("image", batch), var("head", heads), var("band", ceil_div(queries, rows))
    keys = task["lengths"][[image]].as_index(keys) if problem.lengths else keys
    count = least(rows, queries - band * rows)
    lead = keys - queries if problem.causal == "bottom_right" else 0
    seen = least(greatest(band * rows + count + lead, 0), keys) if problem.causal else keys
    first = greatest(band * rows + lead + 1 - problem.window, 0) if problem.window else 0
    span = greatest(seen - first, 0) if problem.window else seen
    turn = var("turn", ceil_div(span, columns))
    i, j = var("row", count), var("column", least(columns, span - turn * columns))
    d, e = var("depth", depth), var("width", width)
    query, key = [image, head, band * rows + i], first + turn * columns + j
    shared = [task["key"].broadcast([image, 0, 0, 0])[0], head // (problem.query.dims[1] // problem.key.dims[1]), key]

    # With enough queries, vectorize along them. Then neither keys nor values need a copy.
    tag = "ab" if 2 * rows > task.script.sizing.lanes else "ba"
    heights = {"queries": estimate(depth), "sums": width, "scores": columns, "peaks": 1, "totals": 1, "decays": 1}
    tiles = [Tensor(f"tile of {name}", MemoryDesc((height, rows), "f32", tag)) for name, height in heights.items()]
    own_queries, sums, scores, peaks, totals, decays = tiles

    def stage(over: Point, *stores: Store) -> Stage:
        return Stage.of(over, stores, inside=(image, head, band, turn))

    def share(score: Value, peak: Value) -> Value:
        exponent = score - where(peak.equals(-math.inf), 0, peak)
        if problem.softmax == "nan_as_zero":
            # A maximum of inf or NaN persists, so this gives 0 from then on, and a decay of 0 clears the earlier sums.
            exponent = where(peak < math.inf, exponent, -math.inf)
        return softmax_weight(exponent)

    early, late = problem.query_scale, problem.scale
    if not problem.softmax and abs(late) <= 1:
        # Scale the query first, so that the dot product overflows only if the score does.
        early, late = late, 1
    score = total([d], task.read("key", [*shared, d]) * own_queries[d, i]) * late
    if problem.score_terms:
        operands = [task[name][task[name].broadcast([*query, key])] for name in problem.score_operand_names]
        score = expression_value(problem.score_terms, [score, *operands], [*query, key]).to("f32")
    score = masked(task, score, [*query, key], lead)
    peak = peaks[0, i].at_least(reduce("max", [j], scores[j, i]))
    weighted = total([j], task.read("value", [*shared, e]) * scores[j, i])
    is_empty = ~less(0, keys) if problem.softmax == "plain" else totals[0, i].equals(0)
    result = sums[e, i] / where(is_empty, 1, totals[0, i])
    log_total = peaks[0, i] + totals[0, i].function("log")
    start, first_stages = constant(0), []
    if _heeds_hidden_values(problem):
        # Skipped keys have probability 0, but 0 * NaN is NaN, so a NaN among their values must still reach the result.
        hidden, zeros = var("hidden", keys - seen), Tensor("tile of hidden values", MemoryDesc((width,)))
        product = total([hidden], task.read("value", [*shared[:2], seen + hidden, e]) * 0)
        if problem.window:
            passed = var("passed", least(first, keys))
            product += total([passed], task.read("value", [*shared[:2], passed, e]) * 0)
        start, first_stages, tiles = zeros[[e]], [stage([e], zeros.store([e], product))], [*tiles, zeros]
    steps = Stage.serial(
        [turn],
        stage([j, i], scores.store([j, i], score)),
        stage([i], peaks.store([0, i], peak), decays.store([0, i], share(peaks[0, i], peak))),
        stage([j, i], scores.store([j, i], share(scores[j, i], peaks[0, i]))),
        stage([i], totals.store([0, i], totals[0, i] * decays[0, i] + total([j], scores[j, i]))),
        stage([e, i], sums.store([e, i], sums[e, i] * decays[0, i] + weighted)),
    )
    block = Stage.block(
        [image, head, band],
        {tile.argument: tile.desc.size for tile in tiles},
        *first_stages,
        stage([d, i], own_queries.store([d, i], task.read("query", [*query, d]) * early)),
        stage([e, i], sums.store([e, i], start)),
        stage([i], peaks.store([0, i], constant(-math.inf)), totals.store([0, i], constant(0))),
        *[] if steps.is_empty else [steps],
        stage([i, e], *task.finish([*query, e], result)),
        *[stage([i], task["statistics"].store(query, log_total))] if problem.statistics else [],
    )
    task.script.add(block)


def softmax_weight(exponent: Value) -> Value:
    """Return e**exponent, or 0 where that is subnormal. Some CPUs take over 100 cycles to multiply by those."""
    return where(exponent < _SUBNORMAL_EXPONENT, -math.inf, exponent).function("exp")


def masked(task: Task[Attention] | Task[AttentionBackward], score: Value, at: Point, lead: Int) -> Value:
    """Apply the mask, causality and the window to a score.

    A causal query sees the keys up to its own position plus `lead`.
    """
    problem, (query, key) = task.problem, at[2:]
    if problem.mask:
        mask = task.broadcast("mask", at)
        score = score + mask if problem.mask.dtype.is_float else where(mask.differs(0), score, -math.inf)
    if problem.causal:
        score = where(less(query + lead, key), -math.inf, score)
    if problem.window:
        score = where(less(query + lead - key, problem.window), score, -math.inf)
    return score


def _heeds_hidden_values(problem: Attention) -> bool:
    return bool(problem.softmax and problem.causal)


def _tile(task: Task[Attention]) -> tuple[int, int]:
    """Return the numbers of queries and keys in the largest tile that fits local memory."""
    room, per_query = task.script.sizing.local_floats, task.problem.query.dims[3] + task.problem.value.dims[3] + 3
    room -= task.problem.value.dims[3] * _heeds_hidden_values(task.problem)
    require(per_query < room, f"one query and its result need more than the {4 * room} bytes of local memory")
    rows = _MOST_QUERIES
    while rows > 1 and rows * (per_query + _MOST_KEYS // 3) > room:
        rows //= 2
    rows = min(rows, estimate(task["query"].dims[2]))
    columns = min(room // rows - per_query, _MOST_KEYS)
    columns -= columns % _KEY_GRANULE if columns > _KEY_GRANULE else 0
    return rows, max(min(columns, estimate(task["key"].dims[2])), 1)
