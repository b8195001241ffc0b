"""Matmul."""

from __future__ import annotations

from dnnl_reference.base import Reference, Results, Tensors
from dnnl_reference.boxes import Array, boxes, part, python_integers, widen
from dnnl_runtime import DataType
from dnnl_runtime.plugin import Matmul

_BOX_ELEMENTS = 1 << 22  # Each box widens its weights anew, so boxes are large.
_MIN_DEPTH = 32


class ReferenceMatmul(Reference[Matmul]):
    family = Matmul

    def compute(self, problem: Matmul, tensors: Tensors) -> Results:
        everything = slice(None)
        types = [DataType.of(tensors[name].dtype) for name in ("src", "weights", "bias") if name in tensors]
        outgrows_f64 = not any(dtype.is_float for dtype in types) and max(types[0].bits, types[1].bits) > 8
        outgrows_f64 |= problem.attrs.wrap
        for box in boxes(tensors["dst"].shape, _BOX_ELEMENTS):
            *batch, rows, columns = box
            src = part(tensors["src"], (*batch, rows, everything))
            weights = part(tensors["weights"], (*batch, everything, columns))
            product = python_integers(src) @ python_integers(weights) if outgrows_f64 else _multiply(src, weights)
            if problem.bias is not None:
                product += (python_integers if outgrows_f64 else widen)(part(tensors["bias"], box))
            yield box, product


def _multiply(src: Array, weights: Array) -> Array:
    """Piece by piece along k, since a small box of dst may still read large operands."""
    depth = src.shape[-1]
    step = max(_BOX_ELEMENTS * depth // max(src.size, weights.size, 1), _MIN_DEPTH)
    product: Array = widen(src[..., :step]) @ widen(weights[..., :step, :])
    for start in range(step, depth, step):
        product += widen(src[..., start : start + step]) @ widen(weights[..., start : start + step, :])
    return product
