"""Layer normalization backward."""

from __future__ import annotations

from dnnl_cpu_numba.kernels.epilogue import Epilogue
from dnnl_cpu_numba.kernels.layer_gradient import MOST_CHANNELS, LayerGradient
from dnnl_cpu_numba.kernels.output_parts import OutputParts
from dnnl_cpu_numba.kernels.tiling import JOB_ELEMENTS, ceil_div
from dnnl_cpu_numba.primitives.gradients import in_parts
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, Recipe, is_plain
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime.plugin import Feature, LayerNormalizationBackward, WindowAxis, require

_LEAST_CHANNELS = 32  # Shorter rows are faster in the composed kernel, which puts one in each lane.
_LEAST_ROWS = 16  # The fewest rows in a part, enough to repay writing its sums and reading them back.


class CpuLayerGradient(CpuImplementation[LayerNormalizationBackward]):
    name = "cpu_numba:layer_norm_gradient"
    family = LayerNormalizationBackward
    features = (Feature.RUNTIME_DIMS,)

    def check(self, problem: LayerNormalizationBackward) -> None:
        super().check(problem)
        require(not problem.use_global_stats, "takes no global statistics")
        require(problem.diff_scale or problem.diff_shift, "is for the gradients of the scale or the shift too")
        require(problem.src.ndims > 1 and 0 not in problem.src.dims, "needs rows")
        is_suited = _LEAST_CHANNELS <= problem.channels <= MOST_CHANNELS
        require(is_suited, f"takes rows of a known length from {_LEAST_CHANNELS} to {MOST_CHANNELS}")

    def prepare(self, problem: LayerNormalizationBackward, recipe: Recipe) -> None:
        tensors = {name: TensorRef(name, desc) for name, desc in problem.tensors.items()}
        require(all(map(is_plain, tensors.values())), "takes no blocks")
        for name in tensors.keys() - {"mean", "variance"}:
            is_dense = tensors[name].desc.dims[-1] == problem.channels and tensors[name].strides[-1] == 1
            require(is_dense, "the last axis of some tensor is strided or not known")
        axes = tuple(WindowAxis(extent) for extent in tensors["src"].sized_dims[:-1])
        parts = OutputParts.of(axes, 1, max(ceil_div(JOB_ELEMENTS, problem.channels), _LEAST_ROWS))
        rows = (tensors["src"], tensors["diff_dst"], tensors["diff_src"])
        mean, variance, scale = tensors.get("mean"), tensors["variance"], tensors.get("scale")
        results = (Epilogue(tensors[name]) if name in tensors else None for name in ("diff_scale", "diff_shift"))
        with in_parts(recipe, parts, *results) as (diff_scale, diff_shift):
            recipe.passes.append(
                LayerGradient(parts, *rows, mean, variance, scale, problem.epsilon, diff_scale, diff_shift)
            )
