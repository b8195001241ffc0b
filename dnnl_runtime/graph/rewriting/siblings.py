"""Merges the products of one tensor with several constant matrices, such as query, key and value, into one."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from dnnl_runtime.graph.backends.backend import Subgraph
from dnnl_runtime.graph.backends.numerics import overflows, underflows
from dnnl_runtime.graph.definition.expressions import POINTWISE_KINDS
from dnnl_runtime.graph.definition.functions import DEQUANTIZE, FUSED_TYPES, NARROW_MATMUL, QUANTIZE
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor, known_dtype
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.rewriting.editor import Editor
from dnnl_runtime.graph.sizes.layouts import replaced
from dnnl_runtime.graph.sizes.symbols import is_symbolic

_LEAST_WEIGHTS = 1 << 12  # Smaller matrices do not repay the time to compile the copies that join them.


class _Projection(NamedTuple):
    ops: tuple[Op, ...]
    """The product, and the op that adds its bias if there is one."""
    bias: LogicalTensor | None

    @property
    def axis(self) -> int:
        """The axis of the weights that holds the output columns."""
        return 0 if self.ops[0].attrs["transpose_b"] else 1

    @property
    def matrices(self) -> Sequence[LogicalTensor]:
        """The weights, and any scales and zero points."""
        inputs = self.ops[0].inputs
        return (inputs[1], *inputs[len(inputs) - len(self.ops[0].attrs.get("parameters", ())) :])

    @property
    def columns(self) -> int:
        return self.matrices[0].shape[self.axis]

    @property
    def family(self) -> Hashable:
        """A key that is equal for projections that can be joined."""
        product, forms = self.ops[0], [(each.dtype, each.shape[1 - self.axis]) for each in self.matrices]
        types = product.outputs[0].dtype, self.bias and self.bias.dtype
        return product.kind, product.inputs[0].id, *product.attrs.values(), *forms, *types


def join_siblings(editor: Editor, subgraph: Subgraph) -> None:
    """Join sibling products, except those with post-ops, which would then need a separate pass over memory."""
    constants, families = editor.constants(), defaultdict(list)
    for op in editor.dag.ops:
        if _is_projection(editor, op, constants) and _fits_precision(editor, op, subgraph):
            projection = _with_bias(editor, op, constants)
            if projection and not _has_epilogue(editor, projection.ops[-1].outputs[0]):
                families[projection.family].append(projection)
    joined = {family[0].ops[0]: family for family in families.values() if family[1:]}
    taken = {op for family in joined.values() for each in family for op in each.ops}
    for op in editor.dag.ops:
        if op in joined:
            _join(editor, joined[op])
        elif op not in taken:
            editor.keep(op)


def _is_projection(editor: Editor, op: Op, constants: Collection[int]) -> bool:
    if op.kind not in ("MatMul", NARROW_MATMUL) or any(tensor.id not in constants for tensor in op.inputs[1:]):
        return False
    (src, weights), source = op.inputs[:2], editor.dag.producer(op.inputs[0])
    if len(weights.shape) != 2 or is_symbolic(*(dim for tensor in op.inputs[1:] for dim in tensor.shape)):
        return False
    is_real = src.dtype in FUSED_TYPES and op.outputs[0].dtype in FUSED_TYPES
    is_real &= not (source and source.kind in DEQUANTIZE)  # Grouping turns that into an integer product.
    return is_real and src.id not in constants and weights.shape[0] * weights.shape[1] >= _LEAST_WEIGHTS


def _fits_precision(editor: Editor, product: Op, subgraph: Subgraph) -> bool:
    """Whether the weights fit the precision. If joined, weights that do not would go unnoticed or force all to f32."""
    weights, precision = product.inputs[1], subgraph.precision
    while (op := editor.dag.producer(weights)) and op.inputs:
        weights = op.inputs[0]
    size = subgraph.magnitudes.get(weights.id, 0)
    return precision is None or not (overflows(size, precision) or underflows(size, precision))


def _with_bias(editor: Editor, product: Op, constants: Collection[int]) -> _Projection | None:
    (result,), plain = product.outputs, _Projection((product,), None)
    if len(product.inputs) > len(plain.matrices) + 1:
        return plain._replace(bias=product.inputs[2]) if product.inputs[2].shape == (plain.columns,) else None
    readers = editor.dag.consumers(result)
    if len(readers) == 1 and readers[0].kind == "Add" and not editor.is_output(result):
        (add,), bias = readers, readers[0].inputs[readers[0].inputs[0].id == result.id]
        if (
            bias.id in constants
            and bias.shape == (plain.columns,)
            and bias.dtype == add.outputs[0].dtype == result.dtype
        ):
            return _Projection((product, add), bias)
    return plain


def _has_epilogue(editor: Editor, result: LogicalTensor) -> bool:
    """Whether a post-op could follow. A partition output counts too, since a slice would have to be copied to it."""
    kinds = (*POINTWISE_KINDS, *QUANTIZE)
    return editor.is_output(result) or any(op.kind in kinds for op in editor.dag.consumers(result))


def _join(editor: Editor, family: Sequence[_Projection]) -> None:
    first, origins, widths = family[0], [op for each in family for op in each.ops], [each.columns for each in family]
    product, result = first.ops[0], first.ops[0].outputs[0]
    weights, *parameters = (
        _side_by_side(editor, origins, parts, widths, first.axis)
        for parts in zip(*(each.matrices for each in family), strict=True)
    )
    biases = [each.bias for each in family if each.bias]
    bias = [editor.add(origins, "Concat", *biases, axis=0)] if biases else []
    inputs, dims = [product.inputs[0], weights, *bias, *parameters], replaced(result.shape, -1, sum(widths))
    whole = editor.add_unchecked(origins, product.kind, inputs, dims, known_dtype(result), product.attrs)
    for each, start in zip(family, itertools.accumulate(widths, initial=0), strict=False):
        shape, starts = each.ops[-1].outputs[0].shape, replaced((0,) * len(dims), -1, start)
        editor.replace(each.ops[-1], each.ops, "Slice", whole, shape=shape, starts=starts)


def _side_by_side(
    editor: Editor, origins: Sequence[Op], parts: Sequence[LogicalTensor], widths: Sequence[int], axis: int
) -> LogicalTensor:
    add, sources = partial(editor.add, origins), [editor.dag.producer(part) for part in parts]
    if len({part.id for part in parts}) == 1 and parts[0].shape[axis] == 1 < max(widths):
        return parts[0]
    packed = [op.inputs[0] for op in sources if op and op.kind == "Unpack"]
    if (
        axis == 0 and len(packed) == len(parts) and len({each.dtype for each in packed}) == 1
    ):  # Concatenating whole bytes is much faster.
        return add("Unpack", add("Concat", *packed, axis=0), dtype=parts[0].dtype)
    shapes = [replaced(part.shape, axis, width) for part, width in zip(parts, widths, strict=True)]
    whole = [x if x.shape == dims else add("Expand", x, shape=dims) for x, dims in zip(parts, shapes, strict=True)]
    return add("Concat", *whole, axis=axis)
