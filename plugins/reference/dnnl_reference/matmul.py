"""Matmul."""

from __future__ import annotations

from dnnl_reference import exact
from dnnl_reference.base import Reference, Results, Tensors
from dnnl_reference.boxes import Array, boxes, part, widen, widen_unless_exact
from dnnl_runtime.plugin import Convolution, Deconvolution, GroupedMatmul, InnerProduct, Matmul, Problem

_BOX_ELEMENTS = 1 << 22  # Each box converts its weights to f64 again, so boxes are large.
_MIN_DEPTH = 32

Product = Convolution | Deconvolution | GroupedMatmul | InnerProduct | Matmul


class ReferenceMatmul(Reference[Matmul]):
    family = Matmul

    def compute(self, problem: Matmul, tensors: Tensors) -> Results:
        everything, (src, weights) = slice(None), factors(problem, tensors)
        for box in boxes(tensors["dst"].shape, _BOX_ELEMENTS):
            *batch, rows, columns = box
            product = multiply(part(src, (*batch, rows, everything)), part(weights, (*batch, everything, columns)))
            yield box, biased(problem, product, part(tensors["bias"], box)) if problem.bias else product


def factors(problem: Product, tensors: Tensors) -> tuple[Array, Array]:
    """Return src and the weights, as Python integers if their sums would not be exact in f64."""
    src, weights, attrs = tensors["src"], tensors["weights"], problem.attrs
    types = [problem.src.dtype, problem.weights.dtype, *(quant.dtype for _, quant in attrs.zero_points)]
    if attrs.scales or any(dtype and dtype.is_float for dtype in types):
        return src, weights
    return exact.factors(src, weights, terms=min(src.size, weights.size))


def biased(problem: Problem, sums: Array, bias: Array) -> Array:
    return exact.binary("add", sums, bias) if problem.keeps_integers else widen(sums) + widen(bias)


def multiply(src: Array, weights: Array) -> Array:
    """Multiply one slice of k at a time, since even a small box of dst may read large operands."""
    depth, load = src.shape[-1], widen_unless_exact
    step = max(_BOX_ELEMENTS * depth // max(src.size, weights.size, 1), _MIN_DEPTH)
    product: Array = load(src[..., :step]) @ load(weights[..., :step, :])
    for start in range(step, depth, step):
        product += load(src[..., start : start + step]) @ load(weights[..., start : start + step, :])
    return product
