"""Convolution by Winograd's algorithm."""

from __future__ import annotations

from dataclasses import replace

from dnnl_cpu_numba.isa import Isa, Machine
from dnnl_cpu_numba.kernels.winograd import Images, Winograd, best_plan, speedup, transforms_for
from dnnl_cpu_numba.primitives.products import convolution_epilogue
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, Recipe, runs_along
from dnnl_cpu_numba.runtime.program import Tensor
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import Block, Convolution, Plan, Rank, Tag, choose, require

_WORTH_IT = 1.2  # The direct sum rounds less, needs no guard, and suffers less from a shared cache.
_MOST_CHANNELS = 1 << 14  # A job keeps as many zeros on its stack.


class WinogradConvolution(CpuImplementation[Convolution]):
    name = "cpu_numba:winograd_conv"
    family = Convolution
    rank = Rank.SPECIALIZED

    def plan_for(self, problem: Convolution, machine: Machine) -> Plan[Convolution]:
        require(problem.algorithm != "direct", "is not the direct algorithm")
        self.check(problem)
        require(problem.g == 1, "takes no groups")
        require(problem.src.size and problem.dst.size, "takes no empty tensors")
        require(problem.ic <= _MOST_CHANNELS, f"takes up to {_MOST_CHANNELS} input channels")
        images = _images(problem)
        require(all(a.stride == a.dilation == 1 for a in images.axes[1:]), "takes no strides or dilations in the image")
        require(transforms_for(images), "takes kernels of up to 7x7, and more than 1x1")
        if problem.algorithm == "auto":
            require(problem.src.dtype == problem.weights.dtype == "f32", "'auto' chooses it for f32 alone")
            is_faster = speedup(images, machine) > _WORTH_IT
            require(is_faster or choose("against the odds", (False, True)), "would not be faster than the direct sum")
        return super().plan_for(problem, machine)

    def resolve(self, problem: Convolution, isa: Isa) -> Convolution:
        return problem.resolve(
            src="axb", dst="axb", weights=_filters(problem.weights.ndims, problem.has_group_axis, isa)
        )

    def prepare(self, problem: Convolution, recipe: Recipe) -> None:
        plan = replace(best_plan(_images(problem), recipe.machine), is_guarded=problem.algorithm == "auto")
        problem = problem.normalized()
        src, weights = Tensor("src", problem.src), Tensor("weights", problem.weights.reshape(problem.weights.dims[1:]))
        if not (src.desc.dtype == "f32" and runs_along(1)(src) and (src.strides[1] or problem.ic == 1)):
            src = recipe.copy(src, "axb")
        layout = _filters(5, False, recipe.machine.isa)
        if not weights.desc.same_layout(MemoryDesc(weights.desc.dims, "f32", layout)):
            weights = recipe.copy(weights, layout)
        room = recipe.temporary(MemoryDesc((Winograd.room_size(plan),)))
        with recipe.output(convolution_epilogue(problem), runs_along(1), "axb") as output:
            recipe.passes.append(Winograd(plan, src, weights, output, room))


def _images(problem: Convolution) -> Images:
    return Images(problem.mb, problem.ic, problem.oc, problem.normalized().axes)


def _filters(rank: int, has_group_axis: bool, isa: Isa) -> Tag:
    """A vector of output channels at a time, plane by plane."""
    oc = int(has_group_axis)
    order = (*range(oc + 1), oc + 2, oc + 1, oc + 3, oc + 4) if rank - oc == 5 else tuple(range(rank))
    return Tag(order, (Block(isa.lanes, oc),))
