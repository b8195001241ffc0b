"""Composed primitives: every primitive written as formulas and calls to a plugin's own matmul and convolution.

A plugin that can compile formulas for a device therefore has every primitive on that device.
"""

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
