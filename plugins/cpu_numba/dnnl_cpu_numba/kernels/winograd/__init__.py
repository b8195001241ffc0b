"""Winograd's convolution: the image in tiles, and for each point of a transformed tile a GEMM over the channels.

`transforms` has the maths, `plan` the buffers, `schedule` the choice of sizes, `stages` the four loops, and `kernel`
joins them. `open_images` plans for extents that come with each execution.

For `auto`, `bounds` estimates each output's error, and `guard` sums again those that it may have spoilt.

Weights stay as they are and are transformed in the cache, since the transformed ones are up to seven times
as large, and reading those from memory takes longer than making them.
"""

from dnnl_cpu_numba.kernels.winograd.kernel import Winograd
from dnnl_cpu_numba.kernels.winograd.plan import Images, WinogradPlan
from dnnl_cpu_numba.kernels.winograd.schedule import best_plan, speedup, transforms_for

__all__ = ["Images", "Winograd", "WinogradPlan", "best_plan", "speedup", "transforms_for"]
