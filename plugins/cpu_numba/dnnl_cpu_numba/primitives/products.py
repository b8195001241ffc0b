"""Convolution, inner product and matmul, each as a batch-reduce GEMM."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.epilogue import Combine, Epilogue
from dnnl_cpu_numba.kernels.gemm import Gemm
from dnnl_cpu_numba.kernels.gemm_any_rows import AnyRowsGemm
from dnnl_cpu_numba.kernels.gemm_product import Product
from dnnl_cpu_numba.kernels.gemm_schedule import choose_schedule, panel_width, schedule_for_any_rows
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, P, Recipe, is_plain, runs_along
from dnnl_cpu_numba.runtime.program import Tensor
from dnnl_runtime import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.plugin import Block, Convolution, Feature, InnerProduct, Matmul, Tag, WindowAxis, require

# Beyond these, an operand that is used often enough repays a copy, since its lines would evict each other.
_MOST_STRIDED_DEPTH = 16
_MOST_WEIGHTS_ROW = 256
_LEAST_USES_OF_A_COPY = 32


class _Brgemm(CpuImplementation[P]):
    def __init__(self, *, takes_integers: bool = False) -> None:
        """Integers are for composed primitives, which know that the sums fit s32, and apply the attributes."""
        self._takes_integers = takes_integers

    def check(self, problem: P) -> None:
        if not (self._takes_integers and problem.result.dtype == "s32"):
            super().check(problem)


class BrgemmConvolution(_Brgemm[Convolution]):
    name = "cpu_numba:brgemm_conv"
    family = Convolution

    def check(self, problem: Convolution) -> None:
        require(problem.algorithm != "winograd", "is a direct algorithm")
        super().check(problem)

    def resolve(self, problem: Convolution, isa: Isa) -> Convolution:
        oc = int(problem.has_group_axis)
        return problem.resolve(src="axb", dst="axb", weights=_panels(isa, problem.weights.dims, k=oc + 1, n=oc))

    def prepare(self, problem: Convolution, recipe: Recipe) -> None:
        _convolve(problem.normalized(), recipe)


class BrgemmInnerProduct(_Brgemm[InnerProduct]):
    name = "cpu_numba:brgemm_inner_product"
    family = InnerProduct

    def resolve(self, problem: InnerProduct, isa: Isa) -> InnerProduct:
        return problem.resolve(src="axb", weights=_panels(isa, problem.weights.dims, k=1, n=0))

    def prepare(self, problem: InnerProduct, recipe: Recipe) -> None:
        _convolve(problem.as_convolution().normalized(), recipe)


class BrgemmMatmul(_Brgemm[Matmul]):
    name = "cpu_numba:brgemm_matmul"
    family = Matmul
    features = (*CpuImplementation.features, Feature.RUNTIME_DIMS)

    def resolve(self, problem: Matmul, isa: Isa) -> Matmul:
        rank = problem.weights.ndims
        return problem.resolve(weights=_panels(isa, problem.weights.dims, k=rank - 2, n=rank - 1))

    def prepare(self, problem: Matmul, recipe: Recipe) -> None:
        bias = [Combine("add", Tensor("bias", problem.bias))] if problem.bias else []
        epilogue = Epilogue.of(problem, *bias)
        if Feature.RUNTIME_DIMS in problem.features:
            _multiply_any_rows(recipe, Tensor("src", problem.src), Tensor("weights", problem.weights), epilogue)
            return
        if not problem.k:
            recipe.map(None, epilogue)
            return
        src = _readable_src(recipe, Tensor("src", problem.src), k=-1, uses=problem.n, layout="abx")
        with recipe.output(epilogue, runs_along(-1), "abx", src.desc.dtype) as output:
            axes = [WindowAxis(extent) for extent in problem.dst.dims[:-1]]
            _multiply(recipe, axes, src, Tensor("weights", problem.weights), output)


def convolution_epilogue(problem: Convolution) -> Epilogue:
    """Of a normalized problem."""
    if problem.bias is None:
        return Epilogue.of(problem)
    return Epilogue.of(problem, Combine("add", Tensor("bias", problem.bias.insert_axes(1, 3).insert_axes(0))))


def _convolve(problem: Convolution, recipe: Recipe) -> None:
    epilogue = convolution_epilogue(problem)
    if not problem.src.size:  # Padding alone.
        recipe.map(None, epilogue)
        return

    def by_groups(desc: MemoryDesc) -> MemoryDesc:
        """[mb, g * c, d, h, w] as [g, mb, d, h, w, c]."""
        mb, channels, *spatial = desc.dims
        groups = problem.g if channels > 1 else 1
        return desc.reshape((mb, groups, channels // groups, *spatial)).permute_axes((1, 0, 5, 2, 3, 4))

    uses = problem.oc * math.prod(axis.kernel for axis in problem.axes)
    src = _readable_src(recipe, Tensor("src", problem.src), k=1, uses=uses, layout="axb")
    weights = Tensor("weights", problem.weights.insert_axes(1).permute_axes((0, 1, 6, 5, 2, 3, 4)))
    with recipe.output(epilogue, runs_along(1), "axb", src.desc.dtype) as output:
        axes = [WindowAxis(problem.g), WindowAxis(problem.mb), *problem.axes]
        _multiply(recipe, axes, src.seen_as(by_groups), weights, output.seen_as(by_groups))


def _multiply(recipe: Recipe, axes: Sequence[WindowAxis], src: Tensor, weights: Tensor, epilogue: Epilogue) -> None:
    product = Product(tuple(axes), src, weights, epilogue)
    uses = math.prod(axis.output for axis, own in zip(axes, product.batch_strides, strict=True) if not own)
    product = product._replace(weights=_readable_weights(recipe, weights, uses))
    recipe.passes.append(Gemm(product, choose_schedule(product, recipe.machine)))


def _multiply_any_rows(recipe: Recipe, src: Tensor, weights: Tensor, epilogue: Epilogue) -> None:
    *batch, k, n = weights.desc.dims
    require(not weights.desc.is_runtime, "the weights have runtime dims or strides")
    require(k and n and math.prod(batch) == 1, "with runtime dims, the weights must be one matrix, and not empty")
    for tensor in (src, *epilogue.tensors):
        extent, stride = tensor.desc.dims[-1], tensor.desc.strides[-1]
        require(is_plain(tensor), f"{tensor.argument} has blocks, and there are runtime dims")
        require(extent == 1 or RUNTIME_DIM not in (extent, stride), f"the last axis of {tensor.argument} is not known")
    axes = (WindowAxis(1),) * (src.desc.ndims - 1)
    product = Product(axes, src, _readable_weights(recipe, weights, _LEAST_USES_OF_A_COPY), epilogue)
    recipe.passes.append(AnyRowsGemm(product, schedule_for_any_rows(product, recipe.machine), recipe.machine.threads))


def _readable_weights(recipe: Recipe, weights: Tensor, uses: int) -> Tensor:
    """A tile widens 8-bit integers itself."""
    desc, rank = weights.desc, weights.desc.ndims
    layout = _panels(recipe.machine.isa, desc.dims, k=rank - 2, n=rank - 1)
    if desc.inner_blocks:
        is_ready = desc.inner_blocks == layout.blocks
    else:
        is_spread = weights.strides[-2] > _MOST_WEIGHTS_ROW and uses >= _LEAST_USES_OF_A_COPY
        is_ready = (desc.strides[-1] == 1 or desc.dims[-1] == 1) and not is_spread
    dtype = "f32" if desc.dtype.is_float else desc.dtype
    return weights if is_ready and desc.dtype == dtype else recipe.copy(weights, layout, dtype)


def _readable_src(recipe: Recipe, src: Tensor, *, k: int, uses: int, layout: str) -> Tensor:
    is_spread = src.strides[k] > 1 and src.desc.dims[k] > _MOST_STRIDED_DEPTH and uses >= _LEAST_USES_OF_A_COPY
    dtype = "f32" if src.desc.dtype.is_float else "s32"
    return src if is_plain(src) and src.desc.dtype == dtype and not is_spread else recipe.copy(src, layout, dtype)


def _panels(isa: Isa, dims: Sequence[int], *, k: int, n: int) -> Tag:
    """Weights in the order in which a tile reads them. Less than a vector of columns is not worth padding."""
    batch, taps = range(min(k, n)), range(max(k, n) + 1, len(dims))
    if dims[n] < isa.lanes:
        return Tag((*batch, *taps, k, n))
    return Tag((*batch, n, *taps, k), (Block(panel_width(isa, dims[n]), n),))
