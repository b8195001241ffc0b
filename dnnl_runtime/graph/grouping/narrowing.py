"""Mixed precision: which f32 tensors are stored in a model's `precision`, and which products read that type.

This is decided after grouping, so the groups are the same as for the f32 model. Narrow tensors start at products and
norms, and spread to the tensors computed from them. Masks, indices and shapes do not come from those, so they stay f32.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from dnnl_runtime.graph.backends.backend import Subgraph
from dnnl_runtime.graph.backends.numerics import overflows, underflows
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.functions import FUSED_TYPES
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor, known_dtype
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.grouping.chains import Chain
from dnnl_runtime.graph.grouping.formulas import FormulaGroup
from dnnl_runtime.layout import DataType
from dnnl_runtime.layout.dtypes import WIDE_INTEGERS

_FACTOR_COUNTS = {"Attention": 3, "ConvTranspose": 2, "Convolution": 2, "MatMul": 2}
_NORMS = ("GroupNorm", "LayerNorm", "RMSNorm", "SoftMax")
_VIEWS = ("Expand", "Reorder", "Slice", "StaticReshape", "StaticTranspose", "TypeCast")
_COPIES = (*_VIEWS, "Concat", "Gather", "Pad", "Select")
_LEAVE_THE_RANGE = (
    *("Exp", "Expm1", "Pow", "Power", "Reciprocal", "Square", "SquaredDifference"),
    *("ReduceL1", "ReduceL2", "ReduceProd", "ReduceSum", "CumProd", "CumSum", "DFT", "Scatter"),
)
_NEED_THE_RANGE = ("Exp", "Expm1", "Log", "LogSoftmax", "Pow", "Power", "Reciprocal", "SoftMax", "Sqrt")
_NEED_ALL_DIGITS = ("Ceil", "Cos", "FMod", "Floor", "Mod", "Round", "Sin", "Trunc", "TruncDivide")
_MANY_DIGITS = ("s16", "u16", *WIDE_INTEGERS)  # These have more digits than 16-bit floats.
_COUNTING_TYPES = ("boolean", *_MANY_DIGITS)


class Narrowing(NamedTuple):
    stored: Mapping[int, DataType]
    """The storage type by tensor id, where it differs from the declared type."""
    factors: Mapping[Op, DataType]
    """For each f32 product, the type in which it reads its two (or, for attention, three) operands."""

    def type_of(self, tensor: LogicalTensor) -> DataType:
        return self.stored.get(tensor.id, known_dtype(tensor))


def narrowing(groups: Sequence[Chain | FormulaGroup], subgraph: Subgraph, unfolded: Collection[int]) -> Narrowing:
    """Choose the types. `unfolded` holds the ids of products whose weights turned out not to fit the precision."""
    if (precision := subgraph.precision) is None:
        return Narrowing({}, {})
    ops = [op for group in groups for op in group.ops]
    constants = _constants(ops, subgraph)
    extreme, counts = _extreme(ops, subgraph, precision), _counts(ops, constants)
    exact = _with_sources(groups, {tensor.id for op in ops for tensor in _read_exactly(op)})
    products = {each.head: each for each in groups if isinstance(each, Chain) and _is_f32_product(each)}
    narrow_products = {
        head
        for head, chain in products.items()
        if head.id not in unfolded
        if not any(t.id in exact or t.id in constants for op in chain.ops for t in op.outputs)
        if not any(t.id in extreme or t.id in counts for t in _factors(head))
    }
    delicate = {tensor.id for op in ops for tensor in _read_in_full_range(op, constants)}
    delicate |= {tensor.id for head in products.keys() - narrow_products for tensor in _factors(head)}
    wide = constants | extreme | counts | exact | _with_sources(groups, delicate)
    wide |= _with_originals(ops, {tensor.id for tensor in subgraph.outputs}, _COPIES)
    multiplied = _with_originals(ops, {t.id for head in narrow_products for t in _factors(head)}, _VIEWS)

    narrow = set[int]()
    for group, result in ((each, tensor) for each in groups for tensor in each.results):
        own = Dag(group.ops).needed_for([result]) if group.results[1:] else group.ops
        reads_narrow = any(tensor.id in narrow for op in own for tensor in op.inputs)
        if all(_only_moves(op, _VIEWS) for op in own):
            is_narrow = reads_narrow
        elif result.id in wide or result.dtype != "f32" or any(map(_is_for_training, own)):
            is_narrow = False
        else:
            is_activation = reads_narrow or any(op in narrow_products or op.kind in _NORMS for op in own)
            may_leave_the_range = any(op.kind in _LEAVE_THE_RANGE for op in own)
            is_narrow = result.id in multiplied or (is_activation and not may_leave_the_range)
        if is_narrow:
            narrow.add(result.id)
    factors = {head: precision if head in narrow_products else DataType.f32 for head in products}
    return Narrowing(dict.fromkeys(narrow, precision), factors)


# Forward analysis: the values that a tensor holds


def _constants(ops: Sequence[Op], subgraph: Subgraph) -> set[int]:
    found = {tensor.id for tensor in subgraph.inputs if tensor.is_constant}
    for op in ops:
        if all(tensor.id in found for tensor in op.inputs):
            found.update(tensor.id for tensor in op.outputs)
    return found


def _counts(ops: Sequence[Op], constants: Collection[int]) -> set[int]:
    """Return the floats that are computed from integers and constants alone, such as positions."""
    found = set[int]()
    for op in ops:
        sources = [tensor for tensor in _numbers(op) if tensor.id not in constants or not known_dtype(tensor).is_float]
        if sources and all(tensor.id in found or tensor.dtype in _COUNTING_TYPES for tensor in sources):
            found.update(tensor.id for tensor in op.outputs if op.kind not in ("Dequantize", "DynamicDequantize"))
    return found


def _extreme(ops: Sequence[Op], subgraph: Subgraph, precision: DataType) -> set[int]:
    """Return the tensors that a constant, such as a mask value, pushes out of the type's range, up to the next norm.

    A tiny constant does that only as a factor. As an epsilon, it feeds ops that stay in f32 anyway.
    """
    found = {id for id, size in subgraph.magnitudes.items() if overflows(size, precision)}
    tiny = {id for id, size in subgraph.magnitudes.items() if underflows(size, precision)}
    for op in ops:
        scaling = op.inputs if op.kind in ("Multiply", "Divide") else _factors(op)
        found.update(tensor.id for tensor in scaling if tensor.id in tiny)
        if op.kind in _VIEWS and op.inputs[0].id in tiny:
            tiny.add(op.outputs[0].id)
        if op.kind == "Subtract" and op.inputs[0].id == op.inputs[1].id:
            continue  # x - x is 0 or NaN. Fused attention uses it to detect a query that sees no key.
        sources = op.inputs[1:] if op.kind in _NORMS else _numbers(op)
        if any(tensor.id in found for tensor in sources) or overflows(abs(op.attrs.get("value", 0)), precision):
            found.update(tensor.id for tensor in op.outputs if known_dtype(tensor).is_float)
    return found


# Backward analysis: the precision that a tensor's readers need


def _read_exactly(op: Op) -> Sequence[LogicalTensor]:
    """Return the inputs that need all of f32's digits, such as indices and angles. Even their products stay f32."""
    # Those two only compare values.
    gives_integers = op.outputs[0].dtype in _MANY_DIGITS and op.kind not in ("ArgMax", "ArgMin")
    if op.kind in _NEED_ALL_DIGITS or gives_integers:
        return [tensor for tensor in op.inputs if tensor.dtype == "f32"]
    return [tensor for tensor in op.inputs[1:] if op.kind == "Gather" and tensor.dtype == "f32"]


def _read_in_full_range(op: Op, constants: Collection[int]) -> Sequence[LogicalTensor]:
    """Return the inputs that stay f32 so that an epsilon or mask survives, or compared values are rounded alike."""
    divides = op.kind == "Divide" and op.inputs[1].id not in constants
    if divides or op.kind in _NEED_THE_RANGE or op.outputs[0].dtype not in FUSED_TYPES or _is_for_training(op):
        return op.inputs
    return op.inputs[3:] if op.kind == "Attention" else ()


def _with_sources(groups: Sequence[Chain | FormulaGroup], ids: set[int]) -> set[int]:
    """Add to `ids` the tensors that they are computed from, back to the nearest products and norms."""
    for group in reversed(groups):
        if isinstance(group, FormulaGroup) or not (_factors(group.head) or group.head.kind in _NORMS):
            for op in reversed(group.ops):
                if op.outputs[0].id in ids and op.kind not in _NORMS:
                    ids.update(tensor.id for tensor in op.inputs if tensor.dtype == "f32")
    return ids


def _with_originals(ops: Sequence[Op], ids: set[int], kinds: Collection[str]) -> set[int]:
    """Add to `ids` the tensors that they are views or copies of."""
    for op in reversed(ops):
        if op.outputs[0].id in ids and _only_moves(op, kinds):
            ids.update(tensor.id for tensor in _numbers(op))
    return ids


# Kinds of op


def _factors(op: Op) -> Sequence[LogicalTensor]:
    return op.inputs[: _FACTOR_COUNTS.get(op.kind, 0)]


def _numbers(op: Op) -> Sequence[LogicalTensor]:
    """Return the inputs whose values flow into the result, leaving out indices, conditions and masks."""
    parts = {"Attention": slice(3), "Gather": slice(1), "Scatter": slice(0, 3, 2), "Select": slice(1, 3)}
    return op.inputs[parts.get(op.kind, slice(None))]


def _is_f32_product(chain: Chain) -> bool:
    return {tensor.dtype for tensor in _factors(chain.head)} == {"f32"} and not chain.dequantized


def _is_for_training(op: Op) -> bool:
    return "Backward" in op.kind or op.kind == "Dropout" or len(op.outputs) > 1


def _only_moves(op: Op, kinds: Collection[str]) -> bool:
    return op.kind in kinds and _numbers(op)[0].dtype == op.outputs[0].dtype
