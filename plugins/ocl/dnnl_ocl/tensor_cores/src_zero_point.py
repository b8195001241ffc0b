"""Integer products whose src has a zero point, as the activations of most quantized models do.

The sum of (x - z) * w is the sum of x * w, less z times the sum of the weights. Tensor cores compute the first on the
bytes as they are, and a small kernel computes the second for each column. Where src is padded, the padding must then
read as z.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from dnnl_ocl.codegen.extents import ceil_div, estimate
from dnnl_ocl.codegen.grid import Grid
from dnnl_ocl.codegen.step import JobTraits
from dnnl_ocl.codegen.tensors import Tensor, identifier
from dnnl_ocl.primitives.gemm import BATCH, COLUMN, Gemm
from dnnl_ocl.primitives.gemm_forms import FORWARD_FAMILIES, Product
from dnnl_ocl.tensor_cores import ptx
from dnnl_ocl.tensor_cores.sheets import Packer, piece_of
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import Matmul, require, zero_points_argument

ARGUMENT = zero_points_argument("src")
_WARP, _GROUP_SIZE = 32, 128


def require_supported(problem: Product) -> None:
    if zero_point := problem.arguments.get(ARGUMENT):
        src, weights = problem.tensors["src"], problem.tensors["weights"]
        require(isinstance(problem, FORWARD_FAMILIES), "it takes no zero point of src in a deconvolution")
        is_one_byte = zero_point.size == 1 and zero_point.dtype == src.dtype and not src.dtype.is_float
        require(is_one_byte, "src may have only one zero point, of its own integer type")
        has_batch = isinstance(problem, Matmul) and any(dim != 1 for dim in weights.dims[:-2])
        require(not (has_batch or weights.is_runtime), "with a zero point of src, the weights must be one fixed matrix")


def among(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """Return the zero point of src if it is one of the tensors, and else nothing."""
    return tuple(tensor for tensor in tensors if tensor.name == identifier(ARGUMENT))


def compensated(gemm: Gemm, weights: Tensor, packer: Packer) -> Gemm:
    """Add the kernel that sums the weights to the packer's steps, and return the product that subtracts its result."""
    if not (zero_point := among(gemm.results)):
        return gemm
    dst = gemm.results[-1]
    dims = [estimate(gemm.batch) * estimate(gemm.n) if axis == dst.lane_axis else 1 for axis in range(dst.desc.ndims)]
    compensation = replace(packer.room.take("compensation", MemoryDesc(dims, "s32")), lane_axis=dst.lane_axis)
    grid = Grid.of_tiles(gemm.dims, ((COLUMN, 1), (BATCH, 1)), _GROUP_SIZE)
    lanes = piece_of(weights.desc.dtype)
    step = replace(gemm, results=(replace(compensation, name="dst", is_output=True),), post_ops=()).step(
        "compensation.cl",
        replace(grid, lanes=lanes, team=_WARP, cooperates=True),
        {},
        operands=(weights, *zero_point),
        headers=(ptx.basics(),),
    )
    effort = ceil_div(gemm.taps * ceil_div(estimate(gemm.k), lanes), _WARP)
    # Its vectors lie along the depth, so they start evenly even where the product's straddle two groups.
    packer.steps.append(replace(step, starts_evenly=True, traits=JobTraits(effort)))
    others = (tensor for tensor in gemm.results if tensor not in zero_point)
    return replace(gemm, results=(compensation, *others))
