"""Which ops a formula can hold, and what it costs to compute one of them more than once."""

from __future__ import annotations

from dnnl_runtime.graph.definition.expressions import POINTWISE_KINDS
from dnnl_runtime.graph.definition.functions import DEQUANTIZE, FUSED_TYPES, QUANTIZE, REDUCTIONS, UNARY
from dnnl_runtime.graph.definition.logical_tensor import known_dtype
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.statistics import first_normalized, reduced_axes
from dnnl_runtime.graph.definition.schemas.structure import slice_steps
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same
from dnnl_runtime.layout.dtypes import WIDE_INTEGERS

VIEWS = ("Expand", "Slice", "StaticReshape", "StaticTranspose")
COUNTS = ("GenIndex", "Size")
SOFTMAXES = ("SoftMax", "LogSoftmax")
NORMS = ("LayerNorm", "RMSNorm")
MOST_TENSORS = 16
"""The most tensors that one formula reads and writes. OpenCL guarantees only 1,024 bytes of kernel arguments."""

_FLOATS = (*FUSED_TYPES, "f64")
_NARROW_INTEGERS = ("s8", "u8", "s16", "u16")
_TYPES = frozenset((*_FLOATS, *WIDE_INTEGERS, *_NARROW_INTEGERS, "boolean"))
_CHEAP_FUNCTIONS = ("Abs", "Clamp", "HardSigmoid", "LeakyReLU", "ReLU", "Square")
_COSTS = {
    **dict.fromkeys([*UNARY, "Power", "FMod", "Mod", "TruncDivide"], 100),
    **dict.fromkeys(_CHEAP_FUNCTIONS, 1),
    **dict.fromkeys(["Divide", "Gather", *QUANTIZE, *DEQUANTIZE], 3),
}


def is_view(op: Op) -> bool:
    """Whether the op usually needs only new strides, and no copy."""
    is_forward = op.kind != "Slice" or all(step >= 0 for step in slice_steps(op.attrs))
    return op.kind in VIEWS and is_forward and op.inputs[0].dtype == op.outputs[0].dtype


def is_inlinable(op: Op) -> bool:
    tensors = (*op.inputs, *op.outputs)
    is_table = op.kind == "Gather" and tensors[0].dtype in ("s4", "u4")  # A 4-bit table is only read, in place.
    if len(op.outputs) != 1 or len(tensors) > MOST_TENSORS or not all(t.dtype in _TYPES for t in tensors[is_table:]):
        return False
    return _has_formula(op) and all(all(tensor.shape) for tensor in tensors)


def _has_formula(op: Op) -> bool:
    kind, dtypes = op.kind, [tensor.dtype for tensor in (*op.inputs, *op.outputs)]
    if kind in POINTWISE_KINDS:
        # The exact integer versions take too much code.
        return kind not in ("Divide", "Power") or all(dtype in _FLOATS for dtype in dtypes)
    if kind in (*SOFTMAXES, *NORMS, "ReduceL1", "ReduceL2", "ReduceMean"):
        return all(dtype in _FLOATS for dtype in dtypes)
    if kind in QUANTIZE or kind in DEQUANTIZE:
        real, stored = (dtypes[0], dtypes[-1]) if kind in QUANTIZE else (dtypes[-1], dtypes[0])
        is_narrow = real in FUSED_TYPES and stored in _NARROW_INTEGERS and not {"f64", "s64", "u64"} & {*dtypes}
        return is_narrow and op.attrs["qtype"] != "per_group"
    if kind == "Pad":
        pads = (*op.attrs["pads_begin"], *op.attrs["pads_end"])
        grows = [n for n, own in zip(op.inputs[0].shape, op.outputs[0].shape, strict=True) if not same(n, own)]
        is_simple = op.attrs["mode"] in ("constant", "edge") or not is_symbolic(*grows, *pads)
        return is_simple and dtypes[0] == dtypes[1] and _holds_filler(op) and all(count >= 0 for count in pads)
    if kind == "Gather":
        return dtypes[1] not in _FLOATS
    return kind in REDUCTIONS or kind in (*VIEWS, *COUNTS, "Concat", "Reorder")


def _holds_filler(pad: Op) -> bool:
    """Whether the type can hold the padding value. The primitive rejects one that it cannot."""
    dtype, value = known_dtype(pad.outputs[0]), pad.attrs["value"]
    return dtype.is_float or (dtype.bounds[0] <= value <= dtype.bounds[1] and value == int(value))


def combined_axes(op: Op) -> Dims | None:
    """The axes along which a reduction, a softmax or a norm works; None for any other op."""
    if op.kind in REDUCTIONS:
        return reduced_axes(op.attrs, len(op.inputs[0].shape))
    if op.kind in SOFTMAXES:
        return (op.attrs["axis"] % len(op.inputs[0].shape),)
    if op.kind in NORMS:
        rank = len(op.inputs[0].shape)
        return tuple(range(first_normalized(op.attrs, rank), rank))
    return None


def cost(op: Op) -> int:
    """Estimate the cost of one element of the op, in units of one addition."""
    return len(op.inputs) if op.kind == "Concat" else _COSTS.get(op.kind, 1)
