"""A small language for vector kernels, lowered to LLVM IR. Python loops unroll; `v.loop` runs in the kernel."""

from dnnl_cpu_numba.ir.builder import Builder, Condition, Variable
from dnnl_cpu_numba.ir.index import Affine, Int, Span, dot
from dnnl_cpu_numba.ir.pointer import Pointer
from dnnl_cpu_numba.ir.shuffles import interleave, joined, lane_sums, transpose
from dnnl_cpu_numba.ir.vector import Vector
from dnnl_cpu_numba.ir.view import Spot, View

__all__ = [
    "Affine",
    "Builder",
    "Condition",
    "Int",
    "Pointer",
    "Span",
    "Spot",
    "Variable",
    "Vector",
    "View",
    "dot",
    "interleave",
    "joined",
    "lane_sums",
    "transpose",
]
