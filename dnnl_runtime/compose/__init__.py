"""Every primitive as formulas and calls of a plugin's own products, so that one compiler gives a device all of them."""

from dnnl_runtime.compose.compiler import FormulaCompiler, Sizing
from dnnl_runtime.compose.families import composed_implementations
from dnnl_runtime.compose.plan import Temporary, with_temporaries
from dnnl_runtime.compose.pointwise import expression_value
from dnnl_runtime.compose.post_ops import post_op_formula

__all__ = [
    "FormulaCompiler",
    "Sizing",
    "Temporary",
    "composed_implementations",
    "expression_value",
    "post_op_formula",
    "with_temporaries",
]
