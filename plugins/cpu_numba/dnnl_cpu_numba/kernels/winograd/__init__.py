"""Winograd convolution. The image is cut into tiles, and each point of a transformed tile is a GEMM over channels.

`transforms` has the maths, `plan` the buffers, `schedule` the choice of sizes and `stages` the four loops, which
`kernel` joins. `open_images` plans for extents that are known only at run time. For the algorithm `auto`, `bounds`
estimates each output's rounding error, and `guard` recomputes directly those whose error may be too large.

Weights are stored untransformed, and are transformed in the cache at each execution. Transformed weights are up to
seven times as large, and reading them from memory takes longer than computing them.
"""

from dnnl_cpu_numba.kernels.winograd.kernel import Winograd
from dnnl_cpu_numba.kernels.winograd.plan import Images, WinogradPlan
from dnnl_cpu_numba.kernels.winograd.schedule import best_plan, speedup, transforms_for

__all__ = ["Images", "Winograd", "WinogradPlan", "best_plan", "speedup", "transforms_for"]
