"""Convolution by Winograd's algorithm."""

from __future__ import annotations

import math
from dataclasses import replace

from dnnl_cpu_numba.isa import Isa, Machine
from dnnl_cpu_numba.kernels.alternatives import Alternatives
from dnnl_cpu_numba.kernels.borders import require_few_segments
from dnnl_cpu_numba.kernels.gemm_schedule import panel_width
from dnnl_cpu_numba.kernels.tiling import is_less
from dnnl_cpu_numba.kernels.winograd import Images, Winograd, WinogradPlan, best_plan, speedup, transforms_for
from dnnl_cpu_numba.kernels.winograd.open_images import cheapest, direct_cost, example, open_cost, open_plans
from dnnl_cpu_numba.primitives.images import axes_in_3d, convolution_epilogue, in_3d, weights_in_3d
from dnnl_cpu_numba.primitives.products import convolve, packed_filters
from dnnl_cpu_numba.primitives.quantization import Quantization
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, Recipe, runs_along
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import MemoryDesc
from dnnl_runtime.plugin import Block, Convolution, Feature, Plan, Rank, Tag, choose, require

_WORTH_IT = 1.2  # The least speedup. Direct convolution rounds less, needs no guard, and minds a shared cache less.
_MOST_CHANNELS = 1 << 14  # A job keeps a zero for each input channel on its stack.


class WinogradConvolution(CpuImplementation[Convolution]):
    name = "cpu_numba:winograd_conv"
    family = Convolution
    rank = Rank.SPECIALIZED
    features = (*CpuImplementation.features, Feature.RUNTIME_DIMS)

    def plan_for(self, problem: Convolution, machine: Machine) -> Plan[Convolution]:
        require(problem.algorithm != "direct", "is not the direct algorithm")
        self.check(problem)
        require(problem.g == 1, "takes no groups")
        require(0 not in (*problem.src.dims, *problem.dst.dims), "takes no empty tensors")
        require(problem.ic <= _MOST_CHANNELS, f"takes up to {_MOST_CHANNELS} input channels")
        require_few_segments(problem.axes)
        images = _images(problem)
        require(all(a.stride == a.dilation == 1 for a in images.axes[1:]), "takes no strides or dilations in the image")
        require(transforms_for(images), "takes kernels of up to 7x7, and more than 1x1")
        if problem.algorithm == "auto":
            require(problem.src.dtype == problem.weights.dtype == "f32", "'auto' chooses it for f32 alone")
            is_faster = speedup(example(images, is_large=True) if images.is_open else images, machine) > _WORTH_IT
            require(is_faster or choose("against the odds", (False, True)), "would not be faster than the direct sum")
        return super().plan_for(problem, machine)

    def resolve(self, problem: Convolution, isa: Isa) -> Convolution:
        """Choose the layouts. If open extents may select the GEMM at run time, both algorithms use its panels."""
        own = _filters(problem.weights.ndims, problem.has_group_axis, isa)
        is_shared = _images(problem).is_open and problem.algorithm == "auto" and problem.oc >= isa.lanes
        return problem.resolve(src="axb", dst="axb", weights=packed_filters(problem, isa) if is_shared else own)

    def prepare(self, problem: Convolution, recipe: Recipe) -> None:
        images, is_auto = _images(problem), problem.algorithm == "auto"
        plans = open_plans(images, recipe.machine) if images.is_open else [best_plan(images, recipe.machine)]
        plans = [replace(plan, is_guarded=is_auto) for plan in plans]
        src = TensorRef("src", problem.src)
        if not (src.desc.dtype == "f32" and runs_along(1)(src) and (src.strides[1] or problem.ic == 1)):
            src = recipe.copy(src, "axb")
        room = recipe.temporary(MemoryDesc((max(map(Winograd.room_size, plans)),)))
        if not images.is_open:
            _transform(problem, src, plans[0], room, recipe)
            return
        options, costs = [], [open_cost(plan) for plan in plans]
        if is_auto:  # The guard reads src's first pixel, so an empty src goes to the direct convolution.
            has_pixels = is_less(0, math.prod(axis.input for axis in images.axes))
            costs.insert(0, direct_cost(plans[0], _WORTH_IT) * has_pixels)
            with recipe.aside() as passes:
                convolve(problem, src, Quantization.of(problem), recipe)
            options.append(tuple(passes))
        for plan in plans:
            with recipe.aside() as passes:
                _transform(problem, src, plan, room, recipe)
            options.append(tuple(passes))
        recipe.passes.append(Alternatives(tuple(zip(cheapest(costs), options, strict=True))))


def _transform(problem: Convolution, src: TensorRef, plan: WinogradPlan, room: TensorRef, recipe: Recipe) -> None:
    isa = recipe.machine.isa
    weights = weights_in_3d(problem).seen_as(lambda desc: desc.reshape(desc.dims[1:]))
    panel = Block(panel_width(isa, problem.oc), 0)
    layouts = [_filters(5, False, isa), Tag((0, 2, 3, 4, 1), (panel,))]
    if not any(weights.desc.same_layout(MemoryDesc(weights.desc.dims, "f32", each)) for each in layouts):
        weights = recipe.copy(weights, layouts[0])
    with recipe.output(convolution_epilogue(problem), runs_along(1), "axb") as output:
        recipe.passes.append(Winograd(plan, in_3d(src), weights, output, room))


def _images(problem: Convolution) -> Images:
    return Images(TensorRef("src", problem.src).sized_dims[0], problem.ic, problem.oc, axes_in_3d(problem))


def _filters(rank: int, has_group_axis: bool, isa: Isa) -> Tag:
    """Return the weights layout: blocks of one vector of output channels, with the depth outside the channels."""
    oc = int(has_group_axis)
    order = (*range(oc + 1), oc + 2, oc + 1, oc + 3, oc + 4) if rank - oc == 5 else tuple(range(rank))
    return Tag(order, (Block(isa.lanes, oc),))
