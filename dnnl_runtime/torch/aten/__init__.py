"""A converter for each ATen op that can run here."""

from dnnl_runtime.torch.aten import (  # noqa: F401  Importing them fills the table.
    arithmetic,
    creation,
    functions,
    indexing,
    products,
    resampling,
    statistics,
    structure,
    transformer,
    windows,
)
from dnnl_runtime.torch.aten.builder import Builder
from dnnl_runtime.torch.aten.table import converter_of, require

__all__ = ["Builder", "converter_of", "require"]
