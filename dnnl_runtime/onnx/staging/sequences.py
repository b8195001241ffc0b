"""Ops on sequences and optionals. They pass tensors on without copying; only splitting and joining copy them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from dnnl_runtime.errors import check
from dnnl_runtime.graph.running.stage_graph import Held
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.definition import OnnxNode
from dnnl_runtime.onnx.staging.nodes import NodeStep
from dnnl_runtime.onnx.staging.script import Context
from dnnl_runtime.onnx.staging.values import (
    NOTHING,
    RunValue,
    Tensors,
    Values,
    axis_among,
    concatenated,
    integer,
    sequence,
    stacked,
    tensor,
)

_Attrs: TypeAlias = Mapping[str, Any]


class SequenceStep(NodeStep):
    def __init__(self, node: OnnxNode) -> None:
        super().__init__(node)
        self._op_type = node.op_type

    def _results(self, inputs: list[RunValue], captured: Values, context: Context) -> Sequence[RunValue]:
        return [_OPS[self._op_type](self._attrs, *inputs)]


def _element(attrs: _Attrs, optional: RunValue) -> RunValue:
    check(optional is not NOTHING, "the optional is empty")
    return optional


def _constructed(attrs: _Attrs, *given: RunValue) -> Tensors:
    items = [tensor("an input", each) for each in given]
    check(len({each.form[1] for each in items}) == 1, "its inputs have different types")
    return Tensors(items[0].form[1], items)


def _at(attrs: _Attrs, given: RunValue, position: RunValue) -> Held:
    items = sequence("the input", given)
    return items[_position(items, integer("the position", position), items.length - 1)]


def _inserted(attrs: _Attrs, given: RunValue, new: RunValue, position: RunValue = NOTHING) -> Tensors:
    items, item = sequence("the first input", given), tensor("the second input", new)
    check(item.form[1] == items.dtype, f"the tensor is {item.form[1]}, but the sequence holds {items.dtype}")
    place = items.length if position is NOTHING else integer("the position", position)
    return items.inserted(_position(items, place, items.length), item)


def _erased(attrs: _Attrs, given: RunValue, position: RunValue = NOTHING) -> Tensors:
    items, place = sequence("the input", given), -1 if position is NOTHING else integer("the position", position)
    return items.without(_position(items, place, items.length - 1))


def _position(items: Tensors, position: int, last: int) -> int:
    check(-items.length <= position <= last, f"the position is {position}, but the sequence has {items.length} tensors")
    return position + items.length if position < 0 else position


def _split(attrs: _Attrs, given: RunValue, split: RunValue = NOTHING) -> Tensors:
    whole = tensor("the input", given)
    axis = axis_among(attrs["axis"], whole.array.ndim)
    extent, before = whole.array.shape[axis], (slice(None),) * axis
    if split is NOTHING and not attrs["keepdims"]:
        lines, pattern = np.moveaxis(whole.array, axis, 0), [*whole.pattern[:axis], *whole.pattern[axis + 1 :]]
        return Tensors(whole.form[1], [Held(lines[n, ...], pattern) for n in range(extent)])
    if split is NOTHING or not tensor("split", split).array.ndim:
        size = 1 if split is NOTHING else integer("split", split)
        check(size > 0, f"split is {size}, expected 1 or more")
        starts = [*range(0, extent, size), extent]
    else:
        sizes = tensor("split", split).array
        is_sound = sizes.ndim == 1 and sizes.dtype.kind == "i" and (sizes >= 0).all() and sum(sizes.tolist()) == extent
        check(is_sound, f"the sizes {sizes} do not divide {extent} elements")
        starts = list(itertools.accumulate(sizes.tolist(), initial=0))
    parts = [whole.array[(*before, slice(start, stop))] for start, stop in itertools.pairwise(starts)]
    pattern = list(whole.pattern)
    return Tensors(whole.form[1], [Held(x, [*pattern[:axis], x.shape[axis], *pattern[axis + 1 :]]) for x in parts])


def _joined(attrs: _Attrs, given: RunValue) -> Held:
    parts = [each.array for each in sequence("the input", given).as_list()]
    check(parts, "the sequence is empty")
    return (stacked if attrs["new_axis"] else concatenated)(parts, attrs["axis"])


_OPS: dict[str, Callable[..., RunValue]] = {
    "Optional": lambda attrs, value=NOTHING: value,
    "OptionalHasElement": lambda attrs, value=NOTHING: Held(np.array(value is not NOTHING)),
    "OptionalGetElement": _element,
    "SequenceEmpty": lambda attrs: Tensors((attrs.get("dtype") or DataType.f32).numpy, []),
    "SequenceConstruct": _constructed,
    "SequenceLength": lambda attrs, given: Held(np.array(sequence("the input", given).length, np.int64)),
    "SequenceAt": _at,
    "SequenceInsert": _inserted,
    "SequenceErase": _erased,
    "SplitToSequence": _split,
    "ConcatFromSequence": _joined,
}
