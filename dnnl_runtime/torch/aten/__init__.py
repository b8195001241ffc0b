"""A converter for each ATen op that can run here."""

from dnnl_runtime.torch.aten import (  # noqa: F401  Importing them fills the table.
    arithmetic,
    creation,
    functions,
    indexing,
    packed_products,
    products,
    recurrent,
    resampling,
    statistics,
    structure,
    transformer,
    windows,
    writing,
)
from dnnl_runtime.torch.aten.table import AtenCall, converter_of, require

__all__ = ["AtenCall", "converter_of", "require"]
