"""Matmul of floats with one matrix of 4-bit, 8-bit or 16-bit weights, as in a language model."""

from __future__ import annotations

import math
from dataclasses import replace

from dnnl_cpu_numba.ir.conversions import STORED_AS
from dnnl_cpu_numba.isa import Isa, Machine
from dnnl_cpu_numba.kernels.epilogue import Epilogue, Operation
from dnnl_cpu_numba.kernels.narrow.arithmetic import NarrowArithmetic
from dnnl_cpu_numba.kernels.narrow.in_floats import InFloats
from dnnl_cpu_numba.kernels.narrow.in_integers import InIntegers, choose_dot
from dnnl_cpu_numba.kernels.narrow.kernel import NarrowProduct
from dnnl_cpu_numba.kernels.narrow.on_amx import AMX_PIECE, LEAST_AMX_ROWS, OnAmx
from dnnl_cpu_numba.kernels.narrow.operands import NarrowOperands
from dnnl_cpu_numba.primitives.recipe import FLOATS, CpuImplementation, Recipe, is_plain, runs_along
from dnnl_cpu_numba.runtime.program import TensorRef
from dnnl_runtime import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.plugin import Block, Feature, Matmul, Rank, Tag, require, scales_argument, zero_points_argument

_INTEGERS, _HALVES = ("s8", "u8", "s4", "u4"), ("f16", "bf16")
_PARAMETERS = (scales_argument("weights"), zero_points_argument("weights"))
_HALF_PIECE, _MOST_FLOAT_PIECE = 16, 32
_LEAST_BLOCK, _MOST_BLOCK = 8, 256  # The terms of src that share a scale, when src is quantized.


class NarrowWeightsMatmul(CpuImplementation[Matmul]):
    name = "cpu_numba:narrow_weights_matmul"
    family = Matmul
    rank = Rank.TUNED + 1  # Ahead of the general GEMM, which would widen all 16-bit weights in every execution.
    features = (*CpuImplementation.features, Feature.SCALES, Feature.ZERO_POINTS, Feature.RUNTIME_DIMS)
    reads_quant_tags = True

    def check(self, problem: Matmul) -> None:
        weights, dtype = problem.weights, problem.weights.dtype
        require(problem.src.dtype in FLOATS and dtype in (*_INTEGERS, *_HALVES), "is for floats times narrow weights")
        require(not weights.is_runtime, "the weights have runtime dims or strides")
        require(weights.size == math.prod(weights.dims[-2:]) > 0, "the weights must be one matrix, and not empty")
        parameters = set(_PARAMETERS if dtype in _INTEGERS else ())
        require(problem.attribute_values.keys() <= parameters, "takes scales and zero points of integer weights alone")
        for name, desc in problem.arguments.items():
            require(name == "weights" or desc.dtype in STORED_AS, f"{name} is {desc.dtype}")
        for name, desc in problem.attribute_values.items():
            require(desc.dims[-1] in (1, weights.dims[-1]), f"{name} has groups of columns")
        least = _HALF_PIECE if dtype in _HALVES else 32 // dtype.bits
        require(not _shared_terms(problem) % least, f"the terms that share a scale must come in {least}s")

    def resolve(self, problem: Matmul, isa: Isa) -> Matmul:
        dtype, dims = problem.weights.dtype, problem.weights.dims
        has_dots = problem.src.dtype == dtype == "bf16" and isa.has_bf16_dots
        require(not has_dots, f"{isa} multiplies bf16 as it is")
        packed = _panels(isa, len(dims), 1 if dtype.is_float else 32 // dtype.bits)
        problem = problem.resolve(weights=packed, **dict.fromkeys(_PARAMETERS, _panels(isa, len(dims))))
        weights = problem.weights
        lies_along_k = dtype in _INTEGERS and not weights.inner_blocks and weights.strides[-2] == 1
        is_packed = weights.same_layout(MemoryDesc(dims, dtype, packed))
        require(is_packed or lies_along_k or dtype.bits == 8, "needs the weights in a layout of its own; ask for 'any'")
        return problem

    def prepare(self, problem: Matmul, recipe: Recipe) -> None:
        isa, descs, src = recipe.machine.isa, problem.arguments, TensorRef("src", problem.src)
        if not (is_plain(src) and src.strides[-1] == 1):
            src = recipe.copy(src, "abx")
        weights = _readable_weights(recipe, TensorRef("weights", _matrix(problem.weights)))
        scales, zero_points = (
            _readable_parameters(recipe, TensorRef(name, _matrix(descs[name]))) if name in descs else None
            for name in _PARAMETERS
        )
        bias = [Operation.binary("add", TensorRef("bias", problem.bias))] if problem.bias else []
        with recipe.output(Epilogue.of(problem, *bias), runs_along(-1), "abx") as output:
            operands = NarrowOperands(src, weights, scales, zero_points, output, _width(isa), 0)
            for product in _products(problem, recipe.machine, operands):
                rows, row_bytes = product.rows_to_prepare, product.arithmetic.row_bytes
                if rows != 0:
                    desc = MemoryDesc((rows if isinstance(rows, int) else RUNTIME_DIM, row_bytes), "u8")
                    recipe.passes.append(replace(product, prepared=recipe.temporary(desc, (rows, row_bytes))))
                elif product.has_few != 0:
                    recipe.passes.append(product)


def _products(problem: Matmul, machine: Machine, operands: NarrowOperands) -> list[NarrowProduct]:
    """Return the passes of the product. Each handles its own range of row counts."""
    usual = NarrowProduct(_arithmetic(problem, machine.isa, operands), machine.threads)
    if not (machine.isa.has_amx and isinstance(usual.arithmetic, InIntegers)) or _shared_terms(problem) % AMX_PIECE:
        return [usual]
    on_amx = OnAmx(operands._replace(piece=AMX_PIECE), machine.isa)
    return [replace(usual, most_rows=LEAST_AMX_ROWS - 1), NarrowProduct(on_amx, machine.threads, LEAST_AMX_ROWS)]


def _arithmetic(problem: Matmul, isa: Isa, operands: NarrowOperands) -> NarrowArithmetic:
    if problem.weights.dtype in _HALVES:
        return InFloats(operands._replace(piece=_HALF_PIECE), isa)
    shared, dot = _shared_terms(problem), choose_dot(isa, operands.bits)
    block = _divisor(shared, _LEAST_BLOCK, min(problem.attrs.quantize_src, _MOST_BLOCK))
    if not (dot and block):
        return InFloats(operands._replace(piece=_divisor(shared, 32 // operands.bits, _MOST_FLOAT_PIECE)), isa)
    operands = operands._replace(piece=_divisor(block, _LEAST_BLOCK, dot.most_terms))
    return InIntegers(operands, isa, dot, block)


def _width(isa: Isa) -> int:
    """Choose the width of a panel. The row count plays no part, so packed weights serve every sequence length."""
    return isa.lanes * (4 if isa.lanes == 4 and isa.registers > 16 else 2)


def _panels(isa: Isa, rank: int, terms: int = 1) -> Tag:
    *batch, k, n = range(rank)
    return Tag((*batch, n, k), (Block(_width(isa), n), *[Block(terms, k)] * (terms > 1)))


def _readable_weights(recipe: Recipe, weights: TensorRef) -> TensorRef:
    desc = weights.desc
    if desc.dtype.bits != 8 or (is_plain(weights) and desc.strides[0] == 1):
        return weights
    packed = _panels(recipe.machine.isa, 2, 4)
    return (
        weights
        if desc.same_layout(MemoryDesc(desc.dims, desc.dtype, packed))
        else recipe.copy(weights, packed, desc.dtype)
    )


def _readable_parameters(recipe: Recipe, values: TensorRef) -> TensorRef:
    """Copy scales or zero points into panels if need be, since the kernel reads whole vectors of them."""
    desc, isa = values.desc, recipe.machine.isa
    columns, packed = desc.dims[1], _panels(isa, 2)
    has_whole_rows = is_plain(values) and (columns == 1 or (desc.strides[1] == 1 and not columns % _width(isa)))
    is_ready = has_whole_rows or desc.same_layout(MemoryDesc(desc.dims, desc.dtype, packed))
    return values if is_ready else recipe.copy(values, packed, desc.dtype)


def _matrix(desc: MemoryDesc) -> MemoryDesc:
    return desc.reshape(desc.dims[-2:])


def _shared_terms(problem: Matmul) -> int:
    """Count the consecutive terms along k that have the same scale and zero point."""
    k = problem.weights.dims[-2]
    return math.gcd(k, *(k // desc.dims[-2] for desc in problem.attribute_values.values()))


def _divisor(count: int, granule: int, most: int) -> int:
    """Return the largest multiple of `granule`, up to `most`, that divides `count`, or 0 if there is none."""
    return max((n for n in range(granule, most + 1, granule) if not count % n), default=0)
