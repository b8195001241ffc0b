"""Better forms for the ops whose weights may change between calls, and so are neither folded nor packed ahead."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dnnl_runtime.graph import Graph, LogicalTensor
from dnnl_runtime.graph.sizes.symbols import is_symbolic
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten import Builder
from dnnl_runtime.torch.options import Options

MOST_WHOLE_BYTES = 16 << 20
_MOST_SLICES = 32
_COLUMNS = 192  # A multiple of the widths of the CPU's panels.


class LiveWeightsBuilder(Builder):
    def __init__(self, graph: Graph, options: Options) -> None:
        super().__init__(graph, options.algorithm)
        self._is_host = options.engine.is_host

    def op(
        self, kind: str, *inputs: LogicalTensor | None, dtype: DataType | None = None, **attrs: Any
    ) -> LogicalTensor:
        given = [each for each in inputs if each is not None]
        if kind == "BatchNormInference" and given[0].dtype == DataType.f32 and self.origin(given[0], "Convolution"):
            return self._norm_as_post_ops(given, attrs["epsilon"])
        if kind == "MatMul" and self._is_host and _is_large_matrix(given[1]):
            return self._product_in_slices(given, dtype, attrs)
        return super().op(kind, *inputs, dtype=dtype, **attrs)

    def _norm_as_post_ops(self, inputs: Sequence[LogicalTensor], epsilon: float) -> LogicalTensor:
        """One step over the channels takes the place of a pass over the whole image, and what follows fuses too."""
        x, gamma, beta, mean, variance = inputs
        spread = self.op("Sqrt", self.op("Add", variance, self.constant(epsilon, DataType.f32)))
        gain = self.op("Multiply", self.op("Reciprocal", spread), gamma)
        for kind, vector in (("Subtract", mean), ("Multiply", gain), ("Add", beta)):
            x = self.op(kind, x, self.reshape(vector, (1, *vector.shape, *(1,) * (len(x.shape) - 2))))
        return x

    def _product_in_slices(
        self, inputs: Sequence[LogicalTensor], dtype: DataType | None, attrs: dict[str, Any]
    ) -> LogicalTensor:
        """The CPU packs a product's weights into scratch memory. For a slice, that is small and stays in the cache."""
        x, weights, *biases = inputs
        axis = 0 if attrs.get("transpose_b") else 1
        columns, count = weights.shape[axis], min(math.ceil(2 * _nbytes(weights) / MOST_WHOLE_BYTES), _MOST_SLICES)
        width, parts = math.ceil(columns / count / _COLUMNS) * _COLUMNS, []
        for start in range(0, columns, width):
            size = min(width, columns - start)
            own = [self.narrow(b, len(b.shape) - 1, start, size) if b.shape[-1:] == (columns,) else b for b in biases]
            parts.append(super().op("MatMul", x, self.narrow(weights, axis, start, size), *own, dtype=dtype, **attrs))
        return self.op("Concat", *parts, axis=-1) if parts[1:] else parts[0]


def _is_large_matrix(tensor: LogicalTensor) -> bool:
    return len(tensor.shape) == 2 and not is_symbolic(*tensor.shape) and _nbytes(tensor) > MOST_WHOLE_BYTES


def _nbytes(tensor: LogicalTensor) -> int:
    assert tensor.dtype
    return tensor.dtype.nbytes(math.prod(tensor.shape))
