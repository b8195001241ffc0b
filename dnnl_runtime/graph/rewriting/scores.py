"""Translates the elementwise ops between a product and a softmax into options of the attention primitive."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from dnnl_runtime.graph.definition.expressions import POINTWISE_KINDS, append_terms
from dnnl_runtime.graph.definition.functions import BITWISE, FUSED_TYPES
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.rewriting.diagonals import Linear, causal_window, constraints, counted_axis
from dnnl_runtime.graph.rewriting.editor import Editor
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import Term

_MOST_OPS = 24  # The limit for ops on the scores, and separately for inlined ops that compute their operands.
_MOST_OPERANDS = 10
_OPERAND_TYPES = (*FUSED_TYPES, "boolean", "s8", "u8", "s32", "s64")
_CHEAP_KINDS = (
    *("Abs", "Add", "Clamp", "Maximum", "Minimum", "Multiply", "ReLU", "Select", "Subtract", "TypeCast"),
    *("Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"),
)
"""A bias or a mask made of these ops is recomputed for each head instead of being stored."""


@dataclass
class Scores:
    """How a softmax's input is computed: a product, then the scale, terms, mask and causal mask, in that order."""

    product: Op
    dims: Dims
    """The dims to which the operands and the mask broadcast."""
    ops: list[Op]
    """All ops that this replaces, apart from the product."""
    scale: float = 1.0
    terms: list[Term] = field(default_factory=list)
    operands: list[LogicalTensor] = field(default_factory=list)
    mask: LogicalTensor | None = None
    causal: str = "none"
    window: int | None = None


def regroups(op: Op) -> bool:
    """Whether the op reshapes only the leading axes, as from [batch, heads, m, n] to [batch * heads, m, n]."""
    return op.kind == "StaticReshape" and same(op.inputs[0].shape[-2:], op.outputs[0].shape[-2:])


def readings(editor: Editor, result: LogicalTensor) -> Iterator[Scores]:
    """Yield a `Scores` for each product that leads to the tensor through elementwise ops with no other readers."""
    before, waiting = set[Op](), [result]
    while waiting and len(before) < 4 * _MOST_OPS:
        op = editor.dag.producer(waiting.pop(0))
        if op and op not in before and (_is_pointwise(op) or regroups(op) or op.kind == "MatMul"):
            before.add(op)
            sources = () if op.kind == "MatMul" else op.inputs
            waiting += [each for each in sources if same(math.prod(each.shape), math.prod(result.shape))]
    ordered = editor.in_order(before)
    for product in (op for op in ordered if op.kind == "MatMul" and len(op.inputs) == 2):
        running, ops = {product.outputs[0].id}, list[Op]()
        for op in ordered:
            if op.kind != "MatMul" and any(tensor.id in running for tensor in op.inputs):
                running.add(op.outputs[0].id)
                ops.append(op)
        if scores := _reading(editor, product, ops, result):
            yield scores


def _reading(editor: Editor, product: Op, ops: list[Op], result: LogicalTensor) -> Scores | None:
    *inner, last = values = [op.outputs[0] for op in (product, *ops)]
    if last.id != result.id or not editor.sole_source(result) or len(ops) > _MOST_OPS:
        return None
    if any(editor.is_output(each) or not set(editor.dag.consumers(each)) <= set(ops) for each in inner):
        return None
    if values[0].dtype not in FUSED_TYPES or any(each.dtype not in (*FUSED_TYPES, "boolean") for each in values):
        return None
    dims, running = max((each.shape for each in values), key=len), {each.id for each in values}
    for op in ops:
        others = [tensor for tensor in op.inputs if tensor.id not in running]
        is_regrouped = not same(op.outputs[0].shape, dims) and not all(_is_one_matrix(each) for each in others)
        if is_regrouped or not same(op.outputs[0].shape[-2:], values[0].shape[-2:]):
            return None
    if not same(math.prod(values[0].shape), math.prod(result.shape)):
        return None
    scores, ops = Scores(product, dims, [*ops]), [*ops]
    first = _take_scale(editor, scores, ops, values[0])
    _take_diagonals(editor, scores, ops, running)
    _take_mask(editor, scores, ops, running)
    if all(map(regroups, ops)):
        return scores
    for inlines in (True, False):
        writer = _TermWriter(editor, dims, inlines)
        writer.write(first, ops)
        if len(writer.operands) <= _MOST_OPERANDS and all(t.dtype in _OPERAND_TYPES for t in writer.operands):
            scores.terms, scores.operands = writer.terms, writer.operands
            scores.ops += writer.inlined
            return scores
    return None


def _take_scale(editor: Editor, scores: Scores, ops: list[Op], first: LogicalTensor) -> LogicalTensor:
    """Move constant factors from the start of `ops` into `scores.scale`, and return the tensor after them."""
    while ops and editor.sole_source(first) and ops[0].outputs[0].dtype in FUSED_TYPES:
        op, scale = ops[0], None
        if regroups(op):
            scale = scores.scale
        elif op.kind == "Multiply" and (factor := editor.scalar(op.inputs[op.inputs[0].id == first.id])):
            scale = scores.scale * factor
        elif op.kind == "Divide" and (factor := editor.scalar(op.inputs[1])):
            scale = scores.scale / factor
        if scale is None or not 1e-30 < abs(scale) < 1e30:
            break
        scores.scale, first = scale, ops.pop(0).outputs[0]
    return first


def _take_diagonals(editor: Editor, scores: Scores, ops: list[Op], running: set[int]) -> None:
    """Move a causal mask, and any sliding window, from the end of `ops` into `scores`."""
    limits = list[Linear]()
    for op in ops[::-1]:
        if regroups(op):
            continue
        shown = _shown_side(editor, op, running)
        if not shown or not (more := constraints(editor, op.inputs[0], scores.dims, holds=shown == 1)):
            return
        limits += more
        if found := causal_window(limits, scores.dims):
            scores.causal, scores.window = found
            del ops[ops.index(op) :]


def _take_mask(editor: Editor, scores: Scores, ops: list[Op], running: set[int]) -> None:
    """Move an additive or boolean mask from the end of `ops` into `scores.mask`, unless it is better inlined."""
    if not (op := next((each for each in ops[::-1] if not regroups(each)), None)):
        return
    others = [tensor for tensor in op.inputs if tensor.id not in running]
    is_added = op.kind == "Add" and others and all(tensor.dtype in FUSED_TYPES for tensor in (*op.inputs, *op.outputs))
    if (is_added or _shown_side(editor, op, running) == 1) and not _is_worth_inlining(editor, others[0], scores.dims):
        scores.mask = others[0]
        del ops[ops.index(op) :]


def _shown_side(editor: Editor, op: Op, running: set[int]) -> int | None:
    """If the op is a `Select` that masks scores with -inf, return which of its inputs holds the scores."""
    if op.kind != "Select" or op.inputs[0].dtype != "boolean" or op.inputs[0].id in running:
        return None
    sides = (side for side in (1, 2) if editor.scalar(op.inputs[3 - side]) == -math.inf)
    return next((side for side in sides if op.inputs[side].dtype == op.outputs[0].dtype != "boolean"), None)


def _is_pointwise(op: Op) -> bool:
    return op.kind in POINTWISE_KINDS and op.kind not in ("BiasAdd", *BITWISE)


def _is_one_matrix(tensor: LogicalTensor) -> bool:
    return all(same(extent, 1) for extent in tensor.shape[:-2])


def _is_worth_inlining(editor: Editor, tensor: LogicalTensor, dims: Dims, depth: int = 6) -> bool:
    """Whether the tensor spans queries and keys, and cheap ops compute it from positions and smaller tensors."""
    op = editor.dag.producer(tensor)
    if not depth or not op or op.kind not in _CHEAP_KINDS or not same((1, *tensor.shape)[-2:], dims[-2:]):
        return False
    return all(each.dtype in _OPERAND_TYPES for each in (*op.inputs, tensor)) and all(
        not same(math.prod(each.shape), math.prod(tensor.shape))
        or counted_axis(editor, each, dims)
        or _is_worth_inlining(editor, each, dims, depth - 1)
        for each in op.inputs
    )


class _TermWriter:
    def __init__(self, editor: Editor, dims: Dims, inlines: bool) -> None:
        self._editor, self._dims, self._room = editor, dims, _MOST_OPS * inlines
        self._positions: dict[int, int] = {}
        self.terms: list[Term] = []
        self.operands: list[LogicalTensor] = []
        self.inlined: list[Op] = []

    def write(self, first: LogicalTensor, ops: list[Op]) -> None:
        self._append(first, Term("input", (), self._running_type(first), 0))
        for op in ops:
            (result,), sources = op.outputs, [self._position(tensor) for tensor in op.inputs]
            dtype = result.layout.dtype if op.kind == "TypeCast" else self._running_type(result)
            self._positions[result.id] = sources[0] if regroups(op) else append_terms(self.terms, op, sources, dtype)

    def _running_type(self, tensor: LogicalTensor) -> DataType:
        """Return a term's type. As with post-ops, 16-bit scores stay in f32 unless an op converts them."""
        is_converted = any(op.kind == "TypeCast" for op in self._editor.dag.consumers(tensor))
        return tensor.layout.dtype if is_converted or tensor.dtype == "boolean" else DataType.f32

    def _position(self, tensor: LogicalTensor) -> int:
        if tensor.id in self._positions:
            return self._positions[tensor.id]
        op, axis = self._editor.dag.producer(tensor), counted_axis(self._editor, tensor, self._dims)
        if axis and (axis >= -2 or len(self._dims) == 4):
            self._append(tensor, Term("index", (), tensor.layout.dtype, 4 + axis))
        elif op and self._room and _is_worth_inlining(self._editor, tensor, self._dims):
            self._room -= 1
            self.inlined.append(op)
            self._positions[tensor.id] = append_terms(self.terms, op, [self._position(each) for each in op.inputs])
        else:
            self.operands.append(tensor)
            self._append(tensor, Term("input", (), tensor.layout.dtype, len(self.operands)))
        return self._positions[tensor.id]

    def _append(self, tensor: LogicalTensor, term: Term) -> None:
        self._positions[tensor.id] = len(self.terms)
        self.terms.append(term)
