"""Every primitive as formulas and calls of a plugin's own products, so that one compiler gives a device all of them."""

from dnnl_runtime.compose.compiler import FormulaCompiler, Sizing
from dnnl_runtime.compose.families import composed_implementations

__all__ = ["FormulaCompiler", "Sizing", "composed_implementations"]
