"""Rewrites that keep work on 8-bit tensors in 8 bits. They change no value."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from dnnl_runtime.graph.definition.expressions import POINTWISE_KINDS
from dnnl_runtime.graph.definition.functions import DEQUANTIZE, QUANTIZE
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.windows import channels_first, sliding_axes
from dnnl_runtime.graph.rewriting.editor import Editor
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same

_BYTES = ("s8", "u8")
_VALUES = 256
_LEAST_ELEMENTS = 4 * _VALUES
_MOST_OPS = 32
_CURVES = frozenset(
    ("Cos", "Elu", "Erf", "Exp", "Expm1", "GELU", "Log", "Log1p", "Mish", "Pow", "Power", "Sigmoid", "Sin")
).union(("SoftPlus", "Swish", "Tanh"))
_DIVISIONS = ("Divide", *QUANTIZE)


def pooling_before_dequantizing(editor: Editor, root: Op) -> bool:
    """Rewrite max_pool(dequantize(x)) as dequantize(max_pool(x)). A positive scale keeps the order of the values."""
    (src,), attrs = root.inputs, root.attrs
    widening = editor.dag.producer(src)
    if not widening or widening.kind not in DEQUANTIZE or root.outputs[0].dtype != src.dtype:
        return False
    x, *parameters = widening.inputs
    if x.dtype not in _BYTES or widening.attrs["qtype"] != "per_tensor":
        return False
    scale = editor.scalar(parameters[0]) if parameters else widening.attrs["scales"][0]
    if scale is None or not 0 < scale < math.inf or any(each.dtype not in _BYTES for each in parameters[1:]):
        return False
    image = [src.shape[axis] for axis in channels_first(attrs, len(src.shape))[2:]]
    for axis in sliding_axes(attrs, tuple(image), attrs["kernel"]):
        # A window that holds only padding gives the lowest value of its type, which depends on the order.
        if axis.dilation != 1 or is_symbolic(axis.before, axis.after) or axis.before + axis.after >= axis.kernel:
            return False
    pooled = editor.add([root], root.kind, x, dtype=x.dtype, **attrs)
    return editor.replace(root, [widening], widening.kind, pooled, *parameters, **widening.attrs)


class _Function(NamedTuple):
    """Elementwise ops, in execution order, that read only one 8-bit tensor and constant numbers."""

    source: LogicalTensor
    ops: tuple[Op, ...] = ()

    @property
    def is_worth_a_table(self) -> bool:
        size, kinds = math.prod(self.source.shape), [op.kind for op in self.ops]
        is_costly = not _CURVES.isdisjoint(kinds) or sum(kind in _DIVISIONS for kind in kinds) > 1
        return is_costly and (is_symbolic(size) or size >= _LEAST_ELEMENTS)


def tabulate(editor: Editor) -> None:
    """Replace each costly function from 8 bits to 8 bits, such as a quantized swish, by a lookup in a constant table.

    The function's own ops compute the table.
    """
    if not any(tensor.dtype in _BYTES for op in editor.dag.ops for tensor in op.outputs):
        return
    constants, functions = editor.constants(), dict[int, _Function]()
    for op in editor.dag.ops:
        if function := _extended(editor, functions, op, constants):
            functions[op.outputs[0].id] = function
        if function and op.outputs[0].dtype in _BYTES and function.is_worth_a_table:
            places = editor.add(function.ops[:1], "TypeCast", function.source, dtype="s32")
            editor.replace(op, function.ops, "Gather", _table(editor, function), places)
        else:
            editor.keep(op)
    editor.start_over()


def _extended(editor: Editor, functions: dict[int, _Function], op: Op, constants: Collection[int]) -> _Function | None:
    """Return the op's result as a function of an 8-bit tensor, if it is one."""
    if op.kind not in (*POINTWISE_KINDS, *QUANTIZE, *DEQUANTIZE) or op.kind == "BiasAdd":
        return None
    operands = [each for each in op.inputs if each.id not in constants or not same(math.prod(each.shape), 1)]
    if (
        not operands
        or any(each.id in constants for each in operands)
        or op.attrs.get("qtype", "per_tensor") != "per_tensor"
    ):
        return None
    parts = [functions.get(each.id) or _Function(each) for each in operands]
    source = parts[0].source
    if source.dtype not in _BYTES or any(part.source.id != source.id for part in parts):
        return None
    ops = editor.in_order([*(each for part in parts for each in part.ops), op])
    return _Function(source, tuple(ops)) if len(ops) <= _MOST_OPS and same(op.outputs[0].shape, source.shape) else None


def _table(editor: Editor, function: _Function) -> LogicalTensor:
    """Add the ops that apply the function to every byte. Negative values come last, where their indices point."""
    source, origin = function.source, function.ops[:1]
    dims = (*[1] * (len(source.shape) - 1), _VALUES)
    counts = editor.add(origin, "GenIndex", editor.placeholder(source.dtype, dims), axis=-1)
    values = {source.id: editor.add(origin, "TypeCast", counts, dtype=source.dtype, wrap=True)}
    for op in function.ops:
        (result,), inputs = op.outputs, (values.get(each.id, each) for each in op.inputs)
        values[result.id] = editor.add([op], op.kind, *inputs, dtype=result.dtype, **op.attrs)
    return editor.add(origin, "StaticReshape", values[result.id], shape=(_VALUES,))
