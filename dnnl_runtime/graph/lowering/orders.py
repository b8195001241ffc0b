"""Chooses the memory order of a formula's result. An order lists the axes from outermost to innermost."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.schemas.base import inverse
from dnnl_runtime.graph.definition.schemas.structure import transposition
from dnnl_runtime.graph.sizes.layouts import Dims, Layout, among_ones, compact, dense, reshaped
from dnnl_runtime.graph.sizes.symbols import hint, same
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import Term

WantedOrders: TypeAlias = Callable[[LogicalTensor], Dims | None]
_FEWEST_LANES = 5  # A shorter axis, such as an image's colour channels, does not fill a vector.


def wanted_order(dag: Dag, outputs: Mapping[int, LogicalTensor], tensor: LogicalTensor) -> Dims | None:
    """Return the order that saves a copy if the tensor is next reshaped or leaves the partition, and else None."""
    axes = tuple(range(len(tensor.shape)))
    while tensor.id not in outputs:
        readers = dag.consumers(tensor)
        kinds = {op.kind for op in readers}
        if kinds == {"StaticTranspose"}:
            axes = tuple(axes[axis] for axis in transposition(readers[0].attrs, len(axes)))
        elif kinds != {"StaticReshape"} or not same(readers[0].outputs[0].shape, tensor.shape):
            return axes if "StaticReshape" in kinds else None
        tensor = readers[0].outputs[0]
    layout = outputs[tensor.id].layout
    return None if layout.is_any else tuple(axes[axis] for axis in layout.order)


def chosen_order(terms: Sequence[Term], position: int, sources: Sequence[Layout], wanted: Dims | None) -> Dims:
    """Return the wanted order, or the order of the largest source if the wanted one needs vectors transposed."""
    known: list[tuple[int, Dims]] = []
    for term in terms[: position + 1]:
        known.append(_natural(term, terms, known, sources))
    (weight, order), dims = known[position], terms[position].dims
    if wanted is None:
        return order
    fastest = [[axis for axis in each if not same(dims[axis], 1)][-1:] for each in (order, wanted)]
    is_short = all(hint(dims[axis]) < _FEWEST_LANES for axis in fastest[0])
    return wanted if weight <= 1 or is_short or fastest[0] == fastest[1] else order


def gathered_order(order: Dims, axis: int, rank: int) -> Dims | None:
    """Return the order of a gather's result if it should follow that of its source, and None for row-major.

    A gather that takes whole pixels from an image whose channels are last, as a resize does, can then copy vectors.
    """
    if order == tuple(range(len(order))) or order[-1] == axis:
        return None
    more = rank - len(order)
    places = (range(axis, axis + more + 1) if each == axis else [each + more * (each > axis)] for each in order)
    return tuple(itertools.chain.from_iterable(places))


def copy_for_reshape(layout: Layout, dims: Dims) -> Layout | None:
    """For a reshape that must copy, return a layout with the same innermost axis that can be viewed with `dims`.

    Such a copy moves whole vectors, and leaves an image's channels last. None stands for a row-major copy, or no copy.
    """
    if layout.inner_blocks or reshaped(layout, dims):
        return None
    stored = compact(layout).dims
    moving = [axis for axis in layout.order if not same(stored[axis], 1)]
    if not moving or hint(stored[moving[-1]]) < _FEWEST_LANES:
        return None
    copy = dense(layout.dims, layout.dtype, sorted(range(layout.ndims), key=lambda axis: axis == moving[-1]))
    return copy if reshaped(copy, dims) else None


def _natural(
    term: Term, terms: Sequence[Term], known: Sequence[tuple[int, Dims]], sources: Sequence[Layout]
) -> tuple[int, Dims]:
    """Return the order that a term inherits from its largest source, after that source's number of elements."""
    dims: Any = term.dims
    row_major = tuple(range(len(dims)))
    if term.op == "input":
        layout = compact(sources[term.parameter])
        is_whole = same(layout.dims, dims)
        return math.prod(map(hint, layout.dims)), among_ones(layout.order, dims) if is_whole else row_major
    if not term.operands:
        return 0, row_major
    if term.op == "gather":
        weight, order = known[term.operands[0]]
        if len(order) == 1:  # A lookup in a vector is an elementwise function of the indices.
            return known[term.operands[1]]
        kept = gathered_order(order, term.parameter, len(dims))
        return (weight, kept) if kept else (0, row_major)
    weight, order = max((known[each] for each in term.operands), key=lambda pair: pair[0])
    if term.op == "transpose":
        return weight, tuple(inverse(term.parameter)[axis] for axis in order)
    if term.op == "reshape":
        source: Any = terms[term.operands[0]].dims
        view = reshaped(dense(source, DataType.f32, order), dims) if order != tuple(range(len(order))) else None
        return weight, among_ones(view.order if view else _by_runs(term.parameter, source, order), dims)
    lead = len(dims) - len(order)
    return weight, (*range(lead), *(axis + lead for axis in order))


def _by_runs(runs: Sequence[tuple[int, int]], source: Dims, order: Dims) -> Dims:
    """Return the order after a reshape that copies: each run of axes goes where its innermost source axis was."""
    source_axes, places = iter(range(len(source))), list[int]()
    for count, own_count in runs:
        moving = [axis for axis in itertools.islice(source_axes, count) if not same(source[axis], 1)]
        places += [max(map(order.index, moving), default=0)] * own_count
    return tuple(sorted(range(len(places)), key=places.__getitem__))
