"""In-place updates of outputs that differ from an input in only a few elements, such as a key-value cache.

The `Concat` or `Scatter` that produces such an output becomes an `Overwrite`. That op has no schema, since only this
module creates it. It stores the updates at their indices and leaves the rest of its output as the caller passed it, so
it must write directly to an output of the graph.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dnnl_runtime import api
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.building.algebra import positions, where
from dnnl_runtime.graph.building.outline import Outline
from dnnl_runtime.graph.building.splicing import Splicer
from dnnl_runtime.graph.building.traced import Traced
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.functions import REARRANGEMENTS
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor, known_dtype
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.base import inverse
from dnnl_runtime.graph.definition.schemas.structure import transposition
from dnnl_runtime.graph.sizes.layouts import Layout, dense, reshaped
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType, MemoryDesc


class _Write(NamedTuple):
    op: Op
    """The Concat or the Scatter."""
    views: Sequence[Op]
    """The reshapes and transposes between the op's result and the graph's output."""
    layout: Layout
    """The layout of the op's result within the output's memory."""


def overwriting(outline: Outline, pairs: Mapping[str, str], engine: api.Engine) -> Outline:
    """Rewrite the outline so that as many outputs in `pairs` as possible are updated in their inputs' memory.

    `Outline.overwritten` lists those outputs. All dims must be known, at least as symbols. If an output is longer than
    its input, the memory must have room for it, and hold zeros past the input. A call that fails one of the checks
    changes no element of the input.
    """
    dag, conditions = outline.dag, [outline.outputs[name] for name in outline.complaints or ()]
    checks = set(dag.needed_for(conditions))
    found = {name: _write(dag, outline.inputs[source], outline.outputs[name]) for name, source in pairs.items()}
    # A scatter waits for the checks. A concat need not, since it writes only past the end of the input.
    writes = {
        name: each for name, each in found.items() if each and (each.op.kind == "Concat" or each.op not in checks)
    }
    if not writes or not _can_overwrite(engine):
        return outline

    splicer, outputs = Splicer(outline), dict(outline.outputs)
    is_valid = functools.reduce(Traced.__and__, map(splicer.read, conditions)) if conditions else None
    for name, write in writes.items():
        outputs[name] = _overwrite(splicer, write, outputs[name], is_valid)
    return splicer.finished(outputs)._replace(overwritten={name: pairs[name] for name in writes})


def _write(dag: Dag, source: LogicalTensor, output: LogicalTensor) -> _Write | None:
    """Find the op that updates `source` into `output`. Returns None unless every old element keeps its address."""
    views, result = _views_before(dag, output)
    op = dag.producer(result)
    if not op or op.kind not in ("Concat", "Scatter") or known_dtype(output).bits < 8 or not all(source.shape):
        return None
    if any(each.dtype != output.dtype for each in (source, result, op.inputs[0], op.inputs[-1])):
        return None
    before, padding = op.inputs[0], dag.producer(op.inputs[0])
    if op.kind == "Scatter" and padding and _appends_zeros(padding):
        before = padding.inputs[0]
    source_views, origin = _views_before(dag, before)
    if op.kind == "Concat":
        can_write = len(op.inputs) == 2
    else:  # The scatter must be the only reader of the old elements, since another might run after the write.
        way = {origin.id, op.inputs[0].id, *(view.outputs[0].id for view in source_views)}
        can_write = op.attrs["algorithm"] == "replace" and all(len(dag.consumers(dag.tensors[n])) == 1 for n in way)
    if origin.id != source.id or not can_write or not all(op.inputs[-1].shape):
        return None
    old = _through(source, [(view, False) for view in source_views])
    new = _through(output, [(view, True) for view in reversed(views)])
    if not (old and new and new.is_dense):
        return None
    stays = all(same(dim, 1) or same(a, b) for dim, a, b in zip(old.dims, old.strides, new.strides, strict=True))
    grown = [axis for axis, dim in enumerate(old.dims) if not same(dim, new.dims[axis])]
    is_prefix = all(same(new.dims[axis] * new.strides[axis], new.size) for axis in grown)
    return _Write(op, views, new) if stays and is_prefix else None


def _views_before(dag: Dag, tensor: LogicalTensor) -> tuple[list[Op], LogicalTensor]:
    """Return the reshapes and transposes that produce a tensor, in execution order, and the tensor they start from."""
    views = list[Op]()
    while (op := dag.producer(tensor)) and op.kind in REARRANGEMENTS and op.inputs[0].dtype == tensor.dtype:
        views.insert(0, op)
        tensor = op.inputs[0]
    return views, tensor


def _through(port: LogicalTensor, views: Sequence[tuple[Op, bool]]) -> Layout | None:
    """Return the layout of a row-major tensor after some views. A view paired with True is applied in reverse."""
    layout: Layout | None = dense(port.shape, known_dtype(port))
    for view, is_backwards in views:
        if layout and view.kind == "StaticReshape":
            layout = reshaped(layout, (view.inputs if is_backwards else view.outputs)[0].shape)
        elif layout:
            order = transposition(view.attrs, layout.ndims)
            layout = layout.permute_axes(order if is_backwards else inverse(order))
    return layout


def _appends_zeros(op: Op) -> bool:
    if op.kind != "Pad" or op.attrs["mode"] != "constant" or str(float(op.attrs["value"])) != "0.0":
        return False
    return all(same(count, 0) for count in op.attrs["pads_begin"]) and min(op.attrs["pads_end"], default=0) >= 0


def _can_overwrite(engine: api.Engine) -> bool:
    try:
        api.scatter(engine, None, MemoryDesc((1,), "s32"), MemoryDesc((1,)), MemoryDesc((2,)))
    except Unimplemented:
        return False
    return True


def _overwrite(splicer: Splicer, write: _Write, output: LogicalTensor, is_valid: Traced | None) -> LogicalTensor:
    """Add the `Overwrite` and return the new output. Readers of the Concat or Scatter now read a view of it."""
    op, views, layout = write
    axis, updates = op.attrs["axis"] % layout.ndims, op.inputs[-1]
    if op.kind == "Concat":
        indices = positions(updates.shape, axis, DataType.s64) + op.inputs[0].shape[axis]
    else:
        indices = splicer.read(op.inputs[1])
        # After a failed check, the indices are out of range, so nothing is written.
        indices = where(is_valid, indices.to(DataType.s64), 2**62) if is_valid else indices
    result = splicer.new_tensor(known_dtype(output), output.shape)
    attrs = {"shape": layout.dims, "order": layout.order, "axis": axis, "distinct": op.attrs.get("distinct", True)}
    splicer.add("Overwrite", [splicer.tensor(indices, op.name), updates], result, op.name, **attrs)

    x = splicer.read(result)
    for view in reversed(views):
        is_reshape = view.kind == "StaticReshape"
        x = x.reshape(view.inputs[0].shape) if is_reshape else x.transpose(inverse(transposition(view.attrs, x.rank)))
    splicer.add("StaticTranspose", [splicer.tensor(x, op.name)], op.outputs[0], op.name, order=tuple(range(x.rank)))
    return result
