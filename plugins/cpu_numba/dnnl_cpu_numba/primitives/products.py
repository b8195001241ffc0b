"""Convolution, inner product and matmul, each as a batch-reduce GEMM."""

from __future__ import annotations

import math

from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.kernels.borders import require_few_segments
from dnnl_cpu_numba.kernels.epilogue import Epilogue, Operation
from dnnl_cpu_numba.kernels.gemm import Gemm
from dnnl_cpu_numba.kernels.gemm_any_rows import AnyRowsGemm
from dnnl_cpu_numba.kernels.gemm_product import Product
from dnnl_cpu_numba.kernels.gemm_schedule import choose_schedule, schedule_for_any_rows, schedule_for_open_axes
from dnnl_cpu_numba.kernels.multipliers import Multiplier, choose_multiplier
from dnnl_cpu_numba.kernels.tiling import is_open
from dnnl_cpu_numba.primitives.images import axes_in_3d, convolution_epilogue, in_3d, weights_in_3d
from dnnl_cpu_numba.primitives.operands import (
    LEAST_USES_OF_A_COPY,
    are_readable,
    panels,
    readable_src,
    readable_weights,
    words_of,
)
from dnnl_cpu_numba.primitives.quantization import (
    QUANTIZATION_FEATURES,
    AnyProduct,
    P,
    Quantization,
    check_product,
    unquantized,
)
from dnnl_cpu_numba.primitives.recipe import CpuImplementation, Recipe, is_plain, runs_along
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import RUNTIME_DIM
from dnnl_runtime.plugin import Convolution, Feature, InnerProduct, Matmul, Tag, WindowAxis, require

_MOST_ROWS_THAT_PACK = 1024  # More rows take several jobs, which should share one packed copy of the weights.
_MOST_SHARED_WEIGHTS = 1 << 22  # A larger copy would not stay in the cache, and would swell the scratchpad.


class _Brgemm(CpuImplementation[P]):
    features = (*CpuImplementation.features, *QUANTIZATION_FEATURES)

    def __init__(self, *, takes_integers: bool = False) -> None:
        """`takes_integers` lifts the checks on s32 products, for composed primitives.

        Those know that the sums fit s32, and apply the attributes themselves.
        """
        self._takes_integers = takes_integers

    def check(self, problem: P) -> None:
        if not (self._takes_integers and problem.result.dtype == "s32"):
            check_product(problem, exact_below=2**31)


class BrgemmConvolution(_Brgemm[Convolution]):
    name = "cpu_numba:brgemm_conv"
    family = Convolution
    features = (*_Brgemm.features, Feature.RUNTIME_DIMS)

    def check(self, problem: Convolution) -> None:
        require(problem.algorithm != "winograd", "is a direct algorithm")
        require_few_segments(problem.axes)
        super().check(problem)

    def resolve(self, problem: Convolution, isa: Isa) -> Convolution:
        return problem.resolve(src="axb", dst="axb", weights=packed_filters(problem, isa))

    def prepare(self, problem: Convolution, recipe: Recipe) -> None:
        convolve(problem, TensorRef("src", problem.src), Quantization.of(problem), recipe)


class BrgemmInnerProduct(_Brgemm[InnerProduct]):
    name = "cpu_numba:brgemm_inner_product"
    family = InnerProduct

    def resolve(self, problem: InnerProduct, isa: Isa) -> InnerProduct:
        return problem.resolve(src="axb", weights=packed_weights(problem, isa, k=1, n=0))

    def prepare(self, problem: InnerProduct, recipe: Recipe) -> None:
        convolution = unquantized(problem).as_convolution()
        convolve(convolution, TensorRef("src", convolution.src), Quantization.of(problem), recipe)


class BrgemmMatmul(_Brgemm[Matmul]):
    name = "cpu_numba:brgemm_matmul"
    family = Matmul
    features = (*_Brgemm.features, Feature.RUNTIME_DIMS)

    def resolve(self, problem: Matmul, isa: Isa) -> Matmul:
        return problem.resolve(weights=packed_weights(problem, isa, k=problem.dst.ndims - 2, n=problem.dst.ndims - 1))

    def prepare(self, problem: Matmul, recipe: Recipe) -> None:
        quantization = Quantization.of(problem)
        bias = [Operation.binary("add", TensorRef("bias", problem.bias))] if problem.bias else []
        epilogue = quantization.around(Epilogue.of(problem, *bias))
        src, weights = TensorRef("src", problem.src), TensorRef("weights", problem.weights)
        multiplier = multiplier_for(problem, recipe.machine.isa, k=-2, n=-1)
        if Feature.RUNTIME_DIMS in problem.features:
            axes = (WindowAxis(1),) * (src.desc.ndims - 1)
            _multiply_any_rows(recipe, Product(axes, src, weights, epilogue, multiplier, quantization.zero_point))
        elif not problem.k:
            recipe.map(None, epilogue)
        else:
            src = readable_src(recipe, src, multiplier, k=-1, uses=problem.n, layout="abx")
            with recipe.output(epilogue, runs_along(-1), "abx", _results_type(multiplier, epilogue)) as output:
                axes = tuple(WindowAxis(extent) for extent in problem.dst.dims[:-1])
                multiply(recipe, Product(axes, src, weights, output, multiplier, quantization.zero_point))


def packed_filters(problem: Convolution, isa: Isa) -> Tag:
    oc = int(problem.has_group_axis)
    return packed_weights(problem, isa, k=oc + 1, n=oc)


def multiplier_for(problem: AnyProduct, isa: Isa, *, k: int, n: int) -> Multiplier:
    dims = problem.weights.dims
    return choose_multiplier(isa, problem.src.dtype, problem.weights.dtype, k=dims[k], n=dims[n])


def packed_weights(problem: AnyProduct, isa: Isa, *, k: int, n: int) -> Tag:
    return panels(isa, multiplier_for(problem, isa, k=k, n=n), problem.weights.dims, k=k, n=n)


def _results_type(multiplier: Multiplier, epilogue: Epilogue) -> str:
    """Return the type for results that pass through the scratchpad."""
    return "s32" if multiplier.element == "i32" and epilogue.keeps_s32 else "f32"


def convolve(problem: Convolution, src: TensorRef, quantization: Quantization, recipe: Recipe) -> None:
    """Add the passes of a convolution. `src` is the problem's src, or a copy of it."""
    epilogue = quantization.around(convolution_epilogue(problem))
    if 0 in problem.src.dims:  # The windows cover only padding.
        require(Feature.RUNTIME_DIMS not in problem.features, "src is always empty, and there are runtime dims")
        recipe.map(None, epilogue)
        return

    def by_groups(tensor: TensorRef) -> TensorRef:
        """[mb, g * c, d, h, w] as [g, mb, d, h, w, c]."""
        return tensor.split_axis(1, problem.g if tensor.desc.dims[1] > 1 else 1).permute_axes((1, 0, 5, 2, 3, 4))

    weights = weights_in_3d(problem)
    multiplier = choose_multiplier(
        recipe.machine.isa, problem.src.dtype, weights.desc.dtype, k=problem.ic, n=problem.oc
    )
    uses = problem.oc * math.prod(axis.kernel for axis in problem.axes)
    src = by_groups(in_3d(readable_src(recipe, src, multiplier, k=1, uses=uses, layout="axb")))
    weights = weights.insert_axes(1).permute_axes((0, 1, 6, 5, 2, 3, 4))
    with recipe.output(epilogue, runs_along(1), "axb", _results_type(multiplier, epilogue)) as output:
        axes = (WindowAxis(problem.g), WindowAxis(src.sized_dims[1]), *axes_in_3d(problem))
        multiply(recipe, Product(axes, src, weights, output.map(by_groups), multiplier, quantization.zero_point))


def multiply(recipe: Recipe, product: Product) -> None:
    if product.copies_src and product.multiplier.granule == 1 and any(axis.kernel > 1 for axis in product.axes):
        product = product._replace(src=words_of(recipe, product.src, product.multiplier))
    rows = math.prod(axis.output for axis, own in zip(product.axes, product.batch_strides, strict=True) if not own)
    uses = LEAST_USES_OF_A_COPY if is_open(rows) else rows
    may_pack = not is_open(rows) and (rows <= _MOST_ROWS_THAT_PACK or product.weights.desc.size > _MOST_SHARED_WEIGHTS)
    product = _with_readable_weights(recipe, product, uses, may_pack=may_pack)
    schedule = schedule_for_open_axes if is_open(rows) else choose_schedule
    recipe.passes.append(Gemm(product, schedule(product, recipe.machine)))


def _with_readable_weights(recipe: Recipe, product: Product, uses: int, *, may_pack: bool) -> Product:
    weights, multiplier = product.weights, product.multiplier
    is_matrix = is_plain(weights) and 1 in weights.strides[-2:] and all(axis.kernel == 1 for axis in product.axes)
    is_real = weights.desc.dtype.is_float and multiplier.element == "float"
    if may_pack and is_matrix and is_real and not are_readable(recipe.machine.isa, weights, multiplier, uses):
        return product._replace(packs_weights=True)
    return product._replace(weights=readable_weights(recipe, weights, multiplier, uses))


def _multiply_any_rows(recipe: Recipe, product: Product) -> None:
    """Add a GEMM for a runtime row count. Tiles widen src themselves, since no fixed scratchpad could hold a copy."""
    src, weights, multiplier = product.src, product.weights, product.multiplier
    *batch, k, n = weights.desc.dims
    require(not weights.desc.is_runtime, "the weights have runtime dims or strides")
    require(k and n and math.prod(batch) == 1, "with runtime dims, the weights must be one matrix, and not empty")
    for tensor in (src, *product.epilogue.tensors):
        extent, stride = tensor.desc.dims[-1], tensor.desc.strides[-1]
        require(is_plain(tensor), f"{tensor.argument} has blocks, and there are runtime dims")
        require(extent == 1 or RUNTIME_DIM not in (extent, stride), f"the last axis of {tensor.argument} is not known")
    require(multiplier.terms == 1 or k == 1 or src.strides[-1] == 1, "the rows of src are strided")
    product = _with_readable_weights(recipe, product, LEAST_USES_OF_A_COPY, may_pack=True)
    recipe.passes.append(AnyRowsGemm(product, schedule_for_any_rows(product, recipe.machine), recipe.machine.threads))
