"""Deconvolution whose windows do not overlap, as in a U-Net. Each tap is a product that writes outputs of its own."""

from __future__ import annotations

import math

from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.gemm_product import Product
from dnnl_cpu_numba.primitives.images import channels_last, convolution_epilogue, in_3d, weights_in_3d
from dnnl_cpu_numba.primitives.operands import readable_src
from dnnl_cpu_numba.primitives.products import multiplier_for, multiply, packed_weights
from dnnl_cpu_numba.primitives.quantization import QUANTIZATION_FEATURES, Quantization, check_product
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, Recipe, runs_along
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime.plugin import Deconvolution, WindowAxis, require


class BrgemmUpsampling(CpuImplementation[Deconvolution]):
    name = "cpu_numba:brgemm_upsampling"
    family = Deconvolution
    features = (*CpuImplementation.features, *QUANTIZATION_FEATURES)

    def check(self, problem: Deconvolution) -> None:
        require(problem.algorithm != "winograd", "is a direct algorithm")
        require(not problem.has_group_axis, "takes no groups")
        require(0 not in problem.src.dims, "takes no empty src")
        for axis, inputs, outputs in zip(problem.axes, problem.src.dims[2:], problem.dst.dims[2:], strict=True):
            is_tiled = axis.stride == axis.kernel == axis.reach and not axis.before and outputs == inputs * axis.kernel
            require(is_tiled, "needs windows that fill dst without overlapping")
        require(not problem.keeps_integers, "its epilogue would round integers to f32")
        check_product(problem, exact_below=2**31)

    def resolve(self, problem: Deconvolution, isa: Isa) -> Deconvolution:
        return problem.resolve(src="axb", dst="axb", weights=packed_weights(problem, isa, k=1, n=0))

    def prepare(self, problem: Deconvolution, recipe: Recipe) -> None:
        """Add a single GEMM whose rows are [batch, input..., tap...]."""
        quantization, weights = Quantization.of(problem), weights_in_3d(problem)
        taps = weights.desc.dims[3:]
        multiplier = multiplier_for(problem, recipe.machine.isa, k=1, n=0)
        src, uses = TensorRef("src", problem.src), problem.oc * math.prod(taps)
        src = channels_last(in_3d(readable_src(recipe, src, multiplier, k=1, uses=uses, layout="axb")))
        inputs = src.desc.dims[:4]

        def by_taps(image: TensorRef) -> TensorRef:
            for axis in (4, 3, 2):
                image = image.split_axis(axis, inputs[axis - 1] if image.desc.dims[axis] > 1 else 1)
            return image.permute_axes((0, 7, 1, 4, 2, 5, 3, 6))

        axes = tuple(map(WindowAxis, (*inputs, *taps)))
        src, weights = src.insert_axes(4, 3), weights.insert_axes(0, 3).permute_axes((0, 1, 2, 3, 8, 7, 4, 5, 6))
        with recipe.output(quantization.around(convolution_epilogue(problem)), runs_along(1), "axb") as output:
            multiply(recipe, Product(axes, src, weights, output.map(by_taps), multiplier, quantization.zero_point))
