"""Sorting and selection by integer keys, smallest first. Both are stable: equal keys keep their order.

Both work through the digits of the keys. So their cost is linear and their number of stages depends only on the keys'
width, which lets one plan serve lines of any length. For a small k, keys are selected one by one instead.
"""

from __future__ import annotations

from dnnl_runtime.compose.lines import LineReader, Lines, Table
from dnnl_runtime.formula import (
    Int,
    ceil_div,
    constant,
    identity,
    least,
    less,
    number_of,
    reduce,
    total,
    var,
    variables,
    where,
)

_MOST_RANKED = 128
"""Up to this length, a vectorized comparison of all pairs is cheaper than the histograms of a radix sort."""
_SORT_BITS = 8
_SEARCH_BITS = 2
_CPU_CHUNK, _GPU_CHUNK = 4096, 128


class _Chunks:
    """A line cut into chunks that run in parallel."""

    def __init__(self, lines: Lines, length: Int) -> None:
        size = _GPU_CHUNK if lines.script.sizing.team > 1 else _CPU_CHUNK
        self._lines, self.count = lines, ceil_div(length, size)
        self.chunk = var("chunk", self.count)
        self.offset = var("offset", least(size, length - self.chunk * size))
        self.position = self.chunk * size + self.offset

    def accumulate(self, counts: Table, totals: Table, bins: int) -> None:
        """Replace `counts` by its exclusive prefix sum over the chunks, and store the line's sums in `totals`."""
        each = var("bin", bins)
        _clear(self._lines, totals)
        self._lines.run(
            [each],
            counts.store([self.chunk, each], totals(each)),
            totals.store([each], totals(each) + counts(self.chunk, each)),
            in_order=[self.chunk],
        )


def sorted_positions(lines: Lines, key: LineReader, length: Int, kind: str) -> Table:
    """Return the positions sorted by key (an argsort), as integers of `kind`."""
    if isinstance(length, int) and length <= _MOST_RANKED:
        return _by_rank(lines, lines.tabulated(key, length), length, kind)
    return _by_digits(lines, key, length, kind)


def _by_rank(lines: Lines, keys: Table, length: int, kind: str) -> Table:
    own, other, order = var("own", length), var("other", length), lines.table([length], kind)
    precedes = (keys(other) < keys(own)) | (keys(other).equals(keys(own)) & less(other, own))
    rank = total([other], precedes.to("s32"))
    lines.run([own], order.store([rank.as_index(length - 1)], number_of(own, kind)))
    return order


def _by_digits(lines: Lines, key: LineReader, length: Int, kind: str) -> Table:
    """An LSD radix sort. Each round shifts its digit out of the keys, so all rounds use the same kernels."""
    each, chunks, bins = var("position", length), _Chunks(lines, length), 1 << _SORT_BITS
    key_kind = key(each).kind
    keys, old_keys, order, old_order = (lines.table([length], of) for of in (key_kind, key_kind, kind, kind))
    counts, totals, starts = (lines.table(dims, kind) for dims in ([chunks.count, bins], [bins], [bins]))
    unsigned = key(each) ^ identity("max", key_kind)
    lines.run([each], keys.store([each], unsigned), order.store([each], number_of(each, kind)))
    _clear(lines, starts)

    with lines.script.repeating(int(key_kind[1:]) // _SORT_BITS):
        lines.run([each], old_keys.store([each], keys(each)), old_order.store([each], order(each)))
        digit = (old_keys(chunks.position) & bins - 1).as_index(bins - 1)
        count_one = counts.store([chunks.chunk, digit], counts(chunks.chunk, digit) + 1)
        _clear(lines, counts)
        lines.run([chunks.chunk], count_one, in_order=[chunks.offset])
        chunks.accumulate(counts, totals, bins)
        lower = var("lower", bins - 1)
        lines.run([], starts.store([lower + 1], starts(lower) + totals(lower)), in_order=[lower])
        place = [(starts(digit) + counts(chunks.chunk, digit)).as_index(length - 1)]
        moves = (
            keys.store(place, old_keys(chunks.position) >> _SORT_BITS),
            order.store(place, old_order(chunks.position)),
        )
        lines.run([chunks.chunk], *moves, count_one, in_order=[chunks.offset])
    return order


def first_positions(lines: Lines, key: LineReader, length: Int, k: int) -> Table:
    """Return the positions of the k smallest s32 keys, sorted by key. Each takes one pass over the line.

    Each key is packed with its position into an s64, so no two are equal. A pass finds the smallest one above the last.
    """
    pairs = lines.tabulated(lambda at: key(at).to("s64") * 2**32 + number_of(at, "s64") + 1, length)
    order, rank, last = lines.table([k], "s32"), lines.table([], "s32"), lines.table([], "s64")
    lines.run([], rank.store([], constant(0, "s32")), last.store([], identity("max", "s64")))
    with lines.script.repeating(k):
        each = var("position", length)
        best = reduce("min", [each], where(pairs(each) > last(), pairs(each), identity("min", "s64")))
        position = ((best - 1) & 2**31 - 1).to("s32")
        lines.run([], order.store([rank().as_index(k - 1)], position), last.store([], best), rank.store([], rank() + 1))
    return order


def least_positions(lines: Lines, key: LineReader, length: Int, k: Int, kind: str) -> Table:
    """Return the positions of the k smallest keys, in the order of the line."""
    keys, chunks = lines.tabulated(key, length), _Chunks(lines, length)
    limit = _kth_least(lines, keys, length, k, kind)()
    is_below, is_tie = keys(chunks.position) < limit, keys(chunks.position).equals(limit)
    counts, totals, chosen = (lines.table(dims, kind) for dims in ([chunks.count, 2], [2], [k]))
    terms = [([chunks.chunk, column], mask.to(kind)) for column, mask in enumerate((is_below, is_tie))]
    lines.run([chunks.chunk], *(counts.store(at, total([chunks.offset], term)) for at, term in terms))
    chunks.accumulate(counts, totals, 2)

    # All keys below the limit are taken, and the first of those that equal it fill the remaining room.
    below, ties, room = counts(chunks.chunk, 0), counts(chunks.chunk, 1), number_of(k, kind) - totals(0)
    place, is_taken = (below + ties.at_most(room)).as_index(k - 1), is_below | (is_tie & (ties < room))
    lines.run(
        [chunks.chunk],
        chosen.store([place], number_of(chunks.position, kind), is_taken),
        *(counts.store(at, counts(*at) + term) for at, term in terms),
        in_order=[chunks.offset],
    )
    return chosen


def _kth_least(lines: Lines, keys: Table, length: Int, k: Int, kind: str) -> Table:
    """Find the k-th smallest key, digit by digit from the top: the largest number with fewer than k keys below it."""
    each = var("position", length)
    key_kind = keys(each).kind
    found, unit, bits = lines.table([], key_kind), lines.table([], key_kind), int(key_kind[1:])
    lines.run(
        [], found.store([], identity("max", key_kind)), unit.store([], constant(1 << bits - _SEARCH_BITS, key_kind))
    )
    with lines.script.repeating(bits // _SEARCH_BITS):
        raised = found()
        for digit in range(1, 1 << _SEARCH_BITS):
            below = total([each], (keys(each) < found() + unit() * digit).to(kind))
            raised += unit() * (below < number_of(k, kind)).to(key_kind)
        lines.run([], found.store([], raised), unit.store([], unit() >> _SEARCH_BITS))
    return found


def _clear(lines: Lines, table: Table) -> None:
    at = variables("cleared", table.tensor.dims[1:])
    lines.run(at, table.store(at, constant(0, table.tensor.dtype.value)))
