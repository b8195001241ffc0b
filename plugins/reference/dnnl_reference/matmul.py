"""Matmul."""

from __future__ import annotations

from dnnl_reference.base import Reference, Results, Tensors
from dnnl_reference.boxes import boxes, part, widen
from dnnl_runtime.plugin import Matmul

_BOX_ELEMENTS = 1 << 22  # Each box widens its weights anew, so boxes are large.


class ReferenceMatmul(Reference[Matmul]):
    family = Matmul

    def resolve(self, problem: Matmul) -> Matmul:
        return problem.resolve()

    def compute(self, problem: Matmul, tensors: Tensors) -> Results:
        depth = slice(None)
        for box in boxes(tensors["dst"].shape, _BOX_ELEMENTS):
            *batch, rows, columns = box
            src = part(tensors["src"], (*batch, rows, depth))
            weights = part(tensors["weights"], (*batch, depth, columns))
            product = widen(src) @ widen(weights)
            if problem.bias is not None:
                product += widen(part(tensors["bias"], box))
            yield box, product
