"""Slicing, splitting, concatenation and padding."""

from __future__ import annotations

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import axes_of, axis_of, concat, full, narrow, pad, split, where
from dnnl_runtime.graph.building.folding import holds_symbols
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, Results, converts


@converts("Concat")
def _concat(call: Call, *parts: Traced) -> Traced:
    return concat(parts, call["axis"])


@converts("Slice")
def _slice(
    call: Call,
    x: Traced,
    starts: Traced | None = None,
    ends: Traced | None = None,
    axes: Traced | None = None,
    steps: Traced | None = None,
) -> Traced:
    firsts, lasts = call.numbers("starts", starts) or [], call.numbers("ends", ends) or []
    given = call.numbers("axes", axes)
    named = axes_of(range(len(firsts)) if given is None else given, x.rank)
    strides = steps.numbers() if steps else [1] * len(firsts)
    check(len(firsts) == len(lasts) == len(named) == len(strides), "starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(named, firsts, lasts, strides, strict=True):
        x = narrow(x, axis, *_run(x.shape[axis], start, end, int(step)))
    return x


def _run(extent: int, start: int, end: int, step: int) -> tuple[int, int, int]:
    """Return a slice's start, count and step. It uses only inequalities, which do not specialize open dims."""
    check(step, "a step is 0")
    start, end = (bound + extent if bound < 0 else bound for bound in (start, end))
    if step > 0:
        start, end = max(start, 0), min(extent, end)
    else:
        start, end = min(extent - 1, max(start, 0)), max(end, -1)
    distance = end - start if step > 0 else start - end
    if distance < 1:
        return 0, 0, 1
    count = (distance + abs(step) - 1) // abs(step)
    return start, count, 1 if same(count, 1) else step


@converts("Split")
def _split(call: Call, x: Traced, given: Traced | None = None) -> Results:
    axis, count = axis_of(call["axis"], x.rank), len(call.node.outputs)
    extent, sizes = x.shape[axis], call.numbers("split", given)
    if not sizes:
        check(call["num_outputs"] in (None, count), f"num_outputs is {call['num_outputs']}, but it has {count}")
        check(call["num_outputs"] or not extent % count, f"{extent} elements do not make {count} equal parts")
        share = (extent + count - 1) // count
        sizes = [max(min(share, extent - number * share), 0) for number in range(count)]
    fits = len(sizes) == count and all(size >= 0 for size in sizes) and sum(sizes) == extent
    check(fits, f"the sizes {sizes} do not divide {extent} elements among {count} outputs")
    return split(x, axis, sizes)


@converts("Pad")
def _pad(
    call: Call, x: Traced, pads: Traced | None = None, fill: Traced | None = None, axes: Traced | None = None
) -> Traced:
    amounts = call.numbers("pads", pads) or []
    named = axes_of(axes.numbers() if axes else range(x.rank), x.rank)
    check(len(amounts) == 2 * len(named), f"pads is {amounts}, expected two numbers for each of {len(named)} axes")
    begins, ends = [0] * x.rank, [0] * x.rank
    for axis, before, after in zip(named, amounts, amounts[len(named) :], strict=False):
        begins[axis], ends[axis] = before, after
    mode = call.choice("mode", "constant", "edge", "reflect", "wrap")
    if not fill or not fill.size or mode != "constant":
        return _padded(x, begins, ends, mode, call["value"] or 0)
    if fill.array is not None and not holds_symbols(fill.array):
        return _padded(x, begins, ends, mode, fill.number())
    is_inside = _padded(full(x.shape, 1, DataType.u8), begins, ends, mode, 0).differs(0)
    return where(is_inside, _padded(x, begins, ends, mode, 0), fill.reshape(()))


def _padded(x: Traced, begins: list[int], ends: list[int], mode: str, value: float) -> Traced:
    if mode == "constant" and any(n < 0 for n in (*begins, *ends)):  # Negative pads may crop the new padding.
        x = pad(x, [max(n, 0) for n in begins], [max(n, 0) for n in ends], mode, value)
        begins, ends = [min(n, 0) for n in begins], [min(n, 0) for n in ends]
    return pad(x, begins, ends, mode, value)
