"""A converter for each ATen op that can run here."""

from dnnl_runtime.torch.aten import (  # noqa: F401  Importing them fills the table.
    arithmetic,
    convolution,
    creation,
    functions,
    indexing,
    losses,
    norms,
    ordering,
    packed_products,
    pooling,
    pooling_gradients,
    products,
    recurrent,
    resampling,
    statistics,
    strided,
    structure,
    transformer,
    writing,
)
from dnnl_runtime.torch.aten.table import AtenCall, converter_of, require

__all__ = ["AtenCall", "converter_of", "require"]
