"""The gradients of attention (Dao, "FlashAttention-2").

The softmax probabilities (`shares`) are recomputed tile by tile from the statistics that the forward pass saved.

On a CPU with many heads, each block takes one key head and computes all three gradients from each tile. Otherwise that
would give too few blocks, so one kernel works by bands of queries and another by ranges of keys. Each tile is then
computed twice, but no two blocks add to the same element, so the order of the sums is fixed.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from dnnl_runtime.compose.attention import masked, softmax_weight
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
    total,
    var,
    where,
)
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems import AttentionBackward

_MOST_QUERIES, _MOST_KEYS = 64, 96
_LEAST_WHOLE_HEADS = 8


def attention_backward(task: Task[AttentionBackward]) -> None:
    require(task.kind == "f32", "it keeps its tiles in f32")
    (batch, heads, queries, _), (_, shared, keys, _) = task["query"].dims, task["key"].dims
    if 0 in (queries, keys, heads):
        for name in task.problem.outputs:
            task.script.fill(task[name], lambda at: constant(0))
    elif task.script.sizing.team == 1 and estimate(batch * shared) >= _LEAST_WHOLE_HEADS:
        _Gradients(task).by_heads()
    else:
        _Gradients(task).by_queries()
        _Gradients(task).by_keys()


class _Gradients:
    """Builds one kernel of the backward pass. As in the forward pass, a tile of scores is indexed [key, query]."""

    def __init__(self, task: Task[AttentionBackward]) -> None:
        self._task, problem = task, task.problem
        (batch, _, self._queries, depth), self._keys = task["query"].dims, task["key"].dims[2]
        self._group, (self._rows, self._columns) = problem.query.dims[1] // problem.key.dims[1], _tile(task)
        self._lead = self._keys - self._queries if problem.causal == "bottom_right" else 0
        self._image, self._shared = var("image", batch), var("shared", problem.key.dims[1])
        self._member = var("member", self._group)
        self._d, self._e = var("depth", depth), var("width", problem.value.dims[3])
        self._tiles: dict[str, Tensor] = {}
        self._loops: list[Int] = [self._image, self._shared, self._member]

    def by_heads(self) -> None:
        task, d, e = self._task, self._d, self._e
        sums = {name: self._summed_in(name) for name in ("diff_key", "diff_value")}
        key = var("key", self._keys)
        places = {"diff_key": [self._image, self._shared, key, d], "diff_value": [self._image, self._shared, key, e]}

        def add(first: Int, j: Int, name: str, column: Int, term: Value) -> Store:
            place = [self._image, self._shared, first + j, column]
            return sums[name].store(place, sums[name][place] + term)

        band, query = self._bands()
        clearing = [self._stage(at[2:], sums[name].store(at, constant(0))) for name, at in places.items()]
        rounding = [
            self._stage(at[2:], task[name].store(at, sums[name][at]))
            for name, at in places.items()
            if sums[name] is not task[name]
        ]
        self._add([], *clearing, Stage.serial([self._member, band], *self._through_keys(query, add)), *rounding)

    def by_queries(self) -> None:
        band, first = self._bands()
        self._add([self._member, band], *self._through_keys(first, None))

    def by_keys(self) -> None:
        problem, rows, columns = self._task.problem, self._rows, self._columns
        stretch = self._loop("stretch", ceil_div(self._keys, columns))
        first, j = stretch * columns, var("column", least(columns, self._keys - stretch * columns))
        start = least(greatest(first - self._lead, 0), self._queries) if problem.causal else 0
        stop = self._queries
        if problem.window:
            stop = least(greatest(first + columns - self._lead + problem.window - 1, start), stop)
        band = self._loop("band", ceil_div(stop - start, rows))
        query, i = start + band * rows, var("row", least(rows, stop - start - band * rows))
        widths = {"diff_key": self._d, "diff_value": self._e}
        sums = {name: self._tile(name, columns, self._task[name].desc.dims[3]) for name in widths}

        def each(store: Callable[[str, Int], Store]) -> list[Stage]:
            return [self._stage([j, column], store(name, column)) for name, column in widths.items()]

        parts, terms = [*self._loading(query, i), *self._shares(query, i, first, j)], self._key_terms(query, i, j)
        parts += each(lambda name, c: sums[name].store([j, c], sums[name][j, c] + terms[name]))
        self._add(
            [stretch],
            *each(lambda name, c: sums[name].store([j, c], constant(0))),
            Stage.serial([self._member, band], *parts),
            *each(lambda name, c: self._task[name].store([self._image, self._shared, first + j, c], sums[name][j, c])),
        )

    def _through_keys(self, query: Int, add: Callable[[Int, Int, str, Int, Value], Store] | None) -> list[Stage]:
        """Return the stages that compute diff_query for the band of queries that starts at `query`.

        If `add` is given, it makes the stores that add each tile's contribution to diff_key and diff_value.
        """
        problem, columns, d = self._task.problem, self._columns, self._d
        count = least(self._rows, self._queries - query)
        stop = least(greatest(query + count + self._lead, 0), self._keys) if problem.causal else self._keys
        start = least(greatest(query + self._lead + 1 - problem.window, 0), stop) if problem.window else 0
        turn = self._loop("turn", ceil_div(stop - start, columns))
        i, j = var("row", count), var("column", least(columns, stop - start - turn * columns))
        first, sums = start + turn * columns, self._tile("diff_query", self._rows, problem.query.dims[3])
        loading, parts = self._loading(query, i), self._shares(query, i, first, j)
        term = total([j], self._tiles["slopes"][j, i] * self._of_key("key", first + j, d))
        parts.append(self._stage([i, d], sums.store([i, d], sums[i, d] + term)))
        if add:
            for (name, term), column in zip(self._key_terms(query, i, j).items(), (d, self._e), strict=True):
                parts.append(self._stage([j, column], add(first, j, name, column, term)))
        turns = Stage.serial([turn], *parts)
        return [
            *loading,
            self._stage([i, d], sums.store([i, d], constant(0))),
            *([] if turns.is_empty else [turns]),
            self._stage([i, d], self._task["diff_query"].store([*self._at(query + i), d], sums[i, d])),
        ]

    def _loading(self, query: Int, i: Int) -> list[Stage]:
        """Return the stages that load a band's queries, diff_dst, log-sum-exp and sum(diff_dst * dst) into tiles.

        A query that saw no key has a log-sum-exp of -inf. It becomes +inf, so that all its probabilities are 0.
        """
        task, at, d, e, rows = self._task, self._at(query + i), self._d, self._e, self._rows
        queries = self._tile("queries", task.problem.query.dims[3], rows)
        gradients, offsets = self._tile("gradients", task.problem.value.dims[3], rows), self._tile("offsets", 2, rows)
        log_total, mean = (
            task.read("statistics", at),
            total([e], task.read("diff_dst", [*at, e]) * task.read("dst", [*at, e])),
        )
        early = task.problem.scale if abs(task.problem.scale) <= 1 else 1
        return [
            self._stage([d, i], queries.store([d, i], task.read("query", [*at, d]) * early)),
            self._stage([e, i], gradients.store([e, i], task.read("diff_dst", [*at, e]))),
            self._stage([i], offsets.store([0, i], where(log_total.equals(-math.inf), math.inf, log_total))),
            self._stage([i], offsets.store([1, i], mean)),
        ]

    def _shares(self, query: Int, i: Int, first: Int, j: Int) -> list[Stage]:
        """Return the stages that compute a tile's probabilities (`shares`) and the gradient of q @ k.T (`slopes`)."""
        scale, tiles, d, e = self._task.problem.scale, self._tiles, self._d, self._e
        shares, slopes = (self._tile(name, self._columns, self._rows) for name in ("shares", "slopes"))
        score = total([d], self._of_key("key", first + j, d) * tiles["queries"][d, i]) * (
            1 if abs(scale) <= 1 else scale
        )
        score = masked(self._task, score, [*self._at(query + i), first + j], self._lead)
        of_share = total([e], self._of_key("value", first + j, e) * tiles["gradients"][e, i])
        return [
            self._stage([j, i], shares.store([j, i], score)),
            self._stage([j, i], shares.store([j, i], softmax_weight(shares[j, i] - tiles["offsets"][0, i]))),
            self._stage([j, i], slopes.store([j, i], (of_share - tiles["offsets"][1, i]) * shares[j, i] * scale)),
        ]

    def _key_terms(self, query: Int, i: Int, j: Int) -> dict[str, Value]:
        task, at = self._task, self._at(query + i)
        return {
            "diff_key": total([i], self._tiles["slopes"][j, i] * task.read("query", [*at, self._d])),
            "diff_value": total([i], self._tiles["shares"][j, i] * task.read("diff_dst", [*at, self._e])),
        }

    def _bands(self) -> tuple[Int, Int]:
        """Return a loop variable over the bands of queries, and the first query of that band."""
        band = self._loop("band", ceil_div(self._queries, self._rows))
        return band, band * self._rows

    def _summed_in(self, name: str) -> Tensor:
        tensor = self._task[name]
        return tensor if tensor.dtype == "f32" else self._task.script.temporary(tensor.dims)

    def _at(self, query: Int) -> list[Int]:
        return [self._image, self._shared * self._group + self._member, query]

    def _of_key(self, name: str, key: Int, column: Int) -> Value:
        return self._task.read(name, [self._image, self._shared, key, column])

    def _loop(self, name: str, extent: Int) -> Int:
        self._loops.append(var(name, extent))
        return self._loops[-1]

    def _tile(self, name: str, *dims: int) -> Tensor:
        return self._tiles.setdefault(name, Tensor(f"tile of {name}", MemoryDesc(dims)))

    def _stage(self, over: Point, store: Store) -> Stage:
        return Stage.of(over, [store], inside=self._loops)

    def _add(self, over: Point, *parts: Stage) -> None:
        local = {tile.argument: tile.desc.size for tile in self._tiles.values()}
        self._task.script.add(Stage.block([self._image, self._shared, *over], local, *parts))


def _tile(task: Task[AttentionBackward]) -> tuple[int, int]:
    """Return the numbers of queries and keys in the largest tile that fits local memory."""
    room, depth, width = task.script.sizing.local_floats, task.problem.query.dims[3], task.problem.value.dims[3]
    rows = max(min(_MOST_QUERIES, estimate(task["query"].dims[2])), 1)
    columns = max(min(_MOST_KEYS, estimate(task["key"].dims[2])), 1)
    while rows * (depth + width + 2 + 2 * columns) + max(rows * depth, columns * (depth + width)) > room:
        require(rows * columns > 1, f"one query and one key need more than the {4 * room} bytes of local memory")
        rows, columns = (rows // 2, columns) if rows > columns else (rows, columns // 2)
    return rows, columns
