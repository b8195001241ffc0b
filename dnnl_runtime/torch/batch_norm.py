"""Batch norm after a convolution whose weights may change, so that it cannot be folded into them."""

from __future__ import annotations

from typing import Any

from dnnl_runtime.graph import LogicalTensor
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten import Builder


class UnfoldedNormBuilder(Builder):
    """It spells such a norm out, so that it becomes post-ops of the convolution.

    One step over the channels then takes the place of a pass over the whole image, and what follows fuses too.
    """

    def op(
        self, kind: str, *inputs: LogicalTensor | None, dtype: DataType | None = None, **attrs: Any
    ) -> LogicalTensor:
        given = [each for each in inputs if each is not None]
        if kind == "BatchNormInference" and given[0].dtype == DataType.f32 and self.origin(given[0], "Convolution"):
            x, gamma, beta, mean, variance = given
            spread = self.op("Sqrt", self.op("Add", variance, self.constant(attrs["epsilon"], DataType.f32)))
            gain = self.op("Multiply", self.op("Reciprocal", spread), gamma)
            for step, vector in (("Subtract", mean), ("Multiply", gain), ("Add", beta)):
                x = self.op(step, x, self.reshape(vector, (1, *vector.shape, *(1,) * (len(x.shape) - 2))))
            return x
        return super().op(kind, *inputs, dtype=dtype, **attrs)
