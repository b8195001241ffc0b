"""Non-maximum suppression. Each (image, class) pair is a line, whose boxes are tried in order of falling score.

The scores are not sorted, since most boxes fail the threshold or are never reached. Instead, a wide tree stores the
best key under each node. One pass over the scores builds it, and taking a box rescans one node on each level.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from dnnl_runtime.compose.lines import LineReader, Lines, Table
from dnnl_runtime.compose.ordering import ordinal
from dnnl_runtime.compose.task import Task
from dnnl_runtime.formula import (
    TRUE,
    Int,
    Store,
    Value,
    ceil_div,
    constant,
    identity,
    least,
    number_of,
    reduce,
    var,
    where,
)
from dnnl_runtime.formula.conversions import kind_of
from dnnl_runtime.problems import NonMaxSuppression
from dnnl_runtime.problems.suppression import MOST_BOXES

_LEAF, _BRANCH = 64, 32
"""The number of boxes under a leaf of the tree, and of leaves under a branch."""
_TURNS = 64
"""Formulas have no `break`. So the loop over boxes is cut into rounds this long, which a finished line skips."""
_NONE = identity("min", "s64")


class _Box(NamedTuple):
    left: Value
    top: Value
    right: Value
    bottom: Value
    area: Value
    """NaN for an empty box, so that it never suppresses another or is suppressed."""

    def overlap(self, other: _Box) -> Value:
        """The intersection over the union."""
        width = _smaller(self.right, other.right) - _larger(self.left, other.left)
        height = _smaller(self.bottom, other.bottom) - _larger(self.top, other.top)
        common = where((width > 0) & (height > 0), width * height, 0)
        return common / (self.area + other.area - common)


class _Queue:
    """A priority queue of one line's keys, smallest first.

    Keys are distinct, so the ones already taken need no mark: they are exactly those up to the last one taken.
    """

    def __init__(self, lines: Lines, key: LineReader, counts: LineReader, length: Int) -> None:
        """`counts` tells whether a position is in the queue at all."""
        self._key, self._counts, self._length = key, counts, length
        self._branches = ceil_div(length, _LEAF * _BRANCH)
        leaves = self._branches * _BRANCH

        def has_keys(leaf: Int) -> Value:
            each = self._member(leaf)
            return reduce("max", [each], counts(leaf * _LEAF + each).to("s32"))

        # With a score threshold most leaves are empty. Checking for that is much cheaper than computing their keys.
        is_used = None if counts(0) is TRUE else lines.tabulated(has_keys, leaves)
        self._leaves = lines.tabulated(
            lambda leaf: self._least_key(leaf, _itself, is_used(leaf).as_index(1) if is_used else 1), leaves
        )
        self._tops = lines.tabulated(lambda branch: self._least_leaf(branch, _itself), self._branches)

    def first(self) -> Value:
        return self._least_top(_itself)

    def after(self, taken: Value, position: Int) -> tuple[Value, list[Store]]:
        """Return the next key after `taken`, and the stores that remove `taken` from the tree."""

        def remaining(key: Value) -> Value:
            return where(key > taken, key, _NONE)

        leaf, branch = position // _LEAF, position // (_LEAF * _BRANCH)
        of_leaf = self._least_key(leaf, remaining)
        of_branch = self._least_leaf(branch, remaining).at_most(of_leaf)
        stores = [self._leaves.store([leaf], of_leaf), self._tops.store([branch], of_branch)]
        return self._least_top(remaining).at_most(of_branch), stores

    def _member(self, leaf: Int, is_used: Int = 1) -> Int:
        return var("member", least(_LEAF * is_used, self._length - least(leaf * _LEAF, self._length)))

    def _least_key(self, leaf: Int, sift: Callable[[Value], Value], is_used: Int = 1) -> Value:
        each = self._member(leaf, is_used)
        position = leaf * _LEAF + each
        return reduce("min", [each], sift(where(self._counts(position), self._key(position), _NONE)))

    def _least_leaf(self, branch: Int, sift: Callable[[Value], Value]) -> Value:
        each = var("leaf", _BRANCH)
        return reduce("min", [each], sift(self._leaves(branch * _BRANCH + each)))

    def _least_top(self, sift: Callable[[Value], Value]) -> Value:
        each = var("branch", self._branches)
        return reduce("min", [each], sift(self._tops(each)))


def non_max_suppression(task: Task[NonMaxSuppression]) -> None:
    script, (images, classes, boxes), most = task.script, task["scores"].dims, task.problem.max_per_class
    lines, room = (
        Lines(script, (images, classes, boxes), 2),
        boxes if most is None else least(boxes, min(most, MOST_BOXES)),
    )
    if 0 in (images, classes, room):
        script.run([], task["count"].store([0], constant(0, "s32")))
        return
    chosen, counts = _choose(task, lines, boxes, room)

    starts, line = script.temporary([lines.count + 1], "s64"), var("line", lines.count)
    script.run([], starts.store([0], constant(0, "s64")))
    script.run([], starts.store([line + 1], starts[[line]] + counts.tensor[[line]].to("s64")), in_order=[line])
    script.run([], task["count"].store([0], starts[[lines.count]]))
    rank = var("rank", counts().as_index(room))
    row = starts[[lines.number]].as_index(task["dst"].dims[0]) + rank
    columns = [*(number_of(each, "s64") for each in lines.variables), chosen(rank)]
    lines.run([], *(task["dst"].store([row, number], column) for number, column in enumerate(columns)))


def _choose(task: Task[NonMaxSuppression], lines: Lines, boxes: Int, room: Int) -> tuple[Table, Table]:
    """Return tables of the boxes that each line keeps, and of their number."""
    queue = _Queue(lines, partial(_key, task, lines), partial(_counts, task, lines), boxes)
    kind = kind_of(task["boxes"].dtype)
    limit = number_of(room, "s64").at_most(task["limit"][[0]].to("s64")) if "limit" in task else number_of(room, "s64")
    chosen, kept = lines.table([room], "s32"), lines.table([len(_Box._fields), room], kind)
    count, current, is_going = lines.table([], "s32"), lines.table([], "s64"), lines.table([], "s32")

    def continuing(key: Value, new_count: Value) -> list[Store]:
        """Return the stores that move on to `key`.

        The outer loop tests a separate flag, `is_going`. If it tested `current`, a compiler would reuse that load in
        the inner loop, where it is stale.
        """
        key = where(new_count.to("s64") < limit, key, _NONE)
        return [count.store([], new_count), current.store([], key), is_going.store([], (key < _NONE).to("s32"))]

    lines.run([], *continuing(queue.first(), constant(0, "s32")))

    number = (current() & MOST_BOXES).to("s32")
    position, place = number.as_index(boxes - 1), count().as_index(room - 1)
    box, earlier = _box(task, lines, position), var("earlier", place)
    overlaps = box.overlap(_Box(*(kept(field, earlier) for field in range(len(box)))))
    suppressors = reduce("max", [earlier], (overlaps > task["iou_threshold"][[0]].to(kind)).to("s32"))
    following, stores = queue.after(current(), position)
    # Each box is written after the kept ones unconditionally. If it is suppressed, the next box overwrites it.
    stores += [chosen.store([place], number), *(kept.store([field, place], x) for field, x in enumerate(box))]
    loops = [
        var("round", ceil_div(boxes, _TURNS)),
        var("turn", is_going().as_index(1) * _TURNS),
        var("once", (current() < _NONE).to("s32").as_index(1)),
    ]
    lines.run([], *stores, *continuing(following, count() + (suppressors < 1).to("s32")), in_order=loops)
    return chosen, count


def _key(task: Task[NonMaxSuppression], lines: Lines, box: Int) -> Value:
    """Return a box's sort key. Higher scores give smaller keys, and ties go to the earlier box."""
    return ((ordinal(task["scores"][lines.at(box)]) ^ -1).to("s64") << 32) | number_of(box, "s64")


def _counts(task: Task[NonMaxSuppression], lines: Lines, box: Int) -> Value:
    if "score_threshold" not in task:
        return TRUE
    threshold = task["score_threshold"][[0]]
    return task["scores"][lines.at(box)].to(threshold.kind) > threshold


def _box(task: Task[NonMaxSuppression], lines: Lines, position: Int) -> _Box:
    a, b, c, d = (task["boxes"][[lines.variables[0], position, part]] for part in range(4))
    if task.problem.centred:
        left, top, right, bottom = a - c * 0.5, b - d * 0.5, a + c * 0.5, b + d * 0.5
    else:
        left, top, right, bottom = a.at_most(c), b.at_most(d), a.at_least(c), b.at_least(d)
    area = (right - left) * (bottom - top)
    return _Box(left, top, right, bottom, where(area > 0, area, float("nan")))


def _smaller(a: Value, b: Value) -> Value:
    """A minimum that need not propagate NaN, and so compiles to one instruction."""
    return where(a < b, a, b)


def _larger(a: Value, b: Value) -> Value:
    return where(a > b, a, b)


def _itself(key: Value) -> Value:
    return key
